//! An object store for a writer, whose new files go elsewhere.

use std::fmt::{self, Debug};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

#[async_trait]
pub trait CreateFile: Debug + Send + Sync {
    async fn create(&self, path: &Path) -> Result<Box<dyn MultipartUpload>>;
}

/// DataFusion's sinks and `BufWriter` only ever create files, so it does nothing else.
#[derive(Debug)]
pub struct WritingStore(pub Arc<dyn CreateFile>);

impl WritingStore {
    fn refuse<T>(&self, operation: &str) -> Result<T> {
        Err(Error::NotImplemented { operation: operation.into(), implementer: self.to_string() })
    }
}

impl fmt::Display for WritingStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the staging of a write")
    }
}

#[async_trait]
impl ObjectStore for WritingStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, _options: PutOptions) -> Result<PutResult> {
        let mut file = self.0.create(path).await?;
        file.put_part(payload).await?;
        file.complete().await
    }

    async fn put_multipart_opts(&self, path: &Path, _options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.0.create(path).await
    }

    async fn get_opts(&self, _path: &Path, _options: GetOptions) -> Result<GetResult> {
        self.refuse("get")
    }

    fn delete_stream(&self, _paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([self.refuse("delete")]).boxed()
    }

    fn list(&self, _prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([self.refuse("list")]).boxed()
    }

    async fn list_with_delimiter(&self, _prefix: Option<&Path>) -> Result<ListResult> {
        self.refuse("list")
    }

    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        self.refuse("copy")
    }
}

/// What a file that is whole, but not published yet, answers to its writer.
pub const STAGED: PutResult = PutResult { e_tag: None, version: None };

pub fn given_up() -> Error {
    Error::Generic { store: "staging", source: "the write was given up".into() }
}
