//! Turns keys into leaves, and sorts by those in as many rounds as it takes.

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;

use arrow::compute::SortOptions;

use super::steps::{KeySteps, Word};
use super::{fixed, strings};
use crate::algorithm::{Continuation, GatherColumn, Mark, Permutation, Ranks, gather};
use crate::device::{DeviceBuffer, DeviceResult, Stream};
use crate::table::column::DeviceColumn;
use crate::table::device_table::{DeviceDictionary, DeviceTable};
use crate::table::error::{TableResult, invalid};
use crate::table::key::SortKey;
use crate::table::layout::Conversion;

/// Sorts the rows that still tie by `keys`. `at_end` says whether the ties that remain are needed afterwards.
pub fn refine_by_keys(
    stream: &Stream,
    permutation: &mut Permutation,
    table: &Arc<DeviceTable>,
    keys: &[SortKey],
    at_end: Continuation,
) -> TableResult<()> {
    stream.keep_alive(table);
    let (mut steps, mut reranked, mut seen) = (KeySteps::new(stream, table.rows), Vec::new(), HashSet::new());
    // A second key on the same column has no ties to break.
    for key in keys.iter().filter(|key| seen.insert((key.column, key.merges_zeros))) {
        for (leaf, column) in table.key_leaves(key)? {
            match (&table.layout.leaves[leaf].conversion, table.dictionaries.get(&leaf)) {
                (Conversion::None, _) => steps.push(column, key),
                (_, Some(dictionary)) if dictionary.ranked_by != key.options => {
                    reranked.push(rerank(stream, dictionary, column, table.rows, key.options)?);
                    steps.push_encoded(&reranked[reranked.len() - 1]);
                }
                _ => steps.push_encoded(column),
            }
        }
    }

    while !steps.is_empty()
        && let Some(round) = permutation.select(Mark::Tied)?
    {
        match steps.next_word(round.key_bits())? {
            Word::Fields(fields) if fields.is_empty() => {}
            Word::Fields(fields) => {
                let continuation = if steps.is_empty() { at_end } else { Continuation::NextKey };
                fixed::refine(stream, permutation, round, &fields, continuation)?;
            }
            Word::Strings(key) => strings::refine(stream, permutation, round, key)?,
        }
    }
    Ok(())
}

/// Numbers the distinct values of `key` in order.
pub fn rank_rows(stream: &Stream, table: &Arc<DeviceTable>, key: &SortKey) -> TableResult<Ranks> {
    let mut permutation = Permutation::new(stream, table.rows, table.rows, &[]);
    refine_by_keys(stream, &mut permutation, table, slice::from_ref(key), Continuation::NextKey)?;
    Ok(permutation.into_ranks()?)
}

/// The same for the one column of a dictionary's table.
pub fn rank_values(stream: &Stream, values: &Arc<DeviceTable>, options: SortOptions) -> TableResult<Ranks> {
    let data_type = values.layout.type_of(0).ok_or_else(|| invalid("a dictionary has no values"))?.clone();
    rank_rows(stream, values, &SortKey::new(0, data_type, options))
}

/// The ranks that the rows of a dictionary column have under other options.
fn rerank(
    stream: &Stream,
    dictionary: &DeviceDictionary,
    column: &DeviceColumn,
    rows: usize,
    options: SortOptions,
) -> TableResult<DeviceColumn> {
    let by_id = rank_values(stream, &dictionary.table, options)?.of_rows;
    // SAFETY: each example is an id.
    let by_old_rank = unsafe { look_up(stream, &by_id, &dictionary.examples, dictionary.distinct) }?;
    // SAFETY: the column has one of the old ranks for each row.
    let values = unsafe { look_up(stream, &by_old_rank, &column.values, rows) }?;
    Ok(DeviceColumn {
        data_type: column.data_type.clone(),
        storage: column.storage,
        values,
        validity: None,
        longest: 0,
    })
}

/// `values[indices[i]]` for each `i`. All are u32.
///
/// # Safety
/// `indices` has `count` indices into `values`, and the stream owns both or keeps them alive.
pub unsafe fn look_up(
    stream: &Stream,
    values: &DeviceBuffer,
    indices: &DeviceBuffer,
    count: usize,
) -> DeviceResult<DeviceBuffer> {
    let out = stream.allocate::<u32>(count)?;
    // SAFETY: by the caller's contract, and `out` has `count` values.
    unsafe { gather(stream, &[GatherColumn::fixed(values.ptr(), out.ptr(), size_of::<u32>())], indices.ptr(), count) }?;
    Ok(out)
}
