//! The tasks of a cluster's write, some of which run twice.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileOutputMode, FileSinkConfig};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use futures::TryStreamExt;

use super::*;

/// A local folder and one of an object store.
fn targets(local: &std::path::Path) -> [Arc<Target>; 2] {
    let runtime = Arc::new(RuntimeEnv::default());
    runtime.register_object_store(&"memory://".parse().unwrap(), Arc::new(InMemory::new()));
    [format!("{}/out/", local.display()), "memory:///out/".into()].map(|url| {
        let url = ListingTableUrl::parse(url).unwrap();
        let config = FileSinkConfig {
            original_url: url.to_string(),
            object_store_url: url.object_store(),
            file_group: Default::default(),
            table_paths: vec![url],
            output_schema: Arc::new(Schema::empty()),
            table_partition_cols: Vec::new(),
            insert_op: InsertOp::Append,
            keep_partition_by_columns: false,
            file_extension: "parquet".into(),
            file_output_mode: FileOutputMode::Directory,
        };
        Target::new(&config, Some(JobId(7)), Arc::clone(&runtime)).unwrap()
    })
}

/// Each file holds its own name.
async fn run_task(target: &Arc<Target>, name: &'static str) -> StagedFiles {
    let staging = Staging::shared(Arc::clone(target));
    WritingStore(staging.files()).put(&target.path_of(name).unwrap(), name.into()).await.unwrap();
    staging.hand_over().unwrap()
}

/// What the files under the target hold, and whether each has a name that readers take.
async fn contents(target: &Target) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for file in target.store.list(Some(&target.folder)).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = target.store.get(&file.location).await.unwrap().bytes().await.unwrap();
        found.push((String::from_utf8_lossy(&bytes).into_owned(), file.location.extension() == Some("parquet")));
    }
    found.sort();
    found
}

#[tokio::test]
async fn only_the_last_attempt_is_published_and_nothing_else_is_left() {
    let local = tempfile::tempdir().unwrap();
    for target in targets(local.path()) {
        let first = vec![run_task(&target, "p=1/0.parquet").await, run_task(&target, "p=2/1.parquet").await];
        assert!(contents(&target).await.iter().all(|(_, is_visible)| !is_visible));
        Staging::shared(Arc::clone(&target)).publish_with(first).await.unwrap();

        // The whole stage runs again, and its ranges have other partitions. The report of one task is lost.
        run_task(&target, "p=9/0.parquet").await;
        let second = vec![run_task(&target, "p=1/0.parquet").await, run_task(&target, "p=3/1.parquet").await];
        Staging::shared(Arc::clone(&target)).publish_with(second).await.unwrap();
        assert_eq!(contents(&target).await, [("p=1/0.parquet".into(), true), ("p=3/1.parquet".into(), true)]);
    }
    assert_eq!(local.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_task_that_fails_removes_the_files_of_the_others() {
    let local = tempfile::tempdir().unwrap();
    for target in targets(local.path()) {
        run_task(&target, "0.parquet").await;
        Staging::shared(Arc::clone(&target)).abandon().await;
        assert_eq!(contents(&target).await, []);
    }
    assert_eq!(local.path().read_dir().unwrap().count(), 0);
}
