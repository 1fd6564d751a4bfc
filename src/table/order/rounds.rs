//! Turns keys into leaves, and sorts by those in as many rounds as it takes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::error::ArrowError;

use super::steps::{KeySteps, Word};
use super::{fixed, strings};
use crate::algorithm::{Continuation, GatherColumn, Mark, Permutation, Ranks, gather};
use crate::device::{DeviceBuffer, DeviceResult, Stream};
use crate::table::column::DeviceColumn;
use crate::table::device_table::{DeviceDictionary, DeviceTable};
use crate::table::error::TableResult;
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
    for key in keys.iter().filter(|key| seen.insert(key.column)) {
        let missing = || ArrowError::InvalidArgumentError(format!("column {} was not uploaded as a key", key.column));
        for leaf in table.layout.leaves_of_key(key).ok_or_else(missing)? {
            let column = table.leaves.get(&leaf).ok_or_else(missing)?;
            match (&table.layout.leaves[leaf].conversion, table.dictionaries.get(&leaf)) {
                (Conversion::None, _) => steps.push(column, key.options),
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

/// Numbers the distinct values of a dictionary's table in order.
pub fn rank_values(stream: &Stream, values: &Arc<DeviceTable>, options: SortOptions) -> TableResult<Ranks> {
    let key = values.layout.type_of(0).map(|data_type| SortKey { column: 0, data_type: data_type.clone(), options });
    let mut permutation = Permutation::new(stream, values.rows, values.rows, &[]);
    refine_by_keys(stream, &mut permutation, values, key.as_slice(), Continuation::NextKey)?;
    Ok(permutation.into_ranks()?)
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
