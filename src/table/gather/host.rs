//! Gathers the columns that stay on the host, by the indices that the device has ordered.

use std::collections::HashMap;
use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef};
use arrow::compute::interleave;
use arrow::datatypes::{BinaryViewType, DataType, StringViewType};
use arrow::error::ArrowError;
use foldhash::fast::RandomState;

use super::views::{ViewBuffers, compact_views, interleave_views};
use crate::table::column::{Headers, Storage};
use crate::table::device_table::HostColumn;
use crate::table::key::contains_type;
use crate::table::size::HOST_ROW_BYTES;

/// How one host column is gathered.
pub struct HostGather {
    pub views: ViewBuffers,
    /// As [`HostColumn::sources`].
    pub sources: Option<usize>,
    /// The row at which each of its arrays starts.
    pub starts: Vec<usize>,
    /// The memory that an output row takes, on average.
    pub bytes_per_row: usize,
}

impl HostGather {
    pub fn plan(HostColumn { arrays, size, sources }: &HostColumn, output_rows: usize) -> Self {
        let mut rows = 0;
        let starts = arrays.iter().map(|array| {
            rows += array.len();
            rows - array.len()
        });
        let starts = starts.collect();
        // A few rows that survive a limit must not keep all of the input's buffers alive.
        let viewed_per_row = size.viewed.div_ceil(rows);
        let is_worth_a_copy = !size.is_better_on_host() || viewed_per_row * output_rows <= size.view_buffers / 2;
        let (views, copied) =
            if is_worth_a_copy { (ViewBuffers::Compact, viewed_per_row) } else { (ViewBuffers::Share, 0) };
        Self { views, sources: *sources, starts, bytes_per_row: (size.copied / rows + copied).max(HOST_ROW_BYTES) }
    }
}

/// Rows of a list of arrays. It names only the arrays that it uses, because `interleave` does work
/// for each array that it is given.
pub struct HostRows {
    used: Vec<usize>,
    /// An index into `used`, and a row of that array.
    indices: Vec<(usize, usize)>,
}

impl HostRows {
    /// `rows` count through all arrays, which start at `starts`.
    pub fn locate(starts: &[usize], rows: &[u32]) -> Self {
        let (arrays, span) = arrays_of(starts, rows);
        let mut used = Vec::new();
        let mut slots = HashMap::with_capacity_and_hasher(span.min(rows.len()), RandomState::default());
        let mut indices = Vec::with_capacity(rows.len());
        for run in arrays.chunk_by(usize::eq) {
            let array = run[0];
            let slot = *slots.entry(array).or_insert_with(|| {
                used.push(array);
                used.len() - 1
            });
            let of_run = &rows[indices.len()..][..run.len()];
            indices.extend(of_run.iter().map(|&row| (slot, row as usize - starts[array])));
        }
        Self { used, indices }
    }

    pub fn gather(&self, arrays: &[ArrayRef], views: ViewBuffers) -> Result<ArrayRef, ArrowError> {
        let used: Vec<&dyn Array> = self.used.iter().map(|&array| arrays[array].as_ref()).collect();
        let gathered = match (&self.indices[..], arrays[0].data_type()) {
            ([], _) => arrays[0].slice(0, 0),
            (indices, DataType::Utf8View) => interleave_views::<StringViewType>(&used, indices),
            (indices, DataType::BinaryView) => interleave_views::<BinaryViewType>(&used, indices),
            // One row cannot be halved any further, and a slice of it cannot overflow.
            (&[(array, row)], data_type) if has_dictionary(data_type) => used[array].slice(row, 1),
            _ if dictionaries_overflow(&used) => return Err(ArrowError::DictionaryKeyOverflowError),
            (indices, _) => interleave(&used, indices)?,
        };
        Ok(match views {
            ViewBuffers::Share => gathered,
            ViewBuffers::Compact => compact_views(gathered),
        })
    }
}

