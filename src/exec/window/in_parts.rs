//! Runs one window over an input that is in order already, in parts that each hold whole partitions.
//!
//! A part goes up, and its results come down, in one blocking call. So the CPU can take over before any part.

use std::cell::Cell;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, make_comparator};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;

use super::plan::WindowPlan;
use crate::device::Workspace;
use crate::exec::driver::{Parts, Remainder};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::exec::source::{Backlog, ChargedRows, HostInput};
use crate::table::{RoundTrip, RowQueue, TableError, TableResult, partition_point};

/// Larger parts take no less time for each row.
const PART_FOOTPRINT: usize = 128 << 20;
/// DataFusion's window may hold next to nothing of a partition, so no more than this is held for the device.
const MAX_PARTITION_FOOTPRINT: usize = 4 << 30;
/// What a function's result counts for in the memory pool.
const RESULT_BYTES: usize = 16;

pub struct WindowInParts {
    plan: Arc<WindowPlan>,
    /// Read, and not returned yet. The first row starts a partition.
    queue: ChargedRows,
    /// The rows of the last part. They stay charged until the consumer has taken it.
    returned: usize,
    results: Charge,
    /// What a part aims at. It halves whenever a part does not fit.
    footprint: usize,
    has_ended: bool,
}

#[async_trait]
impl Parts for WindowInParts {
    async fn next(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<Option<Vec<RecordBatch>>> {
        self.queue.release(mem::take(&mut self.returned));
        loop {
            let Some(rows) = self.read_part(gpu, input).await? else { return Ok(None) };
            let part = self.queue.rows.clone().take(rows);
            let footprint = part.footprint();
            let is_one_partition = self.rows_of_first_partition()? == rows;
            match self.compute(gpu, part, is_one_partition).await {
                Err(cause) if cause.is_out_of_room() && !is_one_partition => self.footprint = footprint / 2,
                Err(cause) => return Err(cause),
                Ok(batches) => {
                    gpu.metrics.gpu_rows.add(rows);
                    self.queue.rows.take(rows);
                    self.returned = rows;
                    return Ok(Some(batches));
                }
            }
        }
    }

    fn give_up(self: Box<Self>, gpu: &GpuExecution, cause: ExecError) -> Result<Remainder> {
        let mut backlog = Backlog::default();
        backlog.push(Some(gpu.partition), self.queue.into_stream(Vec::new()));
        let cause = cause.declined_if_out_of_room("a window partition is too large");
        Ok(Remainder { cause, backlog, stock: self.plan.stock.clone() })
    }
}

impl WindowInParts {
    /// Takes the rows that `input` has kept.
    pub fn new(gpu: &GpuExecution, plan: Arc<WindowPlan>, input: &mut HostInput) -> Self {
        let mut queue = ChargedRows::default();
        input.buffered.take_groups().into_iter().for_each(|group| queue.push(group));
        let footprint = PART_FOOTPRINT.min(gpu.client.lease_bytes() / 2).min(gpu.account.share() / 8);
        Self { plan, queue, returned: 0, results: gpu.account.charge(), footprint, has_ended: false }
    }

    /// Reads until the queue starts with a part, and returns its rows.
    async fn read_part(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<Option<usize>> {
        loop {
            let charged = self.queue.try_charge();
            let rows = &self.queue.rows;
            if rows.is_empty() && self.has_ended {
                return Ok(None);
            }
            if !rows.is_empty() && (self.has_ended || charged.is_err() || rows.footprint() > self.footprint) {
                if let Some(rows) = self.whole_partitions()? {
                    return Ok(Some(rows));
                }
                charged.map_err(ExecError::PoolExhausted)?;
                let most = MAX_PARTITION_FOOTPRINT.min(gpu.client.device_limit().bytes);
                if rows.footprint() > most {
                    return Err(TableError::TooMuchAtOnce(format!("{most} bytes")).into());
                }
            }
            match input.next().await? {
                Some(group) => self.queue.push(group),
                None => self.has_ended = true,
            }
        }
    }

    /// The rows of as many partitions as a part should have, and of at least one. `None` if the first may go on.
    fn whole_partitions(&self) -> ExecResult<Option<usize>> {
        let all = self.queue.rows.len();
        let wanted = self.queue.rows.count_within(self.footprint);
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
        self.search(1..self.queue.rows.len(), 0, false)
    }

    /// The first of `rows` that is in the partition of `row` if `is_within`, or else the first that is not.
    fn search(&self, rows: Range<usize>, row: usize, is_within: bool) -> TableResult<usize> {
        let failure = Cell::new(Ok(()));
        let columns_at = |row: usize| {
            let (batch, row) = self.queue.rows.locate(row);
            self.plan.request.evaluate(&batch.slice(row, 1))
        };
        let ours = columns_at(row)?;
        let has_our_keys = |other: usize| -> TableResult<bool> {
            let theirs = columns_at(other)?;
            for key in self.plan.program.windows().flat_map(|window| &window.partition_by) {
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

    async fn compute(
        &mut self,
        gpu: &GpuExecution,
        part: RowQueue,
        is_one_partition: bool,
    ) -> ExecResult<Vec<RecordBatch>> {
        let result_bytes = part.len() * RESULT_BYTES * self.plan.program.steps.len();
        self.results.try_resize(result_bytes).map_err(ExecError::PoolExhausted)?;
        let client = Arc::clone(&gpu.client);
        let plan = Arc::clone(&self.plan);
        let output = gpu.output_options();
        let computing = gpu.metrics.sort_time.timer();
        let returned = gpu.threads.run(move || {
            let trip = |workspace| {
                let of_threads = Arc::clone(&plan);
                let to_columns = move |batch: &_| of_threads.request.evaluate(batch);
                let arrange = |stream: &_, table: &_| plan.program.run(stream, table);
                let round_trip = RoundTrip { schema: &plan.returned, output, map: None };
                round_trip.run(plan.request.table_builder(workspace)?, part.clone(), to_columns, arrange)
            };
            match Workspace::leased(&client).map_err(TableError::from).and_then(trip) {
                // A partition cannot be cut, so it may have whatever is free.
                Err(error) if error.is_capacity_error() && is_one_partition => trip(Workspace::brief(&client)),
                returned => returned,
            }
        });
        let returned = returned.await?;
        computing.done();
        gpu.metrics.uploaded_bytes.add(returned.uploaded_bytes);
        gpu.metrics.downloaded_bytes.add(returned.downloaded_bytes);
        Ok(returned.batches)
    }
}
