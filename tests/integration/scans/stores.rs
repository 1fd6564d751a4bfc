//! Files on an object store, behind a user's own reader, and files that change.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{ParquetFileReaderFactory, ParquetSource};
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use parquet::arrow::async_reader::AsyncFileReader;

use super::*;

const SQL: &str = "SELECT * FROM t ORDER BY k, id";

async fn write_sample(path: &Path) -> Outcome {
    write_query(path, &sample(0, 1200), "").await;
    run(&with_table(stock_session(), path).await, SQL).await
}

#[tokio::test(flavor = "multi_thread")]
async fn files_on_an_object_store_are_decoded_by_the_device() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let expected = write_sample(&path).await;
    let store = InMemory::new();
    store.put(&"data/t.parquet".into(), fs::read(&path).unwrap().into()).await.unwrap();
    let session = session(forced_config());
    session.register_object_store(&"memory://bucket".try_into().unwrap(), Arc::new(store));
    let outcome = run(&with_table(session, Path::new("memory://bucket/data/")).await, SQL).await;
    outcome.assert_same_rows(&expected);
    assert_eq!(decoders(&outcome), BY_DEVICE);
}

/// Reads its own copies of the files.
#[derive(Debug)]
struct Mirror(DefaultParquetFileReaderFactory);

impl ParquetFileReaderFactory for Mirror {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        self.0.create_reader(partition, file, hint, metrics)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_own_reader_is_not_bypassed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    let expected = write_sample(&path).await;
    let (copies, bytes) = (Arc::new(InMemory::new()), fs::read(&path).unwrap());
    copies.put(&path.to_str().unwrap().into(), bytes.clone().into()).await.unwrap();

    let session = with_table(session(forced_config()), &path).await;
    let mirrored = plan_with(&session, SQL, |scan| {
        let source = scan.file_source.downcast_ref::<ParquetSource>().unwrap().clone();
        let mirror = Mirror(DefaultParquetFileReaderFactory::new(copies.clone()));
        scan.file_source = Arc::new(source.with_parquet_file_reader_factory(Arc::new(mirror)));
    });
    let mirrored = mirrored.await;
    fs::write(&path, vec![0; bytes.len()]).unwrap();
    let outcome = execute(&session, mirrored).await.unwrap();
    outcome.assert_same_rows(&expected);
    assert_eq!(decoders(&outcome), BY_DEVICE);
}

/// Replaces a file at the first moment after its footer has been read.
#[derive(Debug)]
struct Replacer {
    from: std::path::PathBuf,
    to: std::path::PathBuf,
    calls: AtomicUsize,
}

impl PhysicalExprAdapterFactory for Replacer {
    fn create(&self, logical: SchemaRef, physical: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        if self.calls.fetch_add(1, Relaxed) == 0 {
            fs::rename(&self.from, &self.to)?;
        }
        DefaultPhysicalExprAdapterFactory.create(logical, physical)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_changes_during_the_query_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let [path, other] = ["t.parquet", "other.parquet"].map(|name| folder.path().join(name));
    // With the same layout the old footer reads well, and with another it does not.
    for (rows, device_memory) in [(1200, "auto"), (700, "auto"), (1200, "100K")] {
        write_sample(&path).await;
        write_query(&other, &sample(0, rows), "").await;
        let session =
            with_table(session(forced_config().set_str("gpu_sort.device_memory_limit", device_memory)), &path).await;
        let replacer = Arc::new(Replacer { from: other.clone(), to: path.clone(), calls: 0.into() });
        let plan = plan_with(&session, SQL, |scan| scan.expr_adapter_factory = Some(replacer.clone())).await;
        let error = execute(&session, plan).await.err().unwrap().to_string();
        assert!(error.contains("t.parquet has changed while the query was reading it"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_was_rewritten_before_the_query_is_left_to_datafusion() {
    let folder = tempfile::tempdir().unwrap();
    let [path, copy] = ["t.parquet", "copy"].map(|name| folder.path().join(name));
    let expected = write_sample(&path).await;
    let session = with_table(session(forced_config()), &path).await;
    let planned = plan(&session, SQL).await;
    fs::copy(&path, &copy).and_then(|_| fs::rename(&copy, &path)).unwrap();
    let outcome = execute(&session, planned).await.unwrap();
    outcome.assert_same_rows(&expected);
    assert_eq!(decoders(&outcome), BY_STOCK);
}