/// The array of each row, and how many arrays there are from the lowest row's to the highest's.
///
/// All rows take each step of a binary search together, so that no step has to wait for the one before it.
fn arrays_of(starts: &[usize], rows: &[u32]) -> (Vec<usize>, usize) {
    let array_of = |&row: &u32| starts.partition_point(|&start| start <= row as usize) - 1;
    let first = rows.iter().min().map_or(0, array_of);
    let span = rows.iter().max().map_or(0, array_of) + 1 - first;

    let mut arrays = vec![first; rows.len()];
    let mut candidates = span;
    while candidates > 1 {
        let half = candidates / 2;
        for (array, &row) in arrays.iter_mut().zip(rows) {
            *array = select_unpredictable(starts[*array + half] <= row as usize, *array + half, *array);
        }
        candidates -= half;
    }
    (arrays, span)
}

/// Whether fewer rows might fit one array.
pub fn is_overflow(error: &ArrowError) -> bool {
    use ArrowError::*;
    matches!(error, OffsetOverflowError(_) | DictionaryKeyOverflowError | RunEndIndexOverflowError)
}

/// `rows` rows from `first` on, which lie within one of the arrays.
pub fn stretch(starts: &[usize], arrays: &[ArrayRef], first: usize, rows: usize) -> ArrayRef {
    let index = starts.partition_point(|&start| start <= first) - 1;
    if arrays[index].len() == rows {
        Arc::clone(&arrays[index])
    } else {
        arrays[index].slice(first - starts[index], rows)
    }
}

/// `interleave` merges equal values only in some dictionaries. It joins the others end to end, and
/// panics if their keys cannot number the result.
fn dictionaries_overflow(arrays: &[&dyn Array]) -> bool {
    fn overflow(arrays: &[&ArrayData], can_merge: bool) -> bool {
        use DataType::*;
        let children = |index: usize| arrays.iter().map(|data| &data.child_data()[index]).collect::<Vec<_>>();
        match arrays[0].data_type() {
            Dictionary(_, values) if can_merge && (values.is_primitive() || has_offsets(values)) => false,
            Dictionary(keys, _) => {
                let bits = 8 * keys.primitive_width().unwrap_or(0) - usize::from(keys.is_signed_integer());
                let values = children(0);
                values.iter().map(|data| data.len() as u128).sum::<u128>() >> bits > 0 || overflow(&values, false)
            }
            parent => {
                let can_merge = can_merge && !matches!(parent, ListView(_) | LargeListView(_) | Union(..));
                (0..arrays[0].child_data().len()).any(|index| overflow(&children(index), can_merge))
            }
        }
    }
    has_dictionary(arrays[0].data_type()) && {
        let data: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
        overflow(&data.iter().collect::<Vec<_>>(), true)
    }
}

fn has_dictionary(data_type: &DataType) -> bool {
    contains_type(data_type, &|part| matches!(part, DataType::Dictionary(..)))
}

fn has_offsets(data_type: &DataType) -> bool {
    matches!(Storage::of(data_type), Some(Storage::Strings(Headers::Offsets32 | Headers::Offsets64)))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_row_is_found_in_its_array_and_only_those_arrays_are_used() {
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..500 {
            // Some arrays are empty.
            let (mut starts, mut places) = (Vec::new(), Vec::new());
            for array in 0..random.random_range(1..40) {
                starts.push(places.len());
                places.extend((0..random.random_range(0..5)).map(|row| (array, row)));
            }
            let count = random.random_range(0..=places.len());
            let rows: Vec<_> = (0..count).map(|_| random.random_range(0..places.len() as u32)).collect();

            let HostRows { used, indices } = HostRows::locate(&starts, &rows);
            let expected: Vec<_> = rows.iter().map(|&row| places[row as usize]).collect();
            assert_eq!(Vec::from_iter(indices.iter().map(|&(slot, row)| (used[slot], row))), expected);
            assert_eq!(used.len(), HashMap::<_, _>::from_iter(expected).len());
        }
    }
}
