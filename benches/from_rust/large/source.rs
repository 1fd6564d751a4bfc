//! Tables that are generated as they are read, and sessions over them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::{GpuSortOptions, GpuSortSessionExt};
use futures::{StreamExt, stream};
use tpchgen::generators::{LineItem, LineItemGenerator};

use crate::support::table::BATCH_ROWS;
use crate::support::workload::Workload;
use crate::support::{cores, in_parallel};

type Generate = dyn Fn(usize) -> Box<dyn Iterator<Item = RecordBatch> + Send> + Send + Sync;

/// One partition a core.
#[derive(Clone)]
pub struct Source {
    schema: SchemaRef,
    generate: Arc<Generate>,
}

impl Source {
    /// `generate` gets the partition, and yields at least one batch for the first.
    pub fn new<I: Iterator<Item = RecordBatch> + Send + 'static>(
        generate: impl Fn(usize) -> I + Send + Sync + 'static,
    ) -> Self {
        let schema = generate(0).next().expect("the first partition has rows").schema();
        Self { schema, generate: Arc::new(move |partition| Box::new(generate(partition))) }
    }

    /// Only the columns of `workload`, which are among those of s03 and s06.
    pub fn lineitem(workload: &Workload, scale: f64) -> Self {
        let columns = workload.columns();
        Self::new(move |partition| {
            let mut items = LineItemGenerator::new(scale, partition as i32 + 1, cores() as i32).into_iter();
            let columns = columns.clone();
            std::iter::from_fn(move || {
                let items: Vec<_> = items.by_ref().take(BATCH_ROWS).collect();
                let columns = columns.iter().map(|&name| (name, column(name, &items), false));
                RecordBatch::try_from_iter_with_nullable(columns).ok().filter(|_| !items.is_empty())
            })
        })
    }

    pub fn batches(&self, partition: usize) -> impl Iterator<Item = RecordBatch> {
        (self.generate)(partition)
    }

    /// The table, and its batches.
    pub fn in_memory(&self) -> Result<(Arc<dyn TableProvider>, Vec<RecordBatch>)> {
        let partitions = in_parallel(cores(), |partition| self.batches(partition).collect::<Vec<_>>());
        let batches = partitions.concat();
        Ok((Arc::new(MemTable::try_new(Arc::clone(&self.schema), partitions)?), batches))
    }

    pub fn streaming(&self) -> Result<Arc<dyn TableProvider>> {
        let partitions = (0..cores()).map(|index| Arc::new(Partition(self.clone(), index)) as _).collect();
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&self.schema), partitions)?))
    }
}

fn column(name: &str, items: &[LineItem]) -> ArrayRef {
    let keys = |key: fn(&LineItem) -> i64| Arc::new(Int64Array::from_iter_values(items.iter().map(key))) as ArrayRef;
    match name {
        "l_orderkey" => keys(|item| item.l_orderkey),
        "l_partkey" => keys(|item| item.l_partkey),
        "l_suppkey" => keys(|item| item.l_suppkey),
        "l_linenumber" => Arc::new(Int32Array::from_iter_values(items.iter().map(|item| item.l_linenumber))),
        // Without the builder's spare capacity, as a scan's.
        "l_comment" => Arc::new(StringViewArray::from_iter_values(items.iter().map(|item| item.l_comment)).gc()),
        other => panic!("{other} is not generated"),
    }
}

struct Partition(Source, usize);

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "partition {}", self.1)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter((self.0.generate)(self.1)).map(Ok);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0.schema), batches))
    }
}

/// How a session differs from the defaults.
#[derive(Clone, Default)]
pub struct Setup {
    pub options: GpuSortOptions,
    /// The size of the memory pool.
    pub pool: Option<usize>,
    pub config: SessionConfig,
}

impl Setup {
    pub fn stock(mut self) -> Self {
        self.options.enabled = false;
        self
    }

    pub fn with_device_limit(mut self, bytes: Option<usize>) -> Self {
        self.options.device_memory_limit = bytes;
        self
    }

    /// The table is called `lineitem`.
    pub fn session(&self, table: &Arc<dyn TableProvider>) -> Result<SessionContext> {
        let mut runtime = RuntimeEnvBuilder::new();
        runtime.memory_pool = self.pool.map(|bytes| Arc::new(FairSpillPool::new(bytes)) as _);
        let config = self.config.clone().with_option_extension(self.options.clone());
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.build_arc()?);
        let session = SessionContext::new_with_state(builder.with_default_features().with_gpu_sort().build());
        session.register_table("lineitem", Arc::clone(table))?;
        Ok(session)
    }
}
