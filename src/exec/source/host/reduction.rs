//! Keeps the memory of an operator under a limit in step with the limit, and not with the input.
//!
//! When enough rows have come in, the input *pauses*: to the operator it seems to have ended. The rows that the
//! operator then returns are the *survivors*. They replace all that was kept, and the input resumes behind them.
//!
//! Enough is four times the limit, and 128 batches or 256 MiB. While the choice of the GPU is open, it is up to 4 million rows.

use datafusion::physical_plan::metrics::Count;

use super::buffered::BufferedInput;
use super::group::Group;
use crate::exec::execution::Execution;

/// The input pauses when it has grown to this many times the limit, so that few rows go up twice...
const LIMIT_MULTIPLE: usize = 4;
/// ...and to this many batches, which hide the fixed cost of a sort...
const MIN_BATCHES: usize = 128;
/// ...or sooner, if the rows are wide and hold this much memory, or a quarter of the pool.
const MAX_MEMORY: usize = 256 << 20;

/// Says when the input has to pause.
pub struct Reduction {
    limit: usize,
    min_rows: usize,
    pool_share: usize,
    /// What has come in since the last pause, with that pause's survivors.
    rows: usize,
    memory: usize,
    reductions: Count,
}

impl Reduction {
    /// `buffered` has what was read before the GPU was chosen.
    pub fn new(execution: &Execution, limit: usize, buffered: &BufferedInput) -> Self {
        Self {
            limit,
            min_rows: execution.batch_rows().saturating_mul(MIN_BATCHES),
            pool_share: execution.account.share(),
            rows: buffered.size.rows,
            memory: buffered.memory,
            reductions: execution.metrics.counter("limit_reductions"),
        }
    }

    pub fn count(&mut self, group: &Group) {
        self.rows += group.size.rows;
        self.memory += group.charges.bytes();
    }

    pub fn is_due(&self) -> bool {
        if self.rows / LIMIT_MULTIPLE < self.limit.max(1) {
            return false;
        }
        let is_large = self.rows >= self.min_rows || self.memory >= MAX_MEMORY.min(self.pool_share / 4);
        // Survivors cannot spill. If they are too many for the pool, the external sort cuts its runs to the limit.
        let survivors_fit = self.memory / self.rows * self.limit <= self.pool_share / 4;
        is_large && survivors_fit
    }

    pub fn start_over(&mut self, survivors: &Group) {
        self.rows = survivors.size.rows;
        self.memory = survivors.charges.bytes();
        self.reductions.add(1);
    }
}
