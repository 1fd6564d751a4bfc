//! All files of one attempt at a write, and the work in flight for them.

use std::panic::resume_unwind;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::format::{MetricCategory, MetricType};
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::object_store::ObjectStore;
use datafusion::object_store::buffered::BufWriter;
use datafusion::object_store::path::Path;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics, Time};
use futures::channel::{mpsc, oneshot};
use tokio::task::JoinError;

use super::backpressure::{InFlight, Ticket, WriterMemory};
use super::file::{FileWriter, Message};
use super::format::Format;
use super::host_column::{HostColumn, Piece};
use super::names::Names;
use super::row_group::{EncodedColumn, RowGroup};
use crate::exec::publish::{Staging, WritingStore};
use crate::table::{InputSize, max_threads};

/// Rows that wait for their encoders. The slowest column sets a group's pace, so several groups must be in work.
const MAX_QUEUED_BYTES: usize = 1536 << 20;
/// This many batches may wait even if the pool is full, as they may in the stock sink.
const MIN_QUEUED_BATCHES: usize = 4;

/// Any number of groups may be in work while together they are smaller than this...
const SMALL_GROUPS_BYTES: usize = 32 << 20;
/// ...where each counts as at least this, for its encoders and its file.
const MIN_GROUP_WEIGHT: usize = 1 << 20;

/// Enough to hide the latency of an object store.
const MAX_FILES_BEING_FINISHED: usize = 64;

#[derive(Clone)]
pub struct WriteMetrics {
    pub rows_written: Count,
    pub bytes_written: Count,
    pub gpu_pages: Count,
    pub gpu_compressed_pages: Count,
    pub gpu_chunks: Count,
    pub elapsed_compute: Time,
    pub store_time: Time,
    pub spills: SpillMetrics,
}

impl WriteMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let builder = |category| MetricBuilder::new(set).with_category(category);
        Self {
            rows_written: builder(MetricCategory::Rows).counter("rows_written", partition),
            bytes_written: builder(MetricCategory::Bytes).counter("bytes_written", partition),
            gpu_pages: builder(MetricCategory::Rows).with_type(MetricType::Summary).counter("gpu_pages", partition),
            gpu_compressed_pages: builder(MetricCategory::Rows).counter("gpu_compressed_pages", partition),
            gpu_chunks: builder(MetricCategory::Rows).counter("gpu_chunks", partition),
            elapsed_compute: MetricBuilder::new(set).elapsed_compute(partition),
            store_time: MetricBuilder::new(set).subset_time("store_time", partition),
            spills: SpillMetrics::new(set, partition),
        }
    }
}

/// Its files go to a [`Staging`]. Dropping it stops their work.
pub struct Output {
    pub format: Arc<Format>,
    pub names: Names,
    pub memory: Arc<WriterMemory>,
    pub metrics: WriteMetrics,
    store: Arc<dyn ObjectStore>,
    buffer_bytes: usize,
    writers: JoinSet<Result<()>>,
    /// Those of `writers` that still take row groups.
    open_files: usize,
    /// The encoders stop when it is dropped.
    is_wanted: Arc<()>,
    bytes_written: Count,
    queued_batches: InFlight,
    queued_memory: MemoryReservation,
    closed_groups: InFlight,
}

/// A file that takes row groups until it is [completed](Output::complete_file).
pub struct OpenFile(mpsc::UnboundedSender<Message>);

/// A row group that takes rows for its host columns.
pub struct OpenGroup {
    host_columns: Vec<mpsc::UnboundedSender<Arc<Piece>>>,
    is_written: oneshot::Receiver<()>,
}

impl OpenGroup {
    pub fn push(&self, piece: Piece) {
        let piece = Arc::new(piece);
        self.host_columns.iter().for_each(|column| drop(column.unbounded_send(Arc::clone(&piece))));
    }
}

impl Output {
    pub fn new(
        staging: &Staging,
        names: Names,
        format: Arc<Format>,
        memory: Arc<WriterMemory>,
        metrics: WriteMetrics,
        context: &TaskContext,
    ) -> Self {
        Self {
            names,
            store: Arc::new(WritingStore(staging.files())),
            buffer_bytes: context.session_config().options().execution.objectstore_writer_buffer_size,
            writers: JoinSet::new(),
            open_files: 0,
            is_wanted: Arc::default(),
            bytes_written: Count::new(),
            queued_batches: InFlight::default(),
            queued_memory: memory.reservation(),
            closed_groups: InFlight::default(),
            format,
            memory,
            metrics,
        }
    }

