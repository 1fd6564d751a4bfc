//! Finds the order of a table's rows.
//!
//! The keys are read as one long bit string a row, most significant key first. Each round sorts the
//! rows that still tie by the next word of it, so keys that are not needed are never even read.

mod fixed;
mod steps;
mod strings;

use self::steps::{KeySteps, Word};
use super::input::DeviceTable;
use crate::algorithm::{Continuation, Mark, Permutation, Ranks};
use crate::device::{DeviceBuffer, DeviceResult, Stream};

/// The row at each of the first `limit` places of the output, as u32 indices.
///
/// Between each two of `presorted`, the rows are in order already.
pub fn sort(stream: &Stream, table: &DeviceTable, limit: usize, presorted: &[u32]) -> DeviceResult<DeviceBuffer> {
    refine(stream, table, limit, presorted, Continuation::None)?.into_order()
}

/// Numbers the table's distinct keys in order.
pub fn rank(stream: &Stream, table: &DeviceTable) -> DeviceResult<Ranks> {
    refine(stream, table, table.rows, &[], Continuation::NextKey)?.into_ranks()
}

fn refine<'a>(
    stream: &'a Stream,
    table: &DeviceTable,
    limit: usize,
    presorted: &'a [u32],
    at_end: Continuation,
) -> DeviceResult<Permutation<'a>> {
    let mut permutation = Permutation::new(stream, table.rows, limit, presorted);
    let mut steps = KeySteps::new(stream, table);
    while !steps.is_empty()
        && let Some(round) = permutation.select(Mark::Tied)?
    {
        match steps.next_word(round.room())? {
            Word::Fields(fields) if fields.is_empty() => {}
            Word::Fields(fields) => {
                let continuation = if steps.is_empty() { at_end } else { Continuation::NextKey };
                fixed::refine(stream, &mut permutation, round, &fields, continuation)?;
            }
            Word::Strings(key) => strings::refine(stream, &mut permutation, round, key)?,
        }
    }
    Ok(permutation)
}
