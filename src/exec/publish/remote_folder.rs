//! Stages files under hidden names of an object store, for a write whose files another process will publish.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use datafusion::object_store::buffered::BufWriter;
use datafusion::object_store::path::Path;
use datafusion::object_store::{Error, MultipartUpload, ObjectStoreExt, Result};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::target::{HIDDEN, JobId, StagedFiles, Target, staged_name};
use super::uploads::REQUESTS;

/// S3 copies no larger object in one request.
const MAX_BYTES_TO_COPY: u64 = 5 << 30;

#[derive(Debug)]
pub struct RemoteFolder {
    target: Arc<Target>,
    /// It holds a folder for each of the job's tasks.
    of_job: Path,
    of_task: Path,
    names: Mutex<Vec<String>>,
}

impl RemoteFolder {
    pub fn new(target: Arc<Target>, JobId(job): JobId) -> Arc<Self> {
        let of_job = target.folder.clone().join(format!("{HIDDEN}{job:016x}"));
        let of_task = of_job.clone().join(format!("{:016x}", RandomState::new().hash_one(())));
        Arc::new(Self { target, of_job, of_task, names: Mutex::default() })
    }

    pub async fn create(&self, name: String) -> Result<Box<dyn MultipartUpload>> {
        let index = {
            let mut names = self.names.lock();
            names.push(name);
            names.len() - 1
        };
        self.target.store.put_multipart(&self.of_task.clone().join(staged_name(index))).await
    }

    pub fn hand_over(&self) -> StagedFiles {
        StagedFiles { folder: self.of_task.to_string(), names: std::mem::take(&mut self.names.lock()) }
    }

    /// Copies all files to their names, or else leaves none there. Returns the names.
    pub async fn publish(self: &Arc<Self>, staged: Vec<StagedFiles>) -> Result<Vec<String>> {
        let mut copies = Vec::new();
        for files in &staged {
            for (index, name) in files.names.iter().enumerate() {
                copies.push((Path::parse(&files.folder)?.join(staged_name(index)), self.target.path_of(name)?));
            }
        }
        let paths: Vec<_> = copies.iter().map(|(_, to)| Ok(to.clone())).collect();
        let copies: Vec<_> = copies.into_iter().map(|(from, to)| Arc::clone(self).copy(from, to)).collect();
        let outcomes: Vec<_> = stream::iter(copies).buffer_unordered(REQUESTS).collect().await;
        let outcome = outcomes.into_iter().collect::<Result<()>>();
        if outcome.is_err() {
            self.target.store.delete_stream(stream::iter(paths).boxed()).count().await;
        }
        outcome.map(|()| staged.into_iter().flat_map(|files| files.names).collect())
    }

    async fn copy(self: Arc<Self>, from: Path, to: Path) -> Result<()> {
        let store = &self.target.store;
        match store.head(&from).await {
            // The publishing task has run before.
            Err(Error::NotFound { .. }) => store.head(&to).await.map(drop),
            Err(error) => Err(error),
            Ok(file) if file.size <= MAX_BYTES_TO_COPY => store.copy(&from, &to).await,
            Ok(_) => {
                let mut bytes = store.get(&from).await?.into_stream();
                let mut copy = BufWriter::new(Arc::clone(store), to);
                while let Some(part) = bytes.try_next().await? {
                    copy.put(part).await?;
                }
                copy.shutdown().await.map_err(|error| Error::Generic { store: "staging", source: error.into() })
            }
        }
    }

    /// Removes the staged files of this task, or of all the job's.
    pub async fn discard(self: Arc<Self>, of_all_tasks: bool) {
        let store = &self.target.store;
        let files =
            store.list(Some(if of_all_tasks { &self.of_job } else { &self.of_task })).map_ok(|file| file.location);
        let removed = store.delete_stream(files.boxed());
        removed.inspect_err(|error| log::warn!("a staged file was not removed: {error}")).count().await;
    }
}
