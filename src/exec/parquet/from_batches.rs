//! Writes batches in the order in which they come. The host encodes all their columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, make_comparator};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortRequirement;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt, future};

use super::file_sizes::{FileSizes, Keys};
use super::growing_file::{Admitted, GrowingFile, Selection};
use super::output::Output;
use super::partitions::{write_grouped, write_mixed};
use crate::exec::runtime::Batches;
use crate::table::partition_point;

/// Returns the number of rows. `file_sizes` is called when the first batch has arrived, and so the sort has seen all rows.
pub async fn write(
    output: &mut Output,
    batches: Batches,
    order: &[PhysicalSortRequirement],
    file_sizes: impl Fn() -> FileSizes,
    context: &Arc<TaskContext>,
) -> Result<usize> {
    let rows = Count::new();
    let counter = rows.clone();
    let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
    let batches = batches.inspect_ok(move |batch| counter.add(batch.num_rows())).boxed();

    let partitions: BTreeSet<_> = output.names.partitions.columns.iter().map(|(_, index)| Some(*index)).collect();
    let first_keys = order.iter().take(partitions.len()).map(|key| key.expr.downcast_ref().map(Column::index));
    if partitions.is_empty() {
        write_ranges(output, batches, order, file_sizes).await?;
    } else if first_keys.collect::<BTreeSet<_>>() == partitions {
        write_grouped(output, batches).await?;
    } else {
        write_mixed(output, batches, context).await?;
    }
    output.finish(rows.value()).await.map(|()| rows.value())
}

/// To one file, or to files with disjoint ranges of the keys.
async fn write_ranges(
    output: &mut Output,
    mut batches: Batches,
    order: &[PhysicalSortRequirement],
    file_sizes: impl Fn() -> FileSizes,
) -> Result<()> {
    let order = if output.names.is_single_file { &[] } else { order };
    let folder = output.names.folder(&[], 0)?;
    // A single file is written even if it has no rows.
    let mut current = output.names.is_single_file.then(|| GrowingFile::open(output, folder.clone()));
    let mut sizes = None;
    let mut last_keys = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let sizes = *sizes.get_or_insert_with(&file_sizes);
        let count = batch.num_rows();
        let keys = order.iter().map(|key| key.expr.evaluate(&batch)?.into_array(count)).collect::<Result<Vec<_>>>()?;
        let rows = Admitted::by(output, batch).await?;
        let mut start = 0;
        while start < count {
            let file = current.get_or_insert_with(|| GrowingFile::open(output, folder.clone()));
            let next_change = |which, from| next_change(&keys, &last_keys, which, start + from).map(|row| row - start);
            let end = start + sizes.cut(file.rows, count - start, next_change)?;
            file.push(output, &rows, Selection::Range(start..end)).await?;
            if let Some(finished) = current.take_if(|_| end < count) {
                finished.complete(output).await?;
            }
            start = end;
        }
        last_keys = keys.iter().map(|key| key.slice(count - 1, 1)).collect();
    }
    // The sort's memory is free for the last groups.
    drop(batches);
    match current {
        Some(last) => last.complete(output).await,
        None => Ok(()),
    }
}

/// The first row from `from` on whose `keys` differ from those of the row before. Without keys, any row is one.
///
/// `last_keys` are those of the row before the batch.
fn next_change(keys: &[ArrayRef], last_keys: &[ArrayRef], which: Keys, from: usize) -> Result<usize> {
    let Some(first) = keys.first() else { return Ok(from) };
    let (before, row) = if from == 0 { (last_keys, 0) } else { (keys, from - 1) };
    let compared = keys.iter().zip(before).take(if which == Keys::First { 1 } else { keys.len() });
    let compared = compared.map(|(key, before)| make_comparator(key, before, Default::default()));
    let compared = compared.collect::<Result<Vec<_>, _>>()?;
    Ok(partition_point(from, first.len(), |other| compared.iter().all(|compare| compare(other, row).is_eq())))
}
