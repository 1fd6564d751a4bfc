//! A DataFusion scan of Parquet files, and what the device needs to know of it.

use std::any::Any;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

use crate::corrections::{may_be_encrypted, with_corrected_readers};
use crate::exec::source::refusal::{Translated, refuse};
use crate::exec::source::view::{Expr, View};

pub struct Scan {
    pub config: Arc<FileScanConfig>,
    /// Unlike the one in `config`, it has corrected readers.
    pub source: Arc<ParquetSource>,
    /// The scan's own projection and filter, over the columns of its files and then those of its partitions.
    pub view: View,
    pub readers: Arc<dyn ParquetFileReaderFactory>,
    /// Absent if a user's own readers stand between the scan and the store.
    pub store: Option<Arc<dyn ObjectStore>>,
    /// They become the scan's if it is never read itself.
    pub metrics: ExecutionPlanMetricsSet,
}

/// `None` unless the node scans Parquet files.
pub fn parts_of(node: &dyn ExecutionPlan) -> Option<(Arc<FileScanConfig>, Arc<ParquetSource>)> {
    let config = Arc::clone(node.downcast_ref::<DataSourceExec>()?.data_source()) as Arc<dyn Any + Send + Sync>;
    let config = config.downcast::<FileScanConfig>().ok()?;
    let source = (Arc::clone(&config.file_source) as Arc<dyn Any + Send + Sync>).downcast().ok()?;
    Some((config, source))
}

pub fn listed_bytes(config: &FileScanConfig) -> usize {
    config.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.effective_size() as usize).sum()
}

/// The columns that `exprs` name.
pub fn columns_in<'a>(exprs: impl Iterator<Item = &'a Expr>) -> BTreeSet<usize> {
    exprs.flat_map(collect_columns).map(|column| column.index()).collect()
}

impl Scan {
    pub fn new(config: Arc<FileScanConfig>, source: &ParquetSource, context: &TaskContext) -> Translated<Self> {
        if config.limit.is_some() || !source.table_schema().virtual_columns().is_empty() {
            return refuse("the scan counts or numbers its rows");
        }
        if may_be_encrypted(source) {
            return refuse("the files are encrypted");
        }
        let store = context.runtime_env().object_store(&config.object_store_url)?;
        let is_direct = source.parquet_file_reader_factory().is_none_or(|given| reads_the_store(given.as_ref()));
        let (source, readers) = with_corrected_readers(&config, source, Arc::clone(&store));
        Ok(Self {
            view: view_of(&source)?,
            store: is_direct.then_some(store),
            readers,
            config,
            source: Arc::new(source),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.source.table_schema().table_schema()
    }

    /// Shows what has been pruned and read as metrics of DataFusion's own node.
    pub fn publish_metrics(&self) {
        self.metrics.clone_inner().iter().for_each(|metric| self.source.metrics().register(Arc::clone(metric)));
    }

    /// The parts of its projection and its filter that are more than a column.
    pub fn computed(&self) -> impl Iterator<Item = &Expr> {
        self.view.outputs.iter().chain(&self.view.conditions).filter(|expr| !expr.is::<Column>())
    }
}

fn view_of(source: &ParquetSource) -> Translated<View> {
    let schema = source.table_schema().table_schema();
    let all = View::of_all(schema);
    let over_table = |expr: &Expr| {
        let expr = all.resolve(&reassign_expr_columns(Arc::clone(expr), schema)?)?;
        let is_nested = |column: &Column| schema.field(column.index()).data_type().is_nested();
        if !expr.is::<Column>() && collect_columns(&expr).iter().any(is_nested) {
            return refuse("DataFusion's reader can skip the rest of a nested column");
        }
        Ok(expr)
    };

    let mut view = all.clone();
    if let Some(projection) = source.projection() {
        view.outputs = projection.iter().map(|output| over_table(&output.expr)).collect::<Translated<_>>()?;
    }
    // Otherwise the predicate only prunes, and a filter stands above the scan.
    if let Some(predicate) = source.filter().filter(|_| source.table_parquet_options().global.pushdown_filters) {
        view.conditions = conditions_in(predicate)?.iter().map(over_table).collect::<Translated<_>>()?;
    }
    Ok(view)
}

/// A dynamic filter counts as what it is now, since it only ever spares work.
fn conditions_in(predicate: Expr) -> Result<Vec<Expr>> {
    let predicate = snapshot_physical_expr(predicate)?;
    Ok(split_conjunction(&predicate).into_iter().filter(|&condition| *condition != lit(true)).cloned().collect())
}

/// Whether the readers are DataFusion's own, so that the store has the same bytes. Only their `Debug` text tells.
fn reads_the_store(readers: &dyn ParquetFileReaderFactory) -> bool {
    let mut start = [0; 40];
    // The text goes on with a whole cache, which the short buffer cuts off.
    let _ = write!(&mut start[..], "{readers:?}");
    ["DefaultParquetFileReaderFactory {", "CachedParquetFileReaderFactory {"]
        .iter()
        .any(|name| start.starts_with(name.as_bytes()))
}
