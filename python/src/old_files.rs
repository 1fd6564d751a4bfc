//! What a write does about the Parquet files that its folder has already.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::{fs, io};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::path::Path;

use crate::files::Location;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Error,
    Append,
    Overwrite,
}

impl FromStr for Mode {
    type Err = io::Error;

    fn from_str(mode: &str) -> io::Result<Self> {
        match mode {
            "error" => Ok(Self::Error),
            "append" => Ok(Self::Append),
            "overwrite" => Ok(Self::Overwrite),
            other => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("mode must be 'error', 'append' or 'overwrite', and not {other:?}"),
            )),
        }
    }
}

/// Those that are to go. They are found before the source is read, so each file of a folder that is compacted is read first.
pub struct OldFiles {
    folder: Location,
    files: Vec<Path>,
}

impl OldFiles {
    pub async fn find(url: &str, mode: Mode, runtime: &RuntimeEnv) -> Result<Self> {
        let target = Location::literal(url)?;
        let store = runtime.object_store(&target.url)?;
        let refusal = |problem| Err(io::Error::new(io::ErrorKind::AlreadyExists, problem).into());
        let mut files = Vec::new();
        if !target.url.is_collection() {
            if mode == Mode::Append && target.file(store.as_ref()).await?.is_some() {
                return refusal(format!("{url} is a file, and only a folder can be appended to"));
            }
        } else if mode != Mode::Append {
            files.extend(target.files_below(store.as_ref()).await?.into_iter().map(|file| file.location));
            files.retain(|file| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet")));
        }
        match files.first().filter(|_| mode == Mode::Error) {
            Some(file) => refusal(format!("{url} holds data, such as {file}. Pass mode='append' or mode='overwrite'")),
            None => Ok(Self { folder: target, files }),
        }
    }

    /// Ctrl-C does not cut this short, which would leave some rows twice.
    pub async fn remove(self, runtime: Arc<RuntimeEnv>) -> Result<()> {
        let removal = tokio::spawn(async move {
            let paths = stream::iter(self.files.clone()).map(Ok).boxed();
            let removed =
                runtime.object_store(&self.folder.url)?.delete_stream(paths).try_for_each(|_| future::ok(())).await;
            removed.map_err(|error| {
                DataFusionError::from(error).context("the new files are written, but old ones remain")
            })?;
            self.remove_empty_folders();
            Ok(())
        });
        removal.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }

    fn remove_empty_folders(&self) {
        let Ok(root) = self.folder.url.get_url().to_file_path() else { return };
        for file in &self.files {
            let below: PathBuf = file
                .parts()
                .skip(self.folder.url.prefix().parts_count())
                .map(|part| part.as_ref().to_owned())
                .collect();
            let folders = below.ancestors().skip(1).take_while(|folder| !folder.as_os_str().is_empty());
            // Only a folder that is empty can be removed.
            let _ = folders.into_iter().try_for_each(|folder| fs::remove_dir(root.join(folder)));
        }
    }
}
