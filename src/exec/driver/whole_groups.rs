//! Runs an operator over an input that is in the order of its groups, in parts that each hold whole groups.
//!
//! A part goes up, and its results come down, in one blocking call. So the CPU can take over before any part.

use std::cell::Cell;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, make_comparator};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;

use super::operator::{Operator, Parts, Remainder};
use crate::device::Workspace;
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::exec::source::{Backlog, ChargedRows, HostInput, TableRequest};
use crate::table::{RoundTrip, RowQueue, SortKey, TableError, TableResult, partition_point};

/// Larger parts take no less time for each row.
const PART_FOOTPRINT: usize = 128 << 20;
/// The stock nodes may hold next to nothing of a group, so no more than this is held for the device.
const MAX_GROUP_FOOTPRINT: usize = 4 << 30;

/// An operator whose rows depend only on those of their own group.
pub struct GroupWise {
    pub operator: Arc<dyn Operator>,
    pub request: Arc<TableRequest>,
    pub keys: Vec<SortKey>,
    /// The columns that come down.
    pub returned: SchemaRef,
    /// What the results count for in the memory pool, for each row of the input.
    pub result_bytes: usize,
    /// What the reason for the CPU calls a group.
    pub group_name: &'static str,
}

pub struct WholeGroups {
    plan: Arc<GroupWise>,
    /// Read, and not returned yet. The first row starts a group.
    queue: ChargedRows,
    /// The rows of the last part. They stay charged until the consumer has taken it.
    returned: usize,
    results: Charge,
    /// What a part aims at. It halves whenever a part does not fit.
    footprint: usize,
    has_ended: bool,
}

#[async_trait]
impl Parts for WholeGroups {
    async fn next(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<Option<Vec<RecordBatch>>> {
        self.queue.release(mem::take(&mut self.returned));
        loop {
            let Some(rows) = self.read_part(gpu, input).await? else { return Ok(None) };
            let part = self.queue.rows.clone().take(rows);
            let footprint = part.footprint();
            let is_one_group = self.rows_of_first_group()? == rows;
            match self.compute(gpu, part, is_one_group).await {
                Err(cause) if cause.is_out_of_room() && !is_one_group => self.footprint = footprint / 2,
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
        let cause = cause.declined_if_out_of_room(&format!("{} is too large", self.plan.group_name));
        Ok(Remainder { cause, backlog, stock: self.plan.operator.stock().clone() })
    }
}

impl WholeGroups {
    /// Takes the rows that `input` has kept.
    pub fn new(gpu: &GpuExecution, plan: GroupWise, input: &mut HostInput) -> Self {
        let mut queue = ChargedRows::default();
        input.buffered.take_groups().into_iter().for_each(|group| queue.push(group));
        let footprint = PART_FOOTPRINT.min(gpu.client.lease_bytes() / 2).min(gpu.account.share() / 8);
        Self { plan: Arc::new(plan), queue, returned: 0, results: gpu.account.charge(), footprint, has_ended: false }
    }

    /// One of the rows that have not been returned.
    pub fn row(&self, row: usize) -> RecordBatch {
        let (batch, row) = self.queue.rows.locate(row);
        batch.slice(row, 1)
    }

    /// For a group that is too large for a part: takes its next rows, until there are none. `member` is one of them.
    pub async fn take_group(&mut self, member: &RecordBatch, input: &mut HostInput) -> ExecResult<Option<RowQueue>> {
        self.queue.release(mem::take(&mut self.returned));
        while self.queue.rows.is_empty() && !self.has_ended {
            self.read(input).await?;
        }
        self.returned = self.search(0..self.queue.rows.len(), member, false)?;
        Ok((self.returned > 0).then(|| self.queue.rows.take(self.returned)))
    }

    async fn read(&mut self, input: &mut HostInput) -> ExecResult<()> {
        match input.next().await? {
            Some(group) => self.queue.push(group),
            None => self.has_ended = true,
        }
        Ok(())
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
                if let Some(rows) = self.whole_groups()? {
                    return Ok(Some(rows));
                }
                charged.map_err(ExecError::PoolExhausted)?;
                let most = MAX_GROUP_FOOTPRINT.min(gpu.client.device_limit().bytes);
                if rows.footprint() > most {
                    return Err(TableError::TooMuchAtOnce(format!("{most} bytes")).into());
                }
            }
            self.read(input).await?;
        }
    }

    /// The rows of as many groups as a part should have, and of at least one. `None` if the first may go on.
    fn whole_groups(&self) -> ExecResult<Option<usize>> {
        let all = self.queue.rows.len();
        let wanted = self.queue.rows.count_within(self.footprint);
        if wanted == all && self.has_ended {
            return Ok(Some(all));
        }
        let beyond = wanted.min(all - 1);
        Ok(match self.search(0..beyond, &self.row(beyond), true)? {
            0 => Some(self.rows_of_first_group()?).filter(|&end| end < all || self.has_ended),
            start => Some(start),
        })
    }

    pub fn rows_of_first_group(&self) -> TableResult<usize> {
        self.search(1..self.queue.rows.len(), &self.row(0), false)
    }

    /// The first of `rows` that is in the group of `row` if `is_within`, or else the first that is not.
    fn search(&self, rows: Range<usize>, row: &RecordBatch, is_within: bool) -> TableResult<usize> {
        let failure = Cell::new(Ok(()));
        let ours = self.plan.request.evaluate(row)?;
        let has_our_keys = |other: usize| -> TableResult<bool> {
            let theirs = self.plan.request.evaluate(&self.row(other))?;
            for key in &self.plan.keys {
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
        is_one_group: bool,
    ) -> ExecResult<Vec<RecordBatch>> {
        let result_bytes = part.len() * self.plan.result_bytes;
        self.results.try_resize(result_bytes).map_err(ExecError::PoolExhausted)?;
        let client = Arc::clone(&gpu.client);
        let plan = Arc::clone(&self.plan);
        let output = gpu.output_options();
        let computing = gpu.metrics.sort_time.timer();
        let returned = gpu.threads.run(move || {
            let trip = |workspace| {
                let of_threads = Arc::clone(&plan);
                let to_columns = move |batch: &_| of_threads.request.evaluate(batch);
                let arrange = |stream: &_, table: &_| plan.operator.run(stream, table, &plan.request);
                let round_trip = RoundTrip { schema: &plan.returned, output, map: None };
                round_trip.run(plan.request.table_builder(workspace)?, part.clone(), to_columns, arrange)
            };
            match Workspace::leased(&client).map_err(TableError::from).and_then(trip) {
                // A group cannot be cut, so it may have whatever is free.
                Err(error) if error.is_capacity_error() && is_one_group => trip(Workspace::brief(&client)),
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
