//! One execution of one output partition: in core if it can be, else out of core, else by the stock nodes.
//!
//! Whichever way gives up hands all rows that it has not emitted to the next. Only an in-core sort
//! that has emitted rows cannot, and ends with an error.

use std::mem;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use super::cost::{CostModel, Verdict};
use super::external::External;
use super::input::Input;
use super::kept::Kept;
use super::keys::Keys;
use super::memory::Account;
use super::metrics::{NodeMetrics, RunMetrics};
use super::replay::{ReplayExec, Taken};
use super::stock::StockSort;
use super::workers::{Stop, blocking, threads_per_sort};
use super::{Batches, Chunks, GpuSortOptions, batches_of, in_core};
use crate::device::{Gpu, Tenant};
use crate::sort::{CHUNK_BYTES, Delivery};

#[derive(Clone)]
pub struct Run {
    pub stock: StockSort,
    partition: usize,
    pub context: Arc<TaskContext>,
    pub options: GpuSortOptions,
    pub threads: usize,
    pub account: Arc<Account>,
    pub metrics: Arc<RunMetrics>,
}

/// A run that has chosen the device. Dropping it stops the work that is still going on there.
pub struct OnDevice {
    run: Run,
    pub tenant: Arc<Tenant>,
    pub keys: Arc<Keys>,
}

impl Deref for OnDevice {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Drop for OnDevice {
    fn drop(&mut self) {
        self.tenant.cancel();
    }
}

/// Empties the account when the stream ends or is dropped, without waiting for its tasks.
struct CloseOnDrop(Arc<Account>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Run {
    pub fn start(
        stock: StockSort,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: &Arc<NodeMetrics>,
    ) -> Result<SendableRecordBatchStream> {
        let (schema, side_by_side) = (stock.top().schema(), stock.top().output_partitioning().partition_count());
        let account = Account::open(&context, partition, side_by_side);
        let metrics = Arc::new(RunMetrics::new(metrics, partition));
        let input = Input::open(&stock, partition, &account, &context, metrics.input_rows.clone())?;
        let options = GpuSortOptions::of(context.session_config().options());
        let (threads, closer) = (threads_per_sort(side_by_side), CloseOnDrop(Arc::clone(&account)));
        let run = Self { stock, partition, context, options, threads, account, metrics: Arc::clone(&metrics) };

        let mut running = Some((run.sort(input).try_flatten_stream().boxed(), closer));
        let recorded = stream::poll_fn(move |cx| {
            let poll = running.as_mut().map_or(None.into(), |(batches, _)| batches.poll_next_unpin(cx));
            // A consumer may keep a finished stream for long.
            running.take_if(|_| matches!(poll, std::task::Poll::Ready(None | Some(Err(_)))));
            metrics.baseline.record_poll(poll)
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, recorded))))
    }

    pub fn delivery(&self) -> Delivery {
        let delivery = Delivery::new(self.context.session_config().batch_size(), self.stock.fetch());
        Delivery { chunk_bytes: self.transfer_bytes(), ..delivery }
    }

    /// The pinned memory that one thread has in flight. A sort that cannot spill leaves the pool to its rows.
    pub fn transfer_bytes(&self) -> usize {
        (self.account.share() / if self.can_spill() { 4 } else { 64 } / self.threads).min(CHUNK_BYTES)
    }

    pub fn can_spill(&self) -> bool {
        self.context.runtime_env().disk_manager.tmp_files_enabled()
    }

    async fn sort(self, mut input: Input) -> Result<Batches> {
        let mut kept = Kept::new(&self);
        let (run, too_large) = match self.choose_device(&mut input, &mut kept).await {
            Ok(chosen) => chosen,
            Err(stop) => return self.sort_on_cpu(stop, input, Taken::Groups(kept.groups), 0),
        };
        let too_large = match too_large {
            Some(stop) => stop,
            None => match in_core::sort(&run, &mut input, &mut kept).await {
                Ok(chunks) => return Ok(run.emit_in_core(chunks, input.rows_read.value(), kept)),
                Err(stop) => stop,
            },
        };
        let mut external = match External::take_over(&run, too_large, &mut kept) {
            Ok(external) => external,
            Err(stop) => return self.sort_on_cpu(stop, input, Taken::Groups(kept.groups), 0),
        };
        match external.read(&run, &mut input).await {
            Ok(()) => Ok(run.emit_merged(external, input)),
            Err(stop) => self.sort_on_cpu(stop, input, Taken::Mixed(external.into_unsorted()), 0),
        }
    }

