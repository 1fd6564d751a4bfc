//! The files of one attempt at a write.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, MultipartUpload};
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use tokio::runtime::Handle;

use super::local::LocalStaging;
#[cfg(feature = "ballista")]
use super::remote_folder::RemoteFolder;
use super::store::CreateFile;
use super::target::{StagedFiles, Target};
use super::uploads::HeldUploads;

/// Dropping it removes the files: local ones at once, and others in a task of the runtime.
pub struct Staging {
    files: Arc<Files>,
    /// Whether the files are no longer this staging's to remove.
    has_ended: bool,
}

#[derive(Debug)]
struct Files {
    target: Arc<Target>,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Local(Arc<LocalStaging>),
    Uploads(Arc<HeldUploads>),
    #[cfg(feature = "ballista")]
    RemoteFolder(Arc<RemoteFolder>),
}

/// Whose files are removed.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Attempt,
    /// When a task of a cluster's job fails, no task is left to remove the files that the others have handed over.
    Job,
}

impl Staging {
    pub fn new(target: Arc<Target>) -> Self {
        let place = match &target.local_folder {
            Some(folder) => Place::Local(LocalStaging::new(folder.clone(), target.is_single_file, target.job)),
            None => Place::Uploads(HeldUploads::new(Arc::clone(&target))),
        };
        Self { files: Arc::new(Files { target, place }), has_ended: false }
    }

    /// For files that will be [handed over](Self::hand_over). An open upload cannot be.
    #[cfg(feature = "ballista")]
    pub fn shared(target: Arc<Target>) -> Self {
        let Some(job) = target.job.filter(|_| target.local_folder.is_none()) else { return Self::new(target) };
        let place = Place::RemoteFolder(RemoteFolder::new(Arc::clone(&target), job));
        Self { files: Arc::new(Files { target, place }), has_ended: false }
    }

    pub fn files(&self) -> Arc<dyn CreateFile> {
        Arc::clone(&self.files) as _
    }

    /// All files must be whole.
    pub async fn publish(self) -> Result<()> {
        self.publish_with(Vec::new()).await
    }

    /// Publishes also the files that other tasks of the job have handed over.
    pub async fn publish_with(self, others: Vec<StagedFiles>) -> Result<()> {
        let names = match &self.files.place {
            Place::Local(folder) => folder.publish(others).await,
            Place::Uploads(uploads) => uploads.publish().await,
            #[cfg(feature = "ballista")]
            Place::RemoteFolder(folder) => folder.publish(others).await,
        };
        let target = Arc::clone(&self.files.target);
        self.end(Scope::Job).await;
        target.forget_listings();
        target.remove_earlier_attempts(names?.iter()).await
    }

    /// The files stay hidden, for another task's [`Self::publish_with`].
    #[cfg(feature = "ballista")]
    pub fn hand_over(mut self) -> Result<StagedFiles> {
        self.has_ended = true;
        match &self.files.place {
            Place::Local(folder) => Ok(folder.hand_over()?),
            Place::RemoteFolder(folder) => Ok(folder.hand_over()),
            Place::Uploads(_) => datafusion::common::internal_err!("open uploads cannot be handed over"),
        }
    }

    /// Removes the files, before another attempt writes them again.
    pub async fn discard(self) {
        self.end(Scope::Attempt).await;
    }

    /// Removes the files of a write that has failed.
    pub async fn abandon(self) {
        self.end(Scope::Job).await;
    }

    async fn end(mut self, scope: Scope) {
        self.remove(scope).await;
        self.has_ended = true;
    }

    /// Local files are gone when this returns, and others when its future ends.
    fn remove(&self, scope: Scope) -> BoxFuture<'static, ()> {
        match &self.files.place {
            Place::Local(folder) => {
                folder.discard();
                if scope == Scope::Job && self.files.target.job.is_some() {
                    folder.discard_job();
                }
                future::ready(()).boxed()
            }
            Place::Uploads(uploads) => Arc::clone(uploads).discard().boxed(),
            #[cfg(feature = "ballista")]
            Place::RemoteFolder(folder) => Arc::clone(folder).discard(scope == Scope::Job).boxed(),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.has_ended {
            let rest = self.remove(Scope::Job);
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn(rest);
            }
        }
    }
}

#[async_trait]
impl CreateFile for Files {
    async fn create(&self, path: &Path) -> object_store::Result<Box<dyn MultipartUpload>> {
        let name = self.target.name_of(path);
        match &self.place {
            Place::Local(folder) => folder.create(name).await,
            Place::Uploads(uploads) => uploads.create(name).await,
            #[cfg(feature = "ballista")]
            Place::RemoteFolder(folder) => folder.create(name).await,
        }
    }
}
