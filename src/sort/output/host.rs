//! Gathers the columns that stay on the host, with Arrow's own kernel and the device's order.

use std::collections::HashMap;
use std::mem;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, BinaryViewArray, StringViewArray, make_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use parking_lot::Mutex;

use crate::sort::column::{Headers, Storage};
use crate::sort::input::holds;
use crate::sort::{Columns, Position};

/// What a host column counts for when chunks are sized: its gather costs about as much time as the
/// download of this many bytes.
const BYTES_PER_ROW: usize = 64;

/// Collects the host columns of each batch while the other columns are uploaded.
#[derive(Default)]
pub struct HostColumns {
    columns: Vec<usize>,
    kept: Mutex<Vec<(Position, Vec<Columns>)>>,
}

impl HostColumns {
    /// Returns the column's index among the host columns.
    pub fn add(&mut self, column: usize) -> usize {
        self.columns.push(column);
        self.columns.len() - 1
    }

    pub fn keep(&self, position: Position, batches: &[Columns]) {
        if !self.columns.is_empty() {
            let project = |batch: &Columns| self.columns.iter().map(|&column| batch[column].clone()).collect();
            let batches = batches.iter().map(project).collect();
            self.kept.lock().push((position, batches));
        }
    }

    /// Numbers the rows as the device does: in the order of their positions.
    pub(super) fn finish(&self) -> HostGather {
        let mut kept = mem::take(&mut *self.kept.lock());
        kept.sort_by_key(|(position, _)| *position);
        let mut gather = HostGather { columns: vec![Vec::new(); self.columns.len()], starts: Vec::new() };
        let mut rows = 0;
        for batch in kept.into_iter().flat_map(|(_, batches)| batches) {
            gather.starts.push(rows);
            rows += batch[0].len();
            gather.columns.iter_mut().zip(batch).for_each(|(column, array)| column.push(array));
        }
        gather
    }
}

pub(super) struct HostGather {
    /// For each column, its array in each batch.
    columns: Vec<Vec<ArrayRef>>,
    /// Each batch's first row.
    starts: Vec<usize>,
}

impl HostGather {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn bytes_per_row(&self) -> usize {
        self.columns.len() * BYTES_PER_ROW
    }

    pub fn locate(&self, rows: &[u32]) -> HostRows {
        HostRows::locate(&self.starts, rows.iter().copied())
    }

    pub fn gather(&self, column: usize, rows: &HostRows) -> Result<ArrayRef, ArrowError> {
        rows.gather(&self.columns[column])
    }
}

/// Rows of a list of arrays. It names only the arrays that it uses, because `interleave` does work
/// for each array that it is given.
#[derive(Default)]
pub(super) struct HostRows {
    used: Vec<usize>,
    /// An index into `used`, and a row of that array.
    indices: Vec<(usize, usize)>,
}

impl HostRows {
    /// `rows` count through all arrays, which start at `starts`.
    pub fn locate(starts: &[usize], rows: impl Iterator<Item = u32>) -> Self {
        let (mut used, mut slots) = (Vec::new(), HashMap::new());
        let indices = rows.map(|row| {
            let array = starts.partition_point(|&start| start <= row as usize) - 1;
            let slot = *slots.entry(array).or_insert_with(|| {
                used.push(array);
                used.len() - 1
            });
            (slot, row as usize - starts[array])
        });
        let indices = indices.collect();
        Self { used, indices }
    }

    pub fn gather(&self, arrays: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
        let used: Vec<&dyn Array> = self.used.iter().map(|&array| arrays[array].as_ref()).collect();
        let gathered = match self.indices[..] {
            [] => arrays[0].slice(0, 0),
            [(array, row)] => used[array].slice(row, 1),
            _ if dictionaries_overflow(&used) => return Err(ArrowError::DictionaryKeyOverflowError),
            _ => interleave(&used, &self.indices)?,
        };
        Ok(compact_views(&gathered.to_data()).map_or(gathered, make_array))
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
    let has_dictionary = holds(arrays[0].data_type(), &|data_type| matches!(data_type, DataType::Dictionary(..)));
    has_dictionary && {
        let data: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
        overflow(&data.iter().collect::<Vec<_>>(), true)
    }
}

fn has_offsets(data_type: &DataType) -> bool {
    matches!(Storage::of(data_type), Some(Storage::Strings(Headers::Offsets32 | Headers::Offsets64)))
}

/// Gathered views still hold every buffer that they point into. `None` if there are no views.
fn compact_views(data: &ArrayData) -> Option<ArrayData> {
    match data.data_type() {
        DataType::Utf8View => return Some(StringViewArray::from(data.clone()).gc().into_data()),
        DataType::BinaryView => return Some(BinaryViewArray::from(data.clone()).gc().into_data()),
        _ => {}
    }
    let compacted: Vec<_> = data.child_data().iter().map(compact_views).collect();
    compacted.iter().any(Option::is_some).then(|| {
        let children = compacted.into_iter().zip(data.child_data());
        let children = children.map(|(compacted, child)| compacted.unwrap_or_else(|| child.clone()));
        // SAFETY: each child is replaced by an equal array of the same length.
        unsafe { data.clone().into_builder().child_data(children.collect()).build_unchecked() }
    })
}
