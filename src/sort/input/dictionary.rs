//! Dictionary and run-end encoded columns, in which every batch may have its own values.
//!
//! All distinct value arrays are appended to a second table, and a row is uploaded as an id: its
//! value's index there. The device sorts that table, and swaps each id for its value's rank. Ranks
//! compare like the values, and are equal for equal values whichever batches they came from.

use std::collections::HashMap;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, RunArray, UInt32Array, downcast_dictionary_array,
    downcast_run_array, new_null_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType, DataType, RunEndIndexType};
use datafusion::arrow::error::ArrowError;
use parking_lot::Mutex;

use super::lowering::Flat;
use super::table::{Table, check_row_count};
use crate::sort::{Columns, SortKey, SortResult};

/// The value arrays of one column, end to end. The first is a single null, for null keys to point at.
#[derive(Clone, Default)]
pub struct DictionaryValues {
    pub arrays: Vec<ArrayRef>,
    /// The id of each array's first value.
    pub starts: Vec<usize>,
}

impl DictionaryValues {
    pub const NULL_ID: u32 = 0;

    fn len(&self) -> usize {
        self.starts.last().zip(self.arrays.last()).map_or(0, |(start, array)| start + array.len())
    }

    fn push(&mut self, array: ArrayRef) -> usize {
        let start = self.len();
        self.starts.push(start);
        self.arrays.push(array);
        start
    }
}

#[derive(Default)]
struct Registry {
    values: DictionaryValues,
    /// Arrays and their starts, by the address of their first buffer. Batches often share one array.
    known: HashMap<usize, Vec<(ArrayData, usize)>>,
}

impl Registry {
    fn start_of(&mut self, values: &ArrayRef) -> usize {
        let data = values.to_data();
        let alike = self.known.entry(first_address(&data)).or_default();
        if let Some((_, start)) = alike.iter().find(|(known, _)| known.ptr_eq(&data)) {
            return *start;
        }
        let start = self.values.push(values.clone());
        alike.push((data, start));
        start
    }
}

fn first_address(data: &ArrayData) -> usize {
    match (data.buffers().first(), data.child_data().first()) {
        (Some(buffer), _) => buffer.as_ptr() as usize,
        (None, Some(child)) => first_address(child),
        (None, None) => data.len(),
    }
}

pub(super) struct Dictionary {
    /// The values, with themselves as the key.
    pub table: Table,
    value_type: DataType,
    registry: Mutex<Registry>,
}

impl Dictionary {
    pub fn new(value_type: &DataType, options: SortOptions) -> SortResult<Self> {
        let table = Table::with_keys(&[SortKey { column: 0, data_type: value_type.clone(), options }])?;
        Ok(Self { table, value_type: value_type.clone(), registry: Mutex::default() })
    }

    pub fn values(&self) -> DictionaryValues {
        self.registry.lock().values.clone()
    }

    /// Turns arrays into ids, and passes value arrays that are new to `upload`, with their first id.
    pub fn encode(
        &self,
        arrays: Vec<(&ArrayRef, Option<NullBuffer>)>,
        upload: impl FnOnce(&Self, usize, &[Columns]) -> SortResult<()>,
    ) -> SortResult<Vec<Flat>> {
        let encoded = arrays.iter().map(|(array, _)| Encoded::of(array)).collect::<SortResult<Vec<_>>>()?;

        // One lock for all arrays keeps the new values consecutive, so that they go up as one piece.
        let mut registry = self.registry.lock();
        let (first_new_id, first_new_array) = (registry.values.len(), registry.values.arrays.len());
        if first_new_array == 0 {
            registry.values.push(new_null_array(&self.value_type, 1));
        }
        let starts: Vec<usize> = encoded.iter().map(|encoded| registry.start_of(&encoded.values)).collect();
        let new: Vec<Columns> =
            registry.values.arrays[first_new_array..].iter().map(|array| vec![array.clone()]).collect();
        check_row_count(registry.values.len())?;
        drop(registry);
        upload(self, first_new_id, &new)?;

        let ids = encoded.into_iter().zip(starts).zip(arrays);
        Ok(ids.map(|((encoded, start), (_, nulls))| encoded.into_ids(start as u32, nulls)).collect())
    }
}

/// An array as values and an index into them for each row.
struct Encoded {
    values: ArrayRef,
    indices: Vec<u32>,
}

impl Encoded {
    fn of(array: &dyn Array) -> SortResult<Self> {
        if array.as_any_dictionary_opt().is_some() {
            return Ok(
                downcast_dictionary_array!(array => Self::of_keys(array), _ => unreachable!("it is a dictionary")),
            );
        }
        downcast_run_array!(
            array => Ok(Self::of_runs(array)),
            other => Err(ArrowError::SchemaError(format!("{other} has no dictionary")).into()),
        )
    }

    fn of_keys<K: ArrowDictionaryKeyType>(array: &DictionaryArray<K>) -> Self {
        let indices = array.keys().values().iter().map(|key| key.as_usize() as u32).collect();
        Self { values: array.values().clone(), indices }
    }

    fn of_runs<R: RunEndIndexType>(array: &RunArray<R>) -> Self {
        let mut indices = Vec::with_capacity(array.len());
        for (run, end) in array.run_ends().sliced_values().enumerate() {
            indices.resize(end.as_usize(), run as u32);
        }
        Self { values: array.values_slice(), indices }
    }

    fn into_ids(self, start: u32, nulls: Option<NullBuffer>) -> Flat {
        let mut ids = self.indices;
        // The keys under nulls may be anything.
        ids.iter_mut().for_each(|id| *id = id.wrapping_add(start));
        if let Some(nulls) = &nulls {
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = DictionaryValues::NULL_ID);
        }
        Flat { data: UInt32Array::from(ids).into_data(), nulls }
    }
}
