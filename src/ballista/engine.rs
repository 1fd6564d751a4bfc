//! Swaps the sorts and windows of each stage as an executor receives it.
//!
//! The scheduler is the wrong place for the rule: its adaptive planner discards it, and it cuts stages
//! below merges, so a sort that had swallowed one would run as a single task. Here hosts without a GPU can take the same stages.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::sort_shuffle::SortShuffleConfig;
use ballista_core::execution_plans::{
    OrderedRangeRepartitionExec, PrefixMergeExec, RangeFilterExec, RangeShuffleWriterExec, RuntimeStatsExec,
    SortShuffleWriterExec, UnorderedRangeRepartitionExec,
};
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

use super::ranges::{PARCELS, PARCELS_PER_BATCH, RangeExec};
use crate::exec;
use crate::planner::replace_one_for_one;

pub struct GpuSortEngine(pub Arc<dyn ExecutionEngine>);

impl ExecutionEngine for GpuSortEngine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        task_id: usize,
        global_output_partition_ids: Vec<usize>,
        mut plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        // A write that runs again finds the files of its first run by this.
        let job = exec::JobId(BuildHasherDefault::<DefaultHasher>::default().hash_one((job_id.as_str(), stage_id)));
        if !plan.exists(|node| Ok(looks_through_sorts(node.as_ref())))? {
            // Ballista finds merges by their type, and all tasks of a stage must report as many nodes.
            plan = replace_one_for_one(plan, config.options(), job)?;
        }
        let placed = plan.transform_down(|node| {
            let of_task = RangeExec::for_task(node.as_ref(), &global_output_partition_ids).transpose()?;
            Ok(of_task.map_or(Transformed::no(node), Transformed::yes))
        });
        let plan = with_small_batches_of_parcels(placed?.data)?;
        self.0.create_query_stage_exec(job_id, stage_id, task_id, global_output_partition_ids, plan, work_dir, config)
    }
}

fn with_small_batches_of_parcels(stage: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(writer) = stage.downcast_ref::<SortShuffleWriterExec>().filter(|writer| writer.schema() == *PARCELS)
    else {
        return Ok(stage);
    };
    // The inner engine fills in the folder.
    Ok(Arc::new(SortShuffleWriterExec::try_new(
        writer.job_id().clone(),
        writer.stage_id(),
        Arc::clone(writer.children()[0]),
        String::new(),
        writer.shuffle_output_partitioning().clone(),
        SortShuffleConfig { batch_size: PARCELS_PER_BATCH, ..writer.config().clone() },
    )?))
}

/// These nodes find each other by walking through stock sorts, and would stop at ours.
fn looks_through_sorts(node: &dyn ExecutionPlan) -> bool {
    node.is::<RuntimeStatsExec>()
        || node.is::<OrderedRangeRepartitionExec>()
        || node.is::<UnorderedRangeRepartitionExec>()
        || node.is::<RangeShuffleWriterExec>()
        || node.is::<RangeFilterExec>()
        || node.is::<PrefixMergeExec>()
}
