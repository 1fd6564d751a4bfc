//! Decodes a scan that is larger than the device a few row groups at a time, and returns its rows as batches.
//!
//! Each part is one job under a lease, so it takes turns with those of the operator. No row of a part is returned
//! before all have come down, so DataFusion's reader can stand in for any part.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSource;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::jobs::{Done, Job, jobs_for, left_to_stock};
use super::load::{Counters, Decoded, host_budget};
use super::scan::{Scan, columns_in};
use super::survey::{Route, RowGroup, Survey, SurveyedColumn, by_file, check_unchanged};
use crate::device::{Stream, Workspace};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::exec::runtime::{Batches, batches_of, holding};
use crate::exec::stock::ReplayExec;
use crate::table::decode::{Decoding, StagedChunk, decode_wave};
use crate::table::{Gather, RowOrder, TableError, TableResult};

type Plan = Arc<dyn ExecutionPlan>;

/// A lease also holds a part's upload, its decompressed pages and its download.
const PARTS_IN_LEASE: usize = 4;

struct Parts {
    gpu: GpuExecution,
    scan: Arc<Scan>,
    /// The scan's own, without any file.
    stock: FileScanConfig,
    columns: Vec<SurveyedColumn>,
    table_schema: SchemaRef,
    output_schema: SchemaRef,
    row_bytes: usize,
    counters: Counters,
    baseline: BaselineMetrics,
}

/// A plan that stands for the scan's `node`. `None` unless the device decodes all columns of that.
pub fn scan_in_parts(gpu: GpuExecution, scan: Arc<Scan>, node: &Plan, survey: Survey) -> Option<Plan> {
    let named = columns_in(scan.view.outputs.iter().chain(&scan.view.conditions));
    if !named.iter().all(|&named| survey.columns_by(Route::Pages).any(|column| column.index == named)) {
        return None;
    }
    let partitions = scan.config.file_groups.len();
    let part_bytes = (gpu.client.lease_bytes() / PARTS_IN_LEASE).min(2 * host_budget(&gpu) / partitions);
    let mut stock = FileScanConfig::clone(&scan.config);
    stock.file_source = Arc::clone(&scan.source) as _;
    stock.file_groups.clear();
    stock.output_partitioning = None;
    let size = survey.size();
    let parts = Arc::new(Parts {
        stock,
        table_schema: survey.schema(&scan),
        columns: survey.columns,
        output_schema: node.schema(),
        row_bytes: size.bytes.div_ceil(size.rows),
        counters: Counters::of(&gpu),
        baseline: BaselineMetrics::new(&scan.metrics, 0),
        gpu,
        scan,
    });
    parts.scan.publish_metrics();

    let streams = (0..partitions).map(|partition| {
        let own = survey.groups.iter().filter(|group| group.partition == partition).cloned();
        let of_partition = Arc::clone(&parts);
        let batches =
            stream::iter(cut(own, part_bytes / parts.row_bytes)).then(move |part| Arc::clone(&of_partition).read(part));
        (partition, Box::pin(RecordBatchStreamAdapter::new(node.schema(), batches.try_flatten())) as _)
    });
    Some(ReplayExec::plan(Arc::clone(node.properties()), streams))
}

/// Each part has at most so many rows, or is one row group.
fn cut(groups: impl Iterator<Item = RowGroup>, most_rows: usize) -> Vec<Vec<RowGroup>> {
    let mut parts: Vec<Vec<RowGroup>> = Vec::new();
    let mut rows = 0;
    for group in groups {
        rows += group.rows;
        match parts.last_mut() {
            Some(part) if rows <= most_rows => part.push(group),
            _ => {
                rows = group.rows;
                parts.push(vec![group]);
            }
        }
    }
    parts
}

