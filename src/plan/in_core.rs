//! The sort of an input that fits the device and the memory pool: one trip up and down.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};

use super::Chunks;
use super::input::{Group, Input};
use super::kept::Kept;
use super::output::download;
use super::run::OnDevice;
use super::upload::Upload;
use super::workers::Stop;
use crate::algorithm::MAX_ROWS;
use crate::sort::SortError;

/// Under a limit, the input is cut down to it whenever it has grown to this many times the limit,
/// so that rows which are uploaded again are a small share...
pub const LIMIT_MULTIPLE: usize = 4;
/// ...and to this many batches, which hide the fixed cost of a sort...
const MIN_BATCHES_TO_REDUCE: usize = 128;
/// ...or sooner, if the rows are wide and hold this much memory.
const MAX_MEMORY_TO_REDUCE: usize = 256 << 20;

/// Returns once the first chunk has arrived. Until then, `kept` and `input` have every row.
pub async fn sort(run: &OnDevice, input: &mut Input, kept: &mut Kept) -> Result<Chunks, Stop> {
    let mut upload = Upload::new(run)?;
    let sorted = sort_through(&mut upload, run, input, kept).await;
    if sorted.is_err() {
        upload.abandon().await;
    }
    sorted
}

async fn sort_through(upload: &mut Upload, run: &OnDevice, input: &mut Input, kept: &mut Kept) -> Result<Chunks, Stop> {
    kept.groups.iter().try_for_each(|group| upload.push(Arc::clone(group)))?;
    while let Some(group) = input.next().await? {
        upload.push(kept.push(group)?)?;
        if kept.load.rows > MAX_ROWS {
            return Err(SortError::TooMuchAtOnce(format!("{MAX_ROWS} rows")).into());
        }
        if should_reduce(run, kept) {
            let survivors = first_rows(run, upload).await?;
            input.tighten_cutoff(&survivors)?;
            *upload = Upload::new(run)?;
            kept.take_groups();
            upload.push(kept.push(Group::of_survivors(survivors, &run.account))?)?;
        }
    }
    if kept.load.rows == 0 {
        return Ok(stream::empty().boxed());
    }
    // The stock sort spills what takes over half of the pool, and its consumers may count on that.
    if upload.keeps_input() && run.can_spill() && run.stock.fetch().is_none() {
        run.account
            .charge()
            .try_resize(kept.memory.saturating_sub(kept.working.bytes()))
            .map_err(Stop::PoolExhausted)?;
    }

    let sorted = upload.sort(run.delivery()).await?;
    let mut chunks = download(run, sorted, run.stock.projectors()?);
    let _timer = run.metrics.download_time.timer();
    let first = chunks.try_next().await?;
    let chunks = stream::iter(first.map(Ok)).chain(chunks);
    if upload.keeps_input() {
        return Ok(chunks.boxed());
    }
    // From here on a fault is an error, so the input has done its job. Freeing it takes a while.
    let groups = kept.take_groups();
    groups.iter().for_each(|group| group.holds.release());
    let freeing = SpawnedTask::spawn_blocking(move || drop(groups));
    Ok(chunks.inspect(move |_| _ = &freeing).boxed())
}

fn should_reduce(run: &OnDevice, kept: &Kept) -> bool {
    let rows = kept.load.rows;
    let is_large = rows / MIN_BATCHES_TO_REDUCE >= run.delivery().batch_rows || kept.memory >= MAX_MEMORY_TO_REDUCE;
    run.stock.fetch().is_some_and(|limit| rows / LIMIT_MULTIPLE >= limit) && is_large
}

/// The rows of the upload that the limit admits, as they came in.
async fn first_rows(run: &OnDevice, upload: &mut Upload) -> Result<Vec<RecordBatch>, Stop> {
    let sorted = upload.sort(run.delivery()).await?;
    let _timer = run.metrics.download_time.timer();
    download(run, sorted, Vec::new()).try_concat().await
}