    /// Reads until the device is the better choice. If the pool ran out on the way, that comes with it.
    async fn choose_device(&self, input: &mut Input, kept: &mut Kept) -> Result<(OnDevice, Option<Stop>), Stop> {
        if Handle::try_current().is_err() {
            return Err(Stop::Unprofitable("the query does not run on a tokio runtime".into()));
        }
        if let Some(Err(unavailable)) = Gpu::opened(self.options.device)
            && self.options.fallback
        {
            return Err(unavailable.into());
        }
        let cost = CostModel::of_plan(&self.options, &self.stock);
        let too_large = loop {
            let group = match cost.verdict(kept.load) {
                Verdict::Device => break None,
                Verdict::NotYet => input.next().await?,
                Verdict::Cpu => None,
            };
            let group = group.ok_or_else(|| Stop::Unprofitable(cost.decline(kept.load)))?;
            if let Err(exhausted) = kept.push(group) {
                // Nothing tells how much is to come, so this pays for starting the GPU if a part does.
                match cost.pays_when_warm(kept.load) {
                    true => break Some(exhausted),
                    false => return Err(Stop::Unprofitable(cost.decline(kept.load))),
                }
            }
        };

        let options = self.options.clone();
        let open = move || Ok(options.open_tenant()?);
        let tenant = if Gpu::opened(self.options.device).is_some() { open() } else { blocking(open).await }?;
        Ok((OnDevice { run: self.clone(), tenant, keys: Arc::new(Keys::of(&self.stock)?) }, too_large))
    }

    /// Has the stock nodes sort what was `taken` and what is unread, all of which follows the rows `emitted`.
    fn sort_on_cpu(&self, stop: Stop, input: Input, taken: Taken, emitted: usize) -> Result<Batches> {
        let reason = match stop {
            Stop::Unprofitable(reason) => reason,
            Stop::Unable(error) if self.options.fallback => error.to_string(),
            Stop::PoolExhausted(_) if self.options.fallback => "DataFusion's memory pool has no room to sort in".into(),
            stop => return Err(stop.into()),
        };
        log::debug!("the sort by [{}] runs on the CPU: {reason}", self.stock.sort.expr());
        self.metrics.record_cpu_reason(reason);
        // All of it goes at once, or one partition's backlog could starve another's sort.
        self.account.close();

        let replay = ReplayExec::new(self.stock.input(), input, taken, &self.metrics.cpu_rows);
        let mut plan = self.stock.plan_over(Arc::new(replay))?;
        if let Some(limit) = self.stock.fetch().filter(|_| emitted > 0) {
            let has_no_fetch = || DataFusionError::Internal(format!("{} takes no limit", plan.name()));
            plan = plan.with_fetch(Some(limit - emitted)).ok_or_else(has_no_fetch)?;
        }
        Ok(plan.execute(self.partition, Arc::clone(&self.context))?.boxed())
    }
}

impl OnDevice {
    fn emit_in_core(self, chunks: Chunks, rows_read: usize, kept: Kept) -> Batches {
        self.metrics.gpu_rows.add(rows_read);
        let mut since = Instant::now();
        let timed = chunks.inspect(move |_| {
            let _held_until_the_end = (&self, &kept);
            self.metrics.download_time.add_elapsed(mem::replace(&mut since, Instant::now()));
        });
        timed.map_ok(batches_of).err_into::<DataFusionError>().try_flatten().boxed()
    }

    fn emit_merged(self, external: External, input: Input) -> Batches {
        let step = async |state: Option<(Self, External, Input, usize, Instant)>| -> Result<_> {
            let Some((run, mut external, input, emitted, since)) = state else { return Ok(None) };
            let merged = external.next_merged().await;
            run.metrics.download_time.add_elapsed(since);
            Ok(match merged {
                Ok(None) => None,
                Ok(Some(batches)) => {
                    let rows: usize = batches.iter().map(|batch| batch.num_rows()).sum();
                    let ruled_out = run.stock.fetch().map_or(0, |limit| input.rows_read.value().saturating_sub(limit));
                    run.metrics.gpu_rows.add(rows + if emitted == 0 { ruled_out } else { 0 });
                    Some((batches_of(batches), Some((run, external, input, emitted + rows, Instant::now()))))
                }
                Err(stop) => {
                    Some((run.sort_on_cpu(stop, input, Taken::Mixed(external.into_unsorted()), emitted)?, None))
                }
            })
        };
        stream::try_unfold(Some((self, external, input, 0, Instant::now())), step).try_flatten().boxed()
    }
}
