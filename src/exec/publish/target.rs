//! Where a write's files are to appear.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::{Path, PathPart};
use datafusion::object_store::{self, ObjectStore};
use futures::{StreamExt, TryStreamExt, future};

/// The same for all tasks of a cluster's write, however often they run.
#[derive(Clone, Copy, Debug)]
pub struct JobId(pub u64);

/// Files that wait in a hidden folder. Each is stored under its index in `names`.
pub struct StagedFiles {
    pub folder: String,
    /// Their final paths, from the target's folder on.
    pub names: Vec<String>,
}

/// PyArrow skips names that start with a dot. DataFusion and DuckDB skip files with another ending than their format's.
pub const HIDDEN: &str = ".gpu-sort-";

pub fn staged_name(index: usize) -> String {
    format!("{index}.tmp")
}

#[derive(Debug)]
pub struct Target {
    pub store: Arc<dyn ObjectStore>,
    /// The folder that is written to, or that holds the one file.
    pub folder: Path,
    /// The same on this machine, if the store is its plain file system.
    pub local_folder: Option<PathBuf>,
    pub is_single_file: bool,
    pub job: Option<JobId>,
    /// Whoever waits for a cancelled query to let go of its runtime also waits for the removal of its files.
    runtime: Arc<RuntimeEnv>,
}

impl Target {
    pub fn new(config: &FileSinkConfig, job: Option<JobId>, runtime: Arc<RuntimeEnv>) -> Result<Arc<Self>> {
        let url = &config.table_paths[0];
        let store = runtime.object_store(&config.object_store_url)?;
        let is_single_file = Self::is_single_file(config);
        // A store cannot be downcast. A user may have registered another for `file://`, or one with another root.
        let is_local = url.scheme() == "file" && store.to_string().ends_with(&LocalFileSystem::new().to_string());
        let mut local_folder = url.get_url().to_file_path().ok().filter(|_| is_local);
        let mut folder = url.prefix().clone();
        if is_single_file {
            folder = folder.parent().unwrap_or_default();
            local_folder = local_folder.and_then(|file| Some(file.parent()?.into()));
        }
        Ok(Arc::new(Self { store, folder, local_folder, is_single_file, job, runtime }))
    }

    pub fn is_single_file(config: &FileSinkConfig) -> bool {
        config.table_partition_cols.is_empty() && config.file_output_mode.single_file_output(&config.table_paths[0])
    }

    /// What the names of a job's files start with, so that those of a task which has run before can be found.
    fn job_prefix(&self) -> Option<String> {
        self.job.filter(|_| !self.is_single_file).map(|JobId(job)| format!("{job:016x}_"))
    }

    /// The final name of the file that a writer calls `path`.
    pub fn name_of(&self, path: &Path) -> String {
        let mut parts: Vec<_> =
            path.parts().skip(self.folder.parts_count()).map(|part| part.as_ref().to_owned()).collect();
        if let Some((file, prefix)) = parts.last_mut().zip(self.job_prefix()) {
            file.insert_str(0, &prefix);
        }
        parts.join("/")
    }

    pub fn path_of(&self, name: &str) -> object_store::Result<Path> {
        Ok(self.folder.parts().chain(Path::parse(name)?.parts()).collect::<Vec<PathPart>>().into_iter().collect())
    }

    /// A session keeps its listings of folders for ever, and its next query would miss the new files.
    pub fn forget_listings(&self) {
        let Some(listings) = self.runtime.cache_manager.get_list_files_cache() else { return };
        let overlaps = |path: &Path| path.prefix_matches(&self.folder) || self.folder.prefix_matches(path);
        listings.list_entries().keys().filter(|key| overlaps(&key.path)).for_each(|key| _ = listings.remove(key));
    }

    /// Removes what the job has published before, unless it is among `names`. Its rows would stand twice.
    pub async fn remove_earlier_attempts(&self, names: impl Iterator<Item = &String>) -> Result<()> {
        let Some(prefix) = self.job_prefix() else { return Ok(()) };
        let current = names.map(|name| self.path_of(name)).collect::<Result<HashSet<_>, _>>()?;
        let is_earlier =
            move |path: &Path| path.filename().is_some_and(|name| name.starts_with(&prefix)) && !current.contains(path);
        let files = self.store.list(Some(&self.folder)).map_ok(|file| file.location);
        let earlier = files.try_filter(move |path| future::ready(is_earlier(path))).boxed();
        Ok(self.store.delete_stream(earlier).try_for_each(|_| future::ok(())).await?)
    }
}
