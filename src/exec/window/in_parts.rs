//! Runs one window over an input that is in order already, in parts that each hold whole partitions.
//!
//! A part goes up, and its results come down, in one blocking call. So the CPU can take over before any part.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, make_comparator};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::execution::SendableRecordBatchStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::cost::WindowWorkload;
use super::plan::WindowPlan;
use crate::device::Workspace;
use crate::exec::batches::{Batches, batches_of, holding};
use crate::exec::error::{ExecError, ExecResult};
use crate::exec::execution::Execution;
use crate::exec::fallback::{Backlog, fall_back};
use crate::exec::gpu::GpuExecution;
use crate::exec::input::{BufferedInput, Group, Input};
use crate::exec::memory::{BufferCharges, Charge};
use crate::table::{RoundTrip, RowQueue, TableError, TableResult, partition_point};

/// Larger parts take no less time for each row.
const PART_FOOTPRINT: usize = 128 << 20;
/// DataFusion's window may hold next to nothing of a partition, so no more than this is held for the device.
const MAX_PARTITION_FOOTPRINT: usize = 4 << 30;
/// What a function's result counts for in the memory pool.
const RESULT_BYTES: usize = 16;

pub fn execute(execution: Arc<Execution>, plan: Arc<WindowPlan>) -> Result<SendableRecordBatchStream> {
    let partitions = execution.partition..execution.partition + 1;
    let mut input = Input::open(&execution, &plan.chain.input, partitions, &plan.size_estimator(), None)?;
    Ok(Arc::clone(&execution).stream(plan.stock.top().schema(), async move {
        let mut buffered = BufferedInput::new(&execution);
        match GpuExecution::choose(&execution, &WindowWorkload::of(&plan), &mut input, &mut buffered).await {
            Err(cause) => fall_back(&execution, &plan.stock, cause, buffered.into(), input),
            Ok(gpu) => {
                let footprint = PART_FOOTPRINT.min(gpu.client.lease_bytes() / 2).min(gpu.account.share() / 8);
                let (rows, charges, results) = (RowQueue::default(), VecDeque::new(), gpu.account.charge());
                let mut parts = Parts { gpu, plan, input, rows, charges, results, footprint, has_ended: false };
                buffered.take_groups().into_iter().for_each(|group| parts.push(group));
                Ok(parts.into_stream())
            }
        }
    }))
}

struct Parts {
    gpu: GpuExecution,
    plan: Arc<WindowPlan>,
    input: Input,
    /// Read, and not returned yet. The first starts a partition.
    rows: RowQueue,
    /// Those of each group, with its rows that have not been returned.
    charges: VecDeque<(BufferCharges, usize)>,
    results: Charge,
    /// What a part aims at. It halves whenever a part does not fit.
    footprint: usize,
    has_ended: bool,
}

impl Parts {
    fn into_stream(self) -> Batches {
        let step = async |parts: Option<Self>| -> Result<_> {
            let Some(mut parts) = parts else { return Ok(None) };
            Ok(match parts.next().await {
                Ok(batches) => batches.map(|batches| (batches_of(batches), Some(parts))),
                Err(cause) => Some((parts.fall_back(cause)?, None)),
            })
        };
        stream::try_unfold(Some(self), step).try_flatten().boxed()
    }

    fn push(&mut self, group: Group) {
        group.batches.iter().for_each(|batch| self.rows.push(batch.clone()));
        self.charges.push_back((group.charges, group.size.rows));
    }

    async fn next(&mut self) -> ExecResult<Option<Vec<RecordBatch>>> {
        // The consumer has taken the last part.
        while self.charges.pop_front_if(|(_, rows)| *rows == 0).is_some() {}
        loop {
            let Some(rows) = self.read_part().await? else { return Ok(None) };
            let (part, is_one_partition) = (self.rows.clone().take(rows), self.rows_of_first_partition()? == rows);
            let footprint = part.footprint();
            match self.compute(part, is_one_partition).await {
                Err(cause) if cause.is_out_of_room() && !is_one_partition => self.footprint = footprint / 2,
                batches => return batches.map(|batches| Some(self.remove(rows, batches))),
            }
        }
    }

    fn remove(&mut self, mut rows: usize, results: Vec<RecordBatch>) -> Vec<RecordBatch> {
        self.gpu.metrics.gpu_rows.add(rows);
        self.rows.take(rows);
        for (_, left) in &mut self.charges {
            let taken = rows.min(*left);
            (*left, rows) = (*left - taken, rows - taken);
        }
        results
    }