impl Parts {
    async fn read(self: Arc<Self>, part: Vec<RowGroup>) -> Result<Batches> {
        let decoded = Arc::clone(&self).decode(&part).await;
        check_unchanged(&part).await?;
        match decoded {
            Ok((batches, charge)) => {
                let finish = move |batch: Result<RecordBatch>| {
                    let batch = self.scan.view.apply(batch?, &self.output_schema)?;
                    self.baseline.record_output(batch.num_rows());
                    Ok(batch)
                };
                Ok(holding(batches_of(batches).map(finish).boxed(), charge))
            }
            Err(cause) if cause.allows_retry() || self.gpu.options.fallback => self.read_by_stock(&part),
            Err(fault) => Err(fault.into_query_error(self.gpu.node_name)),
        }
    }

    /// The batches have the columns of the scan's table.
    async fn decode(self: Arc<Self>, part: &[RowGroup]) -> ExecResult<(Vec<RecordBatch>, Charge)> {
        let rows: usize = part.iter().map(|group| group.rows).sum();
        if rows * self.row_bytes > self.gpu.client.lease_bytes() / PARTS_IN_LEASE {
            return Err(ExecError::Declined("a row group is too large for the device".into()));
        }
        GpuExecution::check_available(&self.gpu)?;
        let mut jobs = Vec::from(jobs_for(part, &self.columns, usize::MAX).map_err(left_to_stock)?);
        let mut charge = self.gpu.account.charge();
        let fetched_bytes: usize = jobs.iter().map(Job::host_bytes).sum();
        charge.try_resize(rows * self.row_bytes + 2 * fetched_bytes).map_err(ExecError::PoolExhausted)?;
        future::join_all(jobs.iter_mut().map(Job::fetch_ahead)).await;

        let described: Vec<_> = self.columns.iter().map(|column| column.for_decoding(part)).collect();
        let threads = self.gpu.threads.clone();
        let batches = threads.run(move || {
            let stream = Stream::new(&Workspace::leased(&self.gpu.client)?)?;
            let table = Decoding::new(&stream, rows, &described)?;
            self.round_trip(stream, table, jobs)
        });
        Ok((batches.await?, charge))
    }

    fn round_trip(&self, stream: Stream, table: Arc<Decoding>, jobs: Vec<Job>) -> TableResult<Vec<RecordBatch>> {
        let mut staged = Vec::new();
        let mut decoded = Decoded::default();
        for job in jobs {
            match job.run_on(&stream)? {
                Some(Done::Uploaded(chunks, turned_down)) if turned_down.is_empty() => {
                    decoded.gpu_pages += chunks.iter().map(StagedChunk::page_count).sum::<usize>();
                    staged.extend(chunks);
                }
                Some(Done::Constant(chunk)) => staged.push(chunk),
                _ => return Err(TableError::LeftToCpu("the host has to decode a chunk".into())),
            }
        }
        self.gpu.metrics.uploaded_bytes.add(staged.iter().map(|chunk| chunk.uploaded_bytes).sum());
        // A stream keeps the wave's memory for as long as it lives.
        decode_wave(&Stream::new(stream.workspace())?, &table, staged)?;

        let order = RowOrder::unsorted(&stream, &table.finish(&stream)?)?;
        let gather = Gather::new(stream, Arc::new(order), Arc::clone(&self.table_schema), self.gpu.output_options())?;
        let mut batches = Vec::new();
        for index in 0..gather.chunk_count() {
            let chunk = gather.chunk(index)?;
            self.gpu.metrics.downloaded_bytes.add(chunk.downloaded_bytes);
            batches.extend(chunk.batches);
        }
        self.counters.add(decoded);
        Ok(batches)
    }

    fn read_by_stock(&self, part: &[RowGroup]) -> Result<Batches> {
        let only = |groups: &[RowGroup]| {
            let file = &groups[0].file;
            let mut plan = ParquetAccessPlan::new_none(file.metadata.metadata().num_row_groups());
            groups.iter().for_each(|group| plan.scan(group.index));
            PartitionedFile { range: None, ..file.listed.clone() }.with_extension(plan)
        };
        let mut config = self.stock.clone();
        config.file_groups = vec![FileGroup::new(by_file(part).map(only).collect())];
        self.counters.add(Decoded { gpu_pages: 0, cpu_chunks: part.len() * self.columns.len() });
        Ok(config.open(0, Arc::clone(&self.gpu.context))?.boxed())
    }
}
