//! Sorts a table on the device, and compares the result with Arrow's comparator and `take` over the input.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::prelude::SessionConfig;
use datafusion_gpu_sort::GpuSortRule;

use crate::harness::{
    Outcome, assert_same_columns, execute, forced_config, session_with_runtime, stock_session, whole_column,
};
use crate::resident::table_with_decoys;

pub const ASC: SortOptions = SortOptions { descending: false, nulls_first: false };
pub const DESC: SortOptions = SortOptions { descending: true, nulls_first: true };

pub struct Sort {
    pub schema: SchemaRef,
    pub partitions: Vec<Vec<RecordBatch>>,
    pub keys: Vec<(usize, SortOptions)>,
    pub limit: Option<usize>,
    pub config: SessionConfig,
    pub runtime: Arc<RuntimeEnv>,
    /// Whether the input is a filter over a `GpuTable`.
    pub is_resident: bool,
}

impl Sort {
    /// One batch of `key` and a row number, in ascending order of `key`.
    pub fn of(key: impl Array + 'static) -> Self {
        let ids = UInt32Array::from_iter_values(0..key.len() as u32);
        let batch = RecordBatch::try_from_iter([("key", Arc::new(key) as ArrayRef), ("id", Arc::new(ids))]).unwrap();
        Self::of_batches(vec![batch])
    }

    /// One partition, in ascending order of its first column.
    pub fn of_batches(batches: Vec<RecordBatch>) -> Self {
        Self {
            schema: batches[0].schema(),
            partitions: vec![batches],
            keys: vec![(0, ASC)],
            limit: None,
            config: forced_config(),
            runtime: Arc::default(),
            is_resident: false,
        }
    }

    async fn input(&self) -> Arc<dyn ExecutionPlan> {
        if !self.is_resident {
            return MemorySourceConfig::try_new_exec(&self.partitions, Arc::clone(&self.schema), None).unwrap();
        }
        let (table, keep) = (table_with_decoys(&self.schema, &self.partitions), self.schema.fields().len());
        let scan = table.scan(&stock_session().state(), None, &[], None).await.unwrap();
        let filter = FilterExecBuilder::new(Arc::new(Column::new("keep", keep)), scan);
        Arc::new(filter.apply_projection(Some((0..keep).collect())).unwrap().build().unwrap())
    }

    pub async fn run(&self) -> Outcome {
        let key = |&(index, options): &(usize, _)| {
            PhysicalSortExpr::new(Arc::new(Column::new(self.schema.field(index).name(), index)), options)
        };
        let keys = LexOrdering::new(self.keys.iter().map(key)).unwrap();
        let sort =
            SortExec::new(keys.clone(), self.input().await).with_preserve_partitioning(true).with_fetch(self.limit);
        let merge = SortPreservingMergeExec::new(keys, Arc::new(sort)).with_fetch(self.limit);
        let plan = GpuSortRule::new().optimize(Arc::new(merge), self.config.options()).unwrap();
        execute(&session_with_runtime(self.config.clone(), Arc::clone(&self.runtime)), plan).await.unwrap()
    }

    /// The device must give exactly the stable sort of the partitions, one after another.
    pub async fn check(&self) -> Outcome {
        let outcome = self.check_wherever_it_runs().await;
        assert_eq!(outcome.metric("cpu_rows"), 0, "{}", outcome.plan_text());
        outcome
    }

    /// The CPU gives that order too, if no rows tie.
    pub async fn check_wherever_it_runs(&self) -> Outcome {
        let outcome = self.run().await;
        let input: Vec<&RecordBatch> = self.partitions.iter().flatten().collect();
        let rows = input.iter().map(|batch| batch.num_rows()).sum();
        assert_eq!(outcome.metric("gpu_rows") + outcome.metric("cpu_rows"), rows, "{}", outcome.plan_text());
        for batch in &outcome.batches {
            assert_eq!(batch.schema(), self.schema);
            assert!((1..=self.config.batch_size()).contains(&batch.num_rows()));
        }
        if rows == 0 {
            assert!(outcome.batches.is_empty());
            return outcome;
        }

        let order = self.stable_order(&input, rows);
        let columns = (0..self.schema.fields().len()).map(|column| take(&whole_column(&input, column), &order, None));
        assert_same_columns(&outcome.columns(), &columns.map(Result::unwrap).collect::<Vec<_>>(), &outcome.plan_text());
        outcome
    }

    fn stable_order(&self, input: &[&RecordBatch], rows: usize) -> UInt32Array {
        let column =
            |&(index, options): &(usize, _)| SortColumn { values: whole_column(input, index), options: Some(options) };
        let comparator = LexicographicalComparator::try_new(&self.keys.iter().map(column).collect::<Vec<_>>()).unwrap();
        let mut order: Vec<u32> = (0..rows as u32).collect();
        order.sort_by(|&a, &b| comparator.compare(a as usize, b as usize));
        order.truncate(self.limit.unwrap_or(rows));
        order.into()
    }
}
