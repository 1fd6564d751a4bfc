//! Which Parquet sinks are replaced, and why the others are not.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::{GpuParquetSinkExec, GpuSortExec, can_name_folders};
use crate::options::GpuSortOptions;

type Plan = Arc<dyn ExecutionPlan>;

/// It runs after the sorts have been replaced.
pub fn replace_sinks(plan: Plan, options: &GpuSortOptions) -> Result<Plan> {
    let rewritten = plan.transform_down(|node| {
        let is_sorted = GpuParquetSinkExec::parts_of(node.as_ref())
            .is_some_and(|(sink, _)| sink.sort_order().is_some() || sink.input().is::<GpuSortExec>());
        match is_sorted && options.enabled && reason_to_keep_sink(&node, options).is_none() {
            true => Ok(Transformed::yes(Arc::new(GpuParquetSinkExec::new(node)?) as Plan)),
            false => Ok(Transformed::no(node)),
        }
    });
    rewritten.data()
}

/// `None` if the node is not a Parquet sink, or is one that ours can stand for.
pub fn reason_to_keep_sink(node: &Plan, options: &GpuSortOptions) -> Option<String> {
    let (node, sink) = GpuParquetSinkExec::parts_of(node.as_ref())?;
    let (global, crypto) = (&sink.parquet_options().global, &sink.parquet_options().crypto);
    let (schema, partitions) = (sink.config().output_schema(), &sink.config().table_partition_cols);
    let can_name = |name: &str| schema.field_with_name(name).is_ok_and(|field| can_name_folders(field.data_type()));
    let reason = match () {
        _ if !options.parquet_writer => "gpu_sort.parquet_writer is false",
        _ if node.input().boundedness().is_unbounded() => "its input is unbounded",
        _ if global.content_defined_chunking.enabled => "content-defined chunks depend on the row groups before them",
        _ if !global.allow_single_file_parallelism => "allow_single_file_parallelism is false",
        _ if crypto.file_encryption.is_some() || crypto.factory_id.is_some() => "its files are encrypted",
        _ if !partitions.iter().all(|(name, _)| can_name(name)) => "a partition column cannot name a folder",
        _ if !sink.config().keep_partition_by_columns && partitions.len() >= schema.fields().len() => {
            "its files have no columns"
        }
        _ => return None,
    };
    Some(reason.into())
}