    pub fn open_file(&mut self, folder: Path) -> OpenFile {
        let (path, (sender, messages)) = (self.names.next_file(folder), mpsc::unbounded());
        self.open_files += 1;
        let writer = FileWriter {
            format: Arc::clone(&self.format),
            object: BufWriter::with_capacity(Arc::clone(&self.store), path, self.buffer_bytes),
            bytes_written: self.bytes_written.clone(),
            store_time: self.metrics.store_time.clone(),
        };
        self.writers.spawn(writer.write(messages));
        OpenFile(sender)
    }

    /// Waits while too many files are still being finished.
    pub async fn complete_file(&mut self, file: OpenFile) -> Result<()> {
        // After a failure of the file's task nobody listens. That task reports it.
        let _ = file.0.unbounded_send(Message::Complete);
        self.open_files -= 1;
        while self.writers.len() > self.open_files + MAX_FILES_BEING_FINISHED {
            self.writers.join_next().await.map_or(Ok(()), outcome_of)?;
        }
        Ok(())
    }

    /// `elsewhere` has, by field, the task of each column that the host does not encode. It may be empty.
    pub fn open_group(&self, file: &OpenFile, elsewhere: Vec<Option<SpawnedTask<Result<EncodedColumn>>>>) -> OpenGroup {
        let (mut elsewhere, mut host_columns) = (elsewhere.into_iter(), Vec::new());
        let columns = (0..self.format.columns.len()).map(|field| {
            elsewhere.next().flatten().unwrap_or_else(|| {
                let (sender, task) = HostColumn {
                    format: Arc::clone(&self.format),
                    field,
                    memory: Arc::clone(&self.memory),
                    elapsed_compute: self.metrics.elapsed_compute.clone(),
                    is_wanted: Arc::downgrade(&self.is_wanted),
                }
                .spawn();
                host_columns.push(sender);
                task
            })
        });
        let (ticket, is_written) = oneshot::channel();
        let _ = file.0.unbounded_send(Message::Group(RowGroup { columns: columns.collect(), ticket }));
        OpenGroup { host_columns, is_written }
    }

    /// Waits until another group may be opened. The last one had about `bytes` before it was encoded.
    pub async fn close_group(&mut self, group: OpenGroup, bytes: usize) -> Result<()> {
        drop(group.host_columns);
        self.closed_groups.push(group.is_written, bytes.max(MIN_GROUP_WEIGHT));
        let (memory, most) = (&self.memory, max_threads() / 2 + 1);
        self.closed_groups
            .wait_until(|groups, closed| (groups < most || closed < SMALL_GROUPS_BYTES) && memory.has_room_for(bytes))
            .await;
        self.check_writers()
    }

    /// Waits until `batch` may be queued, and returns its bytes and the ticket for its pieces.
    pub async fn admit(&mut self, batch: &RecordBatch) -> Result<(usize, Arc<Ticket>)> {
        let (bytes, (ticket, is_encoded)) = (InputSize::bytes_of(batch.columns()), oneshot::channel());
        let (memory, reservation) = (&self.memory, &self.queued_memory);
        let has_room = |batches, queued: usize| {
            let is_charged = queued < MAX_QUEUED_BYTES
                && memory.has_room_for(bytes)
                && reservation.try_resize(queued + bytes).is_ok();
            is_charged || (batches < MIN_QUEUED_BATCHES && queued < MAX_QUEUED_BYTES)
        };
        self.queued_batches.wait_until(has_room).await;
        self.queued_batches.push(is_encoded, bytes);
        self.queued_memory.shrink(self.queued_memory.size().saturating_sub(self.queued_batches.bytes()));
        self.check_writers().map(|()| (bytes, Arc::new(ticket)))
    }

    fn check_writers(&mut self) -> Result<()> {
        std::iter::from_fn(|| self.writers.try_join_next()).try_for_each(outcome_of)
    }

    /// Waits for the files, all of which have been completed.
    pub async fn finish(&mut self, rows: usize) -> Result<()> {
        while let Some(writer) = self.writers.join_next().await {
            outcome_of(writer)?;
        }
        self.metrics.rows_written.add(rows);
        self.metrics.bytes_written.add(self.bytes_written.value());
        Ok(())
    }
}

fn outcome_of(task: Result<Result<()>, JoinError>) -> Result<()> {
    task.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(error) => Err(DataFusionError::ExecutionJoin(Box::new(error))),
    })
}
