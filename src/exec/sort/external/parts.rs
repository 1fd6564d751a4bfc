//! The external sort as the driver sees it. Under a limit, there is one for each stretch of input up to a pause.

use std::mem;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use super::sorter::ExternalSort;
use crate::exec::download::Output;
use crate::exec::driver::{Parts, Remainder};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::runtime::batches_of;
use crate::exec::sort::stock::StockSort;
use crate::exec::source::{Backlog, HostInput, TableRequest};

pub struct SortInParts {
    stock: Arc<StockSort>,
    request: Arc<TableRequest>,
    output: Output,
    /// `None` while the input has the rows, between one stretch and the next.
    sort: Option<ExternalSort>,
    has_read_all: bool,
    /// What `sort` has returned so far, if the input has paused.
    survivors: Vec<RecordBatch>,
    returned_rows: usize,
}

impl SortInParts {
    pub fn take_over(
        gpu: &GpuExecution,
        stock: Arc<StockSort>,
        request: &Arc<TableRequest>,
        output: Output,
        input: &mut HostInput,
        cause: Option<ExecError>,
    ) -> ExecResult<Self> {
        let sort = Some(ExternalSort::take_over(gpu, &stock, request, cause, input)?);
        let request = Arc::clone(request);
        Ok(Self { stock, request, output, sort, has_read_all: false, survivors: Vec::new(), returned_rows: 0 })
    }

    /// Reads until the input ends or pauses. After a pause, the input gets the survivors.
    async fn read_stretch(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<()> {
        let sort = match &mut self.sort {
            Some(sort) => sort,
            None => {
                let refusal = input.buffered.try_charge().err();
                self.sort.insert(ExternalSort::take_over(gpu, &self.stock, &self.request, refusal, input)?)
            }
        };
        sort.read(gpu, input).await?;
        if !input.is_paused() {
            self.has_read_all = true;
            return sort.start_output(gpu, self.output.clone()).await;
        }
        sort.start_output(gpu, Output::plain(Arc::clone(&self.request.input))).await?;
        while let Some(batches) = sort.next(gpu).await? {
            self.survivors.extend(batches);
        }
        self.sort = None;
        Ok(input.resume(gpu, mem::take(&mut self.survivors))?)
    }
}

#[async_trait]
impl Parts for SortInParts {
    async fn next(&mut self, gpu: &GpuExecution, input: &mut HostInput) -> ExecResult<Option<Vec<RecordBatch>>> {
        while !self.has_read_all {
            self.read_stretch(gpu, input).await?;
        }
        let Some(sort) = &mut self.sort else { return Ok(None) };
        let Some(batches) = sort.next(gpu).await? else { return Ok(None) };
        // The CPU may yet take over the rest, so only the rows that a limit has ruled out count ahead.
        if let Some(limit) = self.stock.fetch.filter(|_| self.returned_rows == 0) {
            gpu.metrics.gpu_rows.add(input.rows_read().saturating_sub(limit));
        }
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        gpu.metrics.gpu_rows.add(rows);
        self.returned_rows += rows;
        Ok(Some(batches))
    }

    fn give_up(self: Box<Self>, _gpu: &GpuExecution, cause: ExecError) -> Result<Remainder> {
        let mut backlog = Backlog::default();
        backlog.push(None, batches_of(self.survivors));
        for unsorted in self.sort.into_iter().flat_map(ExternalSort::into_unsorted) {
            backlog.push(None, unsorted);
        }
        let stock = match self.stock.fetch {
            Some(limit) if self.returned_rows > 0 => self.stock.nodes_with_fetch(Some(limit - self.returned_rows))?,
            _ => self.stock.nodes.clone(),
        };
        Ok(Remainder { cause, backlog, stock })
    }
}
