//! Keeps the memory of a sort under a limit in step with the limit, and not with the input.
//!
//! When enough rows have come in, the input *pauses*: to the sort it seems to have ended. The rows that this
//! sort returns are the *survivors*. They replace all that was kept, and the input resumes behind them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_plan::metrics::Count;

use super::cutoff::Cutoff;
use super::plan::SortPlan;
use crate::exec::error::ExecResult;
use crate::exec::execution::Execution;
use crate::exec::input::{BufferedInput, Group, GroupBuilder, Input, Source};

/// The input pauses when it has grown to this many times the limit, so that few rows go up twice...
const LIMIT_MULTIPLE: usize = 4;
/// ...and to this many batches, which hide the fixed cost of a sort...
const MIN_BATCHES: usize = 128;
/// ...or sooner, if the rows are wide and hold this much memory, or a quarter of the pool.
const MAX_MEMORY: usize = 256 << 20;

/// The input of a sort on the GPU. Without a limit it never pauses.
pub struct PausingInput {
    pub input: Input,
    limit: Option<usize>,
    cutoff: Option<Arc<Cutoff>>,
    min_rows: usize,
    pool_share: usize,
    /// What has come in since the last pause, with that pause's survivors.
    rows: usize,
    memory: usize,
    reductions: Option<Count>,
}

impl PausingInput {
    /// `buffered` has what was read before the GPU was chosen.
    pub fn new(
        execution: &Execution,
        plan: &SortPlan,
        input: Input,
        cutoff: Option<Arc<Cutoff>>,
        buffered: &BufferedInput,
    ) -> Self {
        cutoff.iter().for_each(|cutoff| cutoff.gpu_was_chosen());
        Self {
            input,
            limit: plan.limit(),
            cutoff,
            min_rows: execution.batch_rows().saturating_mul(MIN_BATCHES),
            pool_share: execution.account.share(),
            rows: buffered.size.rows,
            memory: buffered.memory,
            reductions: plan.limit().map(|_| execution.metrics.counter("limit_reductions")),
        }
    }

    pub fn is_paused(&self) -> bool {
        let Some(limit) = self.limit.filter(|&limit| self.rows / LIMIT_MULTIPLE >= limit.max(1)) else { return false };
        let is_large = self.rows >= self.min_rows || self.memory >= MAX_MEMORY.min(self.pool_share / 4);
        // Survivors cannot spill. If they are too many for the pool, the external sort cuts its runs to the limit.
        let survivors_fit = self.memory / self.rows * limit <= self.pool_share / 4;
        is_large && survivors_fit
    }

    /// Returns the start of the next sort's input.
    pub fn resume(
        &mut self,
        execution: &Execution,
        plan: &SortPlan,
        survivors: Vec<RecordBatch>,
    ) -> Result<BufferedInput> {
        if let Some((cutoff, last)) = self.cutoff.as_ref().zip(survivors.last()) {
            cutoff.tighten(last)?;
        }
        let mut builder = GroupBuilder::new(&execution.account, plan.size_estimator());
        survivors.into_iter().for_each(|batch| builder.push(batch));
        let (group, mut buffered) = (builder.finish(None, 0), BufferedInput::new(execution));
        (self.rows, self.memory) = (0, 0);
        self.count(&group);
        self.reductions.iter().for_each(|reductions| reductions.add(1));
        buffered.push(group);
        Ok(buffered)
    }

    fn count(&mut self, group: &Group) {
        self.rows += group.size.rows;
        self.memory += group.charges.bytes();
    }
}

impl Source for PausingInput {
    /// `None` if the input has ended or paused.
    async fn next(&mut self) -> ExecResult<Option<Group>> {
        let group = if self.is_paused() { None } else { self.input.next().await? };
        group.iter().for_each(|group| self.count(group));
        Ok(group)
    }
}
