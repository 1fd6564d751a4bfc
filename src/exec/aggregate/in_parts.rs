//! Runs an aggregate over an input that is in the order of its groups.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};

use super::large_group::LargeGroup;
use super::plan::AggregatePlan;
use crate::exec::driver::{Parts, Remainder, WholeGroups};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::source::HostInput;

/// A device that has no room for a group of fewer rows has none for a sort either.
const MIN_LARGE_GROUP_ROWS: usize = 256;

pub struct AggregateInParts {
    pub plan: Arc<AggregatePlan>,
    pub groups: WholeGroups,
}

#[async_trait]
impl Parts for AggregateInParts {
    async fn next(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<Option<Vec<RecordBatch>>> {
        let cause = match self.groups.next(gpu, input).await {
            Err(cause) if cause.is_out_of_room() && gpu.can_spill() => cause,
            outcome => return outcome,
        };
        if cause.is_capacity_error() && self.groups.rows_of_first_group()? < MIN_LARGE_GROUP_ROWS {
            return Err(cause);
        }
        // The group's rows leave the queue, so the stock nodes cannot take over. Its sorts have fallbacks of their own.
        let row = self.aggregate_first_group(gpu, input).await.map_err(|error| match error {
            ExecError::Declined(reason) => DataFusionError::Execution(reason.to_string()),
            other => other.into_query_error(gpu.node_name),
        });
        Ok(Some(vec![row?]))
    }

    fn give_up(self: Box<Self>, gpu: &GpuExecution, cause: ExecError) -> Result<Remainder> {
        Box::new(self.groups).give_up(gpu, cause)
    }
}

impl AggregateInParts {
    async fn aggregate_first_group(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<RecordBatch> {
        let member = self.groups.row(0);
        let mut group = LargeGroup::new(gpu, &self.plan, &member)?;
        while let Some(rows) = self.groups.take_group(&member, input).await? {
            gpu.metrics.gpu_rows.add(rows.len());
            group.push(rows).await?;
        }
        Ok(group.aggregate().await?)
    }
}
