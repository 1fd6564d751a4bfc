//! Finds the files that a path, a pattern or a URL stands for.

use std::io;
use std::path::{self, MAIN_SEPARATOR};

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::{TryStreamExt, future};
use glob::{MatchOptions, Pattern};
use url::Url;

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug)]
pub struct Location {
    /// As the user has given it.
    pub text: String,
    /// Of a file, or of the folder that the pattern starts from.
    pub url: ListingTableUrl,
    pattern: Option<Pattern>,
}

impl Location {
    /// A local path that exists is never a pattern, whatever characters it has.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid =
            |cause: &dyn std::fmt::Display| plan_datafusion_err!("{text} is not a path or a pattern: {cause}");
        let (url, pattern) = match text.split_once("://") {
            Some(("file" | "http" | "https", _)) => (text.to_owned(), None),
            Some(_) => match text.find(WILDCARDS).and_then(|wildcard| text[..wildcard].rfind('/')) {
                Some(slash) => (text[..=slash].to_owned(), Some(text[slash + 1..].to_owned())),
                None => (text.to_owned(), None),
            },
            None => {
                let whole = path::absolute(text)?;
                let existing = whole.ancestors().find(|part| part.exists()).unwrap_or(&whole);
                let rest = whole.strip_prefix(existing).map_err(|error| invalid(&error))?;
                let pattern =
                    Some(rest.to_string_lossy().replace(MAIN_SEPARATOR, "/")).filter(|rest| rest.contains(WILDCARDS));
                let base = if pattern.is_some() { existing } else { &whole };
                let is_folder = base.is_dir() || text.ends_with(path::is_separator);
                let url = if is_folder { Url::from_directory_path(base) } else { Url::from_file_path(base) };
                (url.map_err(|()| invalid(&"it has no URL"))?.into(), pattern)
            }
        };
        let pattern =
            pattern.map(|it| Pattern::new(it.trim_end_matches('/'))).transpose().map_err(|error| invalid(&error))?;
        Ok(Self { text: text.into(), pattern, ..Self::literal(&url)? })
    }

    pub fn literal(url: &str) -> Result<Self> {
        Ok(Self { text: url.into(), url: ListingTableUrl::parse(url)?, pattern: None })
    }

    /// The file, if the location names one.
    pub async fn file(&self, store: &dyn ObjectStore) -> Result<Option<ObjectMeta>> {
        if self.url.is_collection() {
            return Ok(None);
        }
        match store.head(self.url.prefix()).await {
            // The URL of a folder need not end in a slash.
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            file => Ok(Some(file?)),
        }
    }

    /// At any depth, but for those that are empty or hidden.
    pub async fn files_below(&self, store: &dyn ObjectStore) -> Result<Vec<ObjectMeta>> {
        let files = store.list(Some(self.url.prefix()));
        Ok(files.try_filter(|file| future::ready(file.size > 0 && self.takes(&file.location))).try_collect().await?)
    }

    fn takes(&self, file: &Path) -> bool {
        let below = file.as_ref()[self.url.prefix().as_ref().len()..].trim_start_matches('/');
        // Writers mark their unfinished files and their bookkeeping in this way.
        let is_hidden = |name: &str| name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
        let Some(pattern) = &self.pattern else { return !below.split('/').any(is_hidden) };
        // A pattern that matches a folder takes its files. One that spells a hidden name out takes that too.
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut ends = below.match_indices('/').map(|(slash, _)| slash).chain([below.len()]);
        let is_spelled = |name: &str| pattern.as_str().split('/').any(|part| part.starts_with(&name[..1]));
        ends.any(|end| pattern.matches_with(&below[..end], options))
            && below.split('/').all(|name| !is_hidden(name) || is_spelled(name))
    }

    pub fn missing(&self) -> io::Error {
        let problem =
            if self.url.is_collection() { "there are no data files in" } else { "there is no file or folder" };
        io::Error::new(io::ErrorKind::NotFound, format!("{problem} {}", self.text))
    }
}
