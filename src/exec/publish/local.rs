//! Stages files in a hidden folder of the local file system.
//!
//! Polars reads every file under a folder, whatever its name. So the hidden folder lies beside the target's, where it can.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::object_store::{self, MultipartUpload, PutPayload, PutResult, UploadPart};
use futures::FutureExt;
use parking_lot::Mutex;

use super::store::STAGED;
use super::target::{HIDDEN, JobId, StagedFiles, staged_name};

/// Invariant: all changes to the hidden folder are made under the lock of `state`. So once [`Self::discard`] has returned,
/// no task that is still running can leave a file behind.
#[derive(Debug)]
pub struct LocalStaging {
    target: PathBuf,
    is_single_file: bool,
    /// What the names of the hidden folders start with, for all tasks of the job.
    prefix: String,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// It is made for the first file.
    folder: Option<PathBuf>,
    names: Vec<String>,
    is_closed: bool,
}

impl LocalStaging {
    pub fn new(target: PathBuf, is_single_file: bool, job: Option<JobId>) -> Arc<Self> {
        let prefix = format!("{HIDDEN}{:016x}-", job.map_or_else(random, |JobId(job)| job));
        Arc::new(Self { target, is_single_file, prefix, state: Mutex::default() })
    }

    pub async fn create(self: &Arc<Self>, name: String) -> object_store::Result<Box<dyn MultipartUpload>> {
        let this = Arc::clone(self);
        let file = on_file_system(&self.target, move || {
            let mut state = this.open_state()?;
            let folder = state.folder.take().map_or_else(|| this.create_folder(), Ok)?;
            let path = folder.join(staged_name(state.names.len()));
            state.folder = Some(folder);
            state.names.push(name);
            File::create(path)
        });
        Ok(Box::new(LocalFile { file: Arc::new(Mutex::new(file.await?)), length: 0, target: self.target.clone() }))
    }

    fn open_state(&self) -> io::Result<parking_lot::MutexGuard<'_, State>> {
        Some(self.state.lock())
            .filter(|state| !state.is_closed)
            .ok_or_else(|| io::Error::other("the write was given up"))
    }

    /// The nearest folder that exists. Nothing is made on the way to the target until the files are published.
    fn inner_place(&self) -> &Path {
        self.target.ancestors().find(|folder| folder.exists()).unwrap_or(&self.target)
    }

    /// The folder above the table that the target is, or is a partition of, if that table exists.
    fn outer_place(&self) -> Option<&Path> {
        let is_partition =
            |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
        let table = self.target.ancestors().find(|folder| !is_partition(folder))?;
        table.parent().filter(|_| !self.is_single_file && table.exists())
    }

    fn create_folder(&self) -> io::Result<PathBuf> {
        let name = format!("{}{:016x}", self.prefix, random());
        let inner = self.inner_place().join(&name);
        let mut builder = fs::DirBuilder::new();
        // Outside the target, its permissions no longer protect the files.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.create(&inner)?;
        // If the folder can be moved out, its files can be moved in. That fails at a mount point, or without the right to write.
        let outer = self.outer_place().map(|place| place.join(&name));
        Ok(outer.filter(|outer| fs::rename(&inner, outer).is_ok()).unwrap_or(inner))
    }

    #[cfg(feature = "ballista")]
    /// From now on, whoever gets the files must publish or remove them.
    pub fn hand_over(&self) -> io::Result<StagedFiles> {
        Ok(Self::take_files(&mut *self.open_state()?))
    }

    fn take_files(state: &mut State) -> StagedFiles {
        state.is_closed = true;
        let folder = state.folder.take().unwrap_or_default().to_string_lossy().into_owned();
        StagedFiles { folder, names: std::mem::take(&mut state.names) }
    }

    /// Publishes its own files and `others`, and returns their names. Once this has begun, it ends before any discard.
    pub async fn publish(self: &Arc<Self>, mut others: Vec<StagedFiles>) -> object_store::Result<Vec<String>> {
        let this = Arc::clone(self);
        let published = on_file_system(&self.target, move || {
            let mut state = this.open_state()?;
            others.push(Self::take_files(&mut state));
            others.retain(|files| !files.names.is_empty());
            let outcome = publish(&others, &this.target);
            others.iter().for_each(|files| remove(Path::new(&files.folder)));
            outcome.map(|()| others.into_iter().flat_map(|files| files.names).collect())
        });
        published.await
    }

    /// It blocks until the files are gone.
    pub fn discard(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.folder.take().iter().for_each(|folder| remove(folder));
    }

    /// Removes the hidden folders of all the job's tasks.
    pub fn discard_job(&self) {
        let places = [self.inner_place()].into_iter().chain(self.outer_place()).chain(self.target.parent());
        let entries = places.flat_map(fs::read_dir).flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix)) {
            remove(&entry.path());
        }
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn remove(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        log::warn!("cannot remove {}: {error}", folder.display());
    }
}

