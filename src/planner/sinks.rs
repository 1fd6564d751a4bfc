//! Which Parquet sinks are replaced, why the others are not, and what becomes of those.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::TableParquetOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use parquet::schema::types::SchemaDescriptor;

use super::writer_options::check_writer_options;
use crate::corrections::is_float;
use crate::exec::{
    Format, GpuParquetSinkExec, JobId, StagedSinkExec, can_name_folders, is_encrypted, is_from_operator,
};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// It runs after the sorts and the windows have been replaced. `job` is set on a cluster.
pub fn replace_sinks(plan: Plan, options: &GpuSortOptions, job: Option<JobId>) -> Result<Plan> {
    if !options.enabled {
        return Ok(plan);
    }
    let rewritten = plan.transform_down(|mut node| {
        if !node.is::<DataSinkExec>() || StagedSinkExec::downcast(&node).is_some() {
            return Ok(Transformed::no(node));
        }
        if let Some((stock, sink)) = GpuParquetSinkExec::parts_of(node.as_ref()) {
            check_writer_options(sink)?;
            let is_ours = stock.sort_order().is_some() || is_from_operator(stock.input());
            if is_ours && reason_to_keep_sink(&node, options).is_none() {
                return Ok(Transformed::yes(Arc::new(GpuParquetSinkExec::new(node, job)?) as Plan));
            }
            node = corrected_sink(stock, sink)?.unwrap_or(Arc::clone(&node));
        }
        Ok(Transformed::yes(StagedSinkExec::around(node, options, job)))
    });
    rewritten.data()
}

/// A stock Parquet sink that obeys its options and claims nothing false. `None` if `sink` is one already.
fn corrected_sink(node: &DataSinkExec, sink: &ParquetSink) -> Result<Option<Plan>> {
    // A schema that Parquet cannot hold is the stock sink's to refuse.
    let Ok(format) = Format::new(sink, node.sort_order().as_deref().unwrap_or_default()) else { return Ok(None) };
    let mut options = sink.parquet_options().clone();
    // Only the serial writer counts a row group's bytes.
    options.global.allow_single_file_parallelism &= options.global.max_row_group_bytes.is_none();
    // The bounds of other files are taken out once a NaN has been seen.
    if is_encrypted(&options) {
        switch_off_float_statistics(&mut options, &format.leaves);
    }
    // Stock numbers the sorting columns by fields, where Parquet counts leaves.
    let is_misnumbered =
        node.sort_order().is_some() && format.schema.fields().iter().any(|it| it.data_type().is_nested());
    if options == *sink.parquet_options() && !is_misnumbered {
        return Ok(None);
    }
    let sink = ParquetSink::new(sink.config().clone(), options)
        .with_sorting_columns(format.properties.sorting_columns().cloned());
    Ok(Some(Arc::new(DataSinkExec::new(Arc::clone(node.input()), Arc::new(sink), node.sort_order().clone()))))
}

fn switch_off_float_statistics(options: &mut TableParquetOptions, leaves: &SchemaDescriptor) {
    for leaf in leaves.columns().iter().filter(|leaf| is_float(leaf)) {
        let statistics = match leaf.path().parts().iter().any(|name| name.contains('.')) {
            // An option cannot name such a column.
            true => &mut options.global.statistics_enabled,
            false => &mut options.column_specific_options.entry(leaf.path().string()).or_default().statistics_enabled,
        };
        *statistics = Some("none".into());
    }
}

/// `None` if the node is not a Parquet sink, or is one that ours can stand for.
pub fn reason_to_keep_sink(node: &Plan, options: &GpuSortOptions) -> Option<String> {
    let (node, sink) = GpuParquetSinkExec::parts_of(node.as_ref())?;
    let global = &sink.parquet_options().global;
    let schema = sink.config().output_schema();
    let partitions = &sink.config().table_partition_cols;
    let can_name = |name: &str| schema.field_with_name(name).is_ok_and(|field| can_name_folders(field.data_type()));
    let reason = match () {
        _ if !options.parquet_writer => "gpu_sort.parquet_writer is false",
        _ if node.input().boundedness().is_unbounded() => "its input is unbounded",
        _ if global.content_defined_chunking.enabled => "content-defined chunks depend on the row groups before them",
        _ if !global.allow_single_file_parallelism => "allow_single_file_parallelism is false",
        _ if global.max_row_group_bytes.is_some() => "max_row_group_bytes needs one row group at a time",
        _ if is_encrypted(sink.parquet_options()) => "its files are encrypted",
        _ if !partitions.iter().all(|(name, _)| can_name(name)) => "a partition column cannot name a folder",
        _ if !sink.config().keep_partition_by_columns && partitions.len() >= schema.fields().len() => {
            "its files have no columns"
        }
        _ => return None,
    };
    Some(reason.into())
}
