//! The table that users register.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::{Constraints, Result};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use crate::exec::source::snapshot::{Snapshot, SnapshotSource, read_partitions};

/// A table in memory whose columns stay on the GPU between queries.
///
/// Sorts, top-k, windows and sorted writes read the device's copy of a column, which goes up when one of them first needs it.
/// All other queries read the host's. Without a GPU it is an ordinary table.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::{GpuSortSessionExt, GpuTable};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// # let batch = session.sql("VALUES (2), (3), (1)").await?.collect().await?.remove(0);
/// session.register_table("t", Arc::new(GpuTable::try_new(batch.schema(), vec![vec![batch]])?))?;
/// session.sql("SELECT * FROM t ORDER BY 1 DESC LIMIT 2").await?.show().await
/// # }
/// ```
pub struct GpuTable {
    /// The truth. Whoever changes it, the next scan notices.
    host: Arc<MemTable>,
    /// That of the last scan. The device's columns belong to it.
    snapshot: Mutex<Option<Arc<Snapshot>>>,
}

/// A column of a [`GpuTable`] that is on the device.
///
/// ```
/// fn device_bytes(table: &datafusion_gpu_sort::GpuTable) -> usize {
///     table.resident_columns().iter().map(|column| column.device_bytes).sum()
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResidentColumn {
    /// The name of its field.
    pub name: String,
    /// The GPU memory that it takes.
    pub device_bytes: usize,
}

impl GpuTable {
    /// Takes what [`MemTable::try_new`] does. It copies nothing, and does not touch the GPU.
    ///
    /// # Errors
    /// If there is no partition, or a batch does not fit `schema`.
    pub fn try_new(schema: SchemaRef, partitions: Vec<Vec<RecordBatch>>) -> Result<Self> {
        MemTable::try_new(schema, partitions).map(Self::from)
    }

    pub(super) fn over(host: Arc<MemTable>) -> Self {
        Self { host, snapshot: Mutex::default() }
    }

    /// The columns that are on the device now, in the order of the schema.
    pub fn resident_columns(&self) -> Vec<ResidentColumn> {
        let Some(snapshot) = self.snapshot.lock().clone() else { return Vec::new() };
        let columns = snapshot.schema.fields().iter().enumerate();
        let columns = columns.map(|(column, field)| ResidentColumn {
            name: field.name().clone(),
            device_bytes: snapshot.device_bytes(column),
        });
        columns.filter(|column| column.device_bytes > 0).collect()
    }

    fn snapshot_of(&self, partitions: &[&[RecordBatch]]) -> Result<Arc<Snapshot>> {
        let mut last = self.snapshot.lock();
        let schema = self.schema();
        if let Some(snapshot) = last.as_ref().filter(|snapshot| snapshot.is_of(partitions)) {
            return Ok(Arc::clone(snapshot));
        }
        let snapshot = Snapshot::new(&schema, &Vec::from_iter(0..schema.fields().len()), partitions)?;
        Ok(Arc::clone(last.insert(Arc::new(snapshot.kept_on_gpu()))))
    }

    /// Rows that are about to change need not wait for the next scan to be freed.
    fn about_to_change(&self) -> &MemTable {
        self.snapshot.lock().take();
        &self.host
    }
}

/// It keeps the table's constraints and column defaults, but not its declared order.
impl From<MemTable> for GpuTable {
    fn from(host: MemTable) -> Self {
        Self::over(Arc::new(host))
    }
}

impl fmt::Debug for GpuTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("GpuTable").field("schema", &self.schema()).field("resident", &self.resident_columns()).finish()
    }
}

#[async_trait]
impl TableProvider for GpuTable {
    fn schema(&self) -> SchemaRef {
        self.host.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.host.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.host.get_column_default(column)
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        SnapshotSource::scan(read_partitions(&self.host, |partitions| self.snapshot_of(partitions)).await?, projection)
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.about_to_change().insert_into(state, input, operation).await
    }

    async fn delete_from(&self, state: &dyn Session, filters: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        self.about_to_change().delete_from(state, filters).await
    }

    async fn update(
        &self,
        state: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.about_to_change().update(state, assignments, filters).await
    }
}