fn publish(staged: &[StagedFiles], target: &Path) -> io::Result<()> {
    let files = staged.iter().flat_map(|files| {
        files.names.iter().enumerate().map(|(index, name)| (Path::new(&files.folder).join(staged_name(index)), name))
    });
    let Some(first) = staged.first().filter(|_| !target.exists()) else { return move_all(files, target) };

    // A new folder appears with all its files in one step.
    let whole = Path::new(&first.folder).join("whole");
    move_all(files.clone(), &whole)?;
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Another write may have made the folder meanwhile.
    fs::rename(&whole, target).or_else(|_| move_all(files.map(|(_, name)| (whole.join(name), name)), target))
}

/// Moves each file to its name under `folder`, or else none.
fn move_all<'a>(files: impl Iterator<Item = (PathBuf, &'a String)>, folder: &Path) -> io::Result<()> {
    let mut moved = Vec::new();
    let outcome = files.into_iter().try_for_each(|(from, name)| {
        let to = folder.join(name);
        // A cluster's last task may run again after it has moved some files.
        if !from.exists() && to.exists() {
            return Ok(());
        }
        to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(from, &to))?;
        moved.push(name);
        Ok(())
    });
    for file in moved.iter().filter(|_| outcome.is_err()).map(|name| folder.join(name)) {
        let _ = fs::remove_file(&file);
        // Only a folder that is empty can be removed.
        let _ = file.ancestors().skip(1).take_while(|parent| *parent != folder).try_for_each(fs::remove_dir);
    }
    outcome
}

/// Runs `work` on a blocking thread. Its error names the target.
fn on_file_system<T: Send + 'static, Work: FnOnce() -> io::Result<T> + Send + 'static>(
    target: &Path,
    work: Work,
) -> impl Future<Output = object_store::Result<T>> + Send + use<T, Work> {
    let target = target.to_owned();
    async move {
        SpawnedTask::spawn_blocking(work).join_unwind().await?.map_err(|error| object_store::Error::Generic {
            store: "LocalFileSystem",
            source: format!("cannot write to {}: {error}", target.display()).into(),
        })
    }
}

#[derive(Debug)]
struct LocalFile {
    file: Arc<Mutex<File>>,
    length: u64,
    target: PathBuf,
}

#[async_trait]
impl MultipartUpload for LocalFile {
    // Parts may be written in any order.
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let file = Arc::clone(&self.file);
        let offset = self.length;
        self.length += part.content_length() as u64;
        let write = move || {
            let mut file = file.lock();
            file.seek(SeekFrom::Start(offset))?;
            part.iter().try_for_each(|bytes| file.write_all(bytes))
        };
        on_file_system(&self.target, write).boxed()
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        Ok(STAGED)
    }

    // The file goes with its folder.
    async fn abort(&mut self) -> object_store::Result<()> {
        Ok(())
    }
}
