//! Sorts rows that are all on the host into batches that are all on the host, in one call.
//!
//! It waits for nothing but the GPU, and leaves nothing there.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{CHUNK_BYTES, Columns, Delivery, DeviceSort, GROUP_BYTES, Part, Position, SortKey, SortResult};
use crate::device::{Stager, Workspace};
use crate::sort::max_threads;

/// Uploads and downloads are cut into so many, for threads to share...
const TRANSFERS: usize = 8;
/// ...but none smaller than this, or the driver's calls take longer than the copies.
const MIN_TRANSFER_BYTES: usize = 512 << 10;

/// `work` on each item, on threads that all sorts share. It must wait for nothing but the GPU.
pub fn in_parallel<T: Send, U: Send, E: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U, E> + Sync + Send,
) -> Result<Vec<U>, E> {
    static THREADS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        ThreadPoolBuilder::new()
            .num_threads(max_threads())
            .thread_name(|index| format!("gpu-sort-{index}"))
            .build()
            .ok()
    });
    match (items.len() > 1).then(|| THREADS.as_ref()).flatten() {
        Some(threads) => threads.install(|| items.into_par_iter().with_max_len(1).map(work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

/// The result, and what it cost.
pub struct WholeSort {
    pub batches: Vec<RecordBatch>,
    pub uploaded_bytes: usize,
    pub downloaded_bytes: usize,
}

impl WholeSort {
    /// `part` is not empty. Its columns are those of `schema`, and perhaps further keys.
    pub fn run(
        workspace: &Arc<Workspace>,
        schema: &SchemaRef,
        keys: &[SortKey],
        part: &Part,
        delivery: Delivery,
    ) -> SortResult<Self> {
        let bytes = part.footprint().div_ceil(2);
        let transfer_bytes = (bytes / TRANSFERS).max(MIN_TRANSFER_BYTES).min(bytes);
        let groups = part.joined().into_pieces(bytes.div_ceil(transfer_bytes.min(GROUP_BYTES))).enumerate().collect();
        let sort = DeviceSort::new(Arc::clone(workspace), Arc::clone(schema), keys)?;
        let idle = Mutex::new(Vec::new());
        let uploaded = in_parallel(groups, |(row, rows)| -> SortResult<usize> {
            let stager = idle.lock().pop();
            let mut stager = stager.map_or_else(|| Stager::new(workspace, transfer_bytes), Ok)?;
            let batches: Vec<Columns> = rows.into_batches().map(|batch| batch.into_parts().1).collect();
            let sent = sort.upload(&mut stager, Position { source: 0, row }, &batches)?;
            idle.lock().push(stager);
            Ok(sent)
        })?;
        idle.into_inner().into_iter().try_for_each(|stager| stager.flush())?;

        let mut bounds = vec![0];
        part.runs.iter().for_each(|run| bounds.push(bounds[bounds.len() - 1] + run.len() as u32));
        bounds.dedup();
        let chunk_bytes = transfer_bytes.min(CHUNK_BYTES);
        let sorted = sort.sort(Delivery { chunk_bytes, ..delivery }, &bounds)?;
        let chunks = in_parallel((0..sorted.chunk_count()).collect(), |index| sorted.chunk(index))?;
        Ok(Self {
            uploaded_bytes: uploaded.into_iter().sum(),
            downloaded_bytes: chunks.iter().map(|chunk| chunk.downloaded_bytes).sum(),
            batches: chunks.into_iter().flat_map(|chunk| chunk.batches).collect(),
        })
    }
}
