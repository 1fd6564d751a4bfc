//! Stages files as multipart uploads. An object store shows such a file only once its upload is completed.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::object_store::{Error, MultipartUpload, ObjectStoreExt, PutPayload, PutResult, Result, UploadPart};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::store::{STAGED, given_up};
use super::target::Target;

/// The requests that are in flight at a time.
pub const REQUESTS: usize = 32;

/// Invariant: requests that start or complete an upload run in tasks of their own, under a read lock of `is_closed`.
/// A cancelled query cannot cut them short, so [`Self::discard`] knows of every upload and every file.
#[derive(Debug)]
pub struct HeldUploads {
    target: Arc<Target>,
    is_closed: RwLock<bool>,
    uploads: Mutex<Vec<(String, Shared)>>,
}

type Shared = Arc<Mutex<Option<Upload>>>;

#[derive(Debug)]
enum Upload {
    Multipart(Box<dyn MultipartUpload>),
    /// For a store that has no multipart uploads, such as WebDAV.
    InMemory(Vec<PutPayload>),
}

impl HeldUploads {
    pub fn new(target: Arc<Target>) -> Arc<Self> {
        Arc::new(Self { target, is_closed: RwLock::new(false), uploads: Mutex::default() })
    }

    async fn uncancelled<T: Send + 'static, Work: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> Work + Send + 'static,
    ) -> Result<T> {
        let this = Arc::clone(self);
        let task = tokio::spawn(async move {
            let is_closed = this.is_closed.read().await;
            if *is_closed { Err(given_up()) } else { work(Arc::clone(&this)).await }
        });
        task.await?
    }

    pub async fn create(self: &Arc<Self>, name: String) -> Result<Box<dyn MultipartUpload>> {
        let start = async |this: Arc<Self>| {
            let upload = match this.target.store.put_multipart(&this.target.path_of(&name)?).await {
                Err(Error::NotImplemented { .. }) => Upload::InMemory(Vec::new()),
                upload => Upload::Multipart(upload?),
            };
            let upload = Arc::new(Mutex::new(Some(upload)));
            this.uploads.lock().push((name, Arc::clone(&upload)));
            Ok(Box::new(HeldUpload(upload)) as _)
        };
        self.uncancelled(start).await
    }

    /// Completes all uploads, or else leaves none of their files. Returns their names.
    pub async fn publish(self: &Arc<Self>) -> Result<Vec<String>> {
        self.uncancelled(async |this: Arc<Self>| {
            let uploads = this.uploads.lock().clone();
            let names: Vec<_> = uploads.iter().map(|(name, _)| name.clone()).collect();
            let completions = uploads.into_iter().map(|(name, upload)| Arc::clone(&this).complete(name, upload));
            let outcomes: Vec<_> = stream::iter(completions).buffer_unordered(REQUESTS).collect().await;
            let outcome = outcomes.into_iter().collect::<Result<()>>();
            // The one file of a write has an old self, which is still there.
            if outcome.is_err() && !this.target.is_single_file {
                let paths: Vec<_> = names.iter().map(|name| this.target.path_of(name)).collect();
                this.target.store.delete_stream(stream::iter(paths).boxed()).count().await;
            }
            outcome.map(|()| names)
        })
        .await
    }

    async fn complete(self: Arc<Self>, name: String, shared: Shared) -> Result<()> {
        let mut upload = shared.lock().take().ok_or_else(given_up)?;
        let outcome = match &mut upload {
            Upload::Multipart(upload) => upload.complete().await,
            Upload::InMemory(parts) => {
                let payload = parts.drain(..).flatten().collect::<PutPayload>();
                self.target.store.put(&self.target.path_of(&name)?, payload).await
            }
        };
        *shared.lock() = outcome.is_err().then_some(upload);
        outcome.map(drop)
    }

    /// Aborts the uploads that are open, whose parts the store would otherwise keep.
    pub async fn discard(self: Arc<Self>) {
        *self.is_closed.write().await = true;
        let uploads = std::mem::take(&mut *self.uploads.lock());
        let aborts =
            uploads.into_iter().filter_map(|(_, upload)| upload.lock().take()).map(async |upload| match upload {
                Upload::Multipart(mut upload) => upload.abort().await,
                Upload::InMemory(_) => Ok(()),
            });
        let aborts: Vec<_> = aborts.collect();
        let failures = stream::iter(aborts).buffer_unordered(REQUESTS);
        failures.inspect_err(|error| log::warn!("an upload was not aborted: {error}")).count().await;
    }
}

#[derive(Debug)]
struct HeldUpload(Shared);

#[async_trait]
impl MultipartUpload for HeldUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        match &mut *self.0.lock() {
            Some(Upload::Multipart(upload)) => upload.put_part(part),
            Some(Upload::InMemory(parts)) => {
                parts.push(part);
                future::ok(()).boxed()
            }
            None => future::err(given_up()).boxed(),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        Ok(STAGED)
    }

    // It is aborted with all others.
    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