    /// Reads until the queue starts with a part, and returns its rows.
    async fn read_part(&mut self) -> ExecResult<Option<usize>> {
        loop {
            let charged = self.charges.back().map_or(Ok(()), |(last, _)| last.try_charge());
            if self.rows.is_empty() && self.has_ended {
                return Ok(None);
            }
            if !self.rows.is_empty() && (self.has_ended || charged.is_err() || self.rows.footprint() > self.footprint) {
                if let Some(rows) = self.whole_partitions()? {
                    return Ok(Some(rows));
                }
                charged.map_err(ExecError::PoolExhausted)?;
                let most = MAX_PARTITION_FOOTPRINT.min(self.gpu.client.device_limit().bytes);
                if self.rows.footprint() > most {
                    return Err(TableError::TooMuchAtOnce(format!("{most} bytes")).into());
                }
            }
            match self.input.next().await? {
                Some(group) => self.push(group),
                None => self.has_ended = true,
            }
        }
    }

    /// The rows of as many partitions as a part should have, and of at least one. `None` if the first may go on.
    fn whole_partitions(&self) -> ExecResult<Option<usize>> {
        let (all, wanted) = (self.rows.len(), self.rows.count_within(self.footprint));
        if wanted == all && self.has_ended {
            return Ok(Some(all));
        }
        let beyond = wanted.min(all - 1);
        Ok(match self.search(0..beyond, beyond, true)? {
            0 => Some(self.rows_of_first_partition()?).filter(|&end| end < all || self.has_ended),
            start => Some(start),
        })
    }

    fn rows_of_first_partition(&self) -> TableResult<usize> {
        self.search(1..self.rows.len(), 0, false)
    }

    /// The first of `rows` that is in the partition of `row` if `is_within`, or else the first that is not.
    fn search(&self, rows: Range<usize>, row: usize, is_within: bool) -> TableResult<usize> {
        let (to_columns, failure) = (self.plan.to_columns(), Cell::new(Ok(())));
        let columns_at = |row: usize| {
            let (batch, row) = self.rows.locate(row);
            to_columns(&batch.slice(row, 1))
        };
        let ours = columns_at(row)?;
        let has_our_keys = |other: usize| -> TableResult<bool> {
            let theirs = columns_at(other)?;
            for key in self.plan.chain.windows().flat_map(|window| &window.partition_by) {
                let [ours, theirs] = [&ours, &theirs].map(|columns| match key.merges_zeros {
                    true => normalize_float_zero(&columns[key.column]),
                    false => Arc::clone(&columns[key.column]),
                });
                if make_comparator(&ours, &theirs, key.options)?(0, 0).is_ne() {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let found = partition_point(rows.start, rows.end, |other| {
            has_our_keys(other).map_err(|error| failure.set(Err(error))) == Ok(!is_within)
        });
        failure.into_inner().map(|()| found)
    }

    async fn compute(&mut self, part: RowQueue, is_one_partition: bool) -> ExecResult<Vec<RecordBatch>> {
        let result_bytes = part.len() * RESULT_BYTES * self.plan.program.steps.len();
        self.results.try_resize(result_bytes).map_err(ExecError::PoolExhausted)?;
        let (client, plan, output) = (Arc::clone(&self.gpu.client), Arc::clone(&self.plan), self.gpu.output_options());
        let computing = self.gpu.metrics.sort_time.timer();
        let returned = self.gpu.threads.run(move || {
            let trip = |workspace| {
                let round_trip = RoundTrip { schema: &plan.returned, output, map: None };
                let arrange = |stream: &_, table: &_| plan.program.run(stream, table);
                round_trip.run(plan.table_builder(workspace)?, part.clone(), plan.to_columns(), arrange)
            };
            match Workspace::leased(&client).map_err(TableError::from).and_then(trip) {
                // A partition cannot be cut, so it may have whatever is free.
                Err(error) if error.is_capacity_error() && is_one_partition => trip(Workspace::brief(&client)),
                returned => returned,
            }
        });
        let returned = returned.await?;
        computing.done();
        self.gpu.metrics.uploaded_bytes.add(returned.uploaded_bytes);
        self.gpu.metrics.downloaded_bytes.add(returned.downloaded_bytes);
        Ok(returned.batches.into_iter().map(|batch| self.plan.finish(batch)).collect::<Result<_>>()?)
    }

    fn fall_back(self, cause: ExecError) -> Result<Batches> {
        let Self { gpu, plan, input, rows, charges, .. } = self;
        let backlog = Backlog::of_partition(gpu.partition, holding(batches_of(rows.into_batches().collect()), charges));
        let cause = cause.declined_if_out_of_room("a window partition is too large");
        fall_back(&gpu, &plan.stock, cause, backlog, input)
    }
}
