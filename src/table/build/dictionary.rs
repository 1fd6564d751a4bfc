//! Dictionary and run-end encoded columns, in which every batch may have its own values.
//!
//! All distinct value arrays are appended to a second table, and a row is uploaded as an id: its
//! value's index there. The device sorts that table, and swaps each id for its value's rank. Ranks
//! compare like the values, and are equal for equal values whichever batches they came from.

use std::collections::HashMap;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, RunArray, UInt32Array, downcast_dictionary_array,
    downcast_run_array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType, DataType, RunEndIndexType};
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::piece::LeafArray;
use crate::table::device_table::DictionaryValues;
use crate::table::layout::Columns;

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

/// Gives the values of one column their ids.
pub struct DictionaryEncoder {
    value_type: DataType,
    registry: Mutex<Registry>,
}

/// Some arrays as ids, and the values that no earlier call has seen.
pub struct EncodedArrays {
    pub ids: Vec<LeafArray>,
    pub new_values: Vec<Columns>,
    pub first_new_id: usize,
    /// The ids are right only if this fits in 32 bits.
    pub id_count: usize,
}

impl DictionaryEncoder {
    pub fn new(value_type: &DataType) -> Self {
        Self { value_type: value_type.clone(), registry: Mutex::default() }
    }

    pub fn values(&self) -> DictionaryValues {
        self.registry.lock().values.clone()
    }

    pub fn encode(&self, arrays: Vec<(&ArrayRef, Option<NullBuffer>)>) -> Result<EncodedArrays, ArrowError> {
        let indexed = arrays.iter().map(|(array, _)| Indexed::of(array)).collect::<Result<Vec<_>, _>>()?;

        // One lock for all arrays keeps the new values consecutive, so that they go up as one piece.
        let mut registry = self.registry.lock();
        let (first_new_id, first_new_array) = (registry.values.len(), registry.values.arrays.len());
        if first_new_array == 0 {
            registry.values.push(new_null_array(&self.value_type, 1));
        }
        let starts: Vec<usize> = indexed.iter().map(|indexed| registry.start_of(&indexed.values)).collect();
        let new_values = registry.values.arrays[first_new_array..].iter().map(|array| vec![array.clone()]).collect();
        let id_count = registry.values.len();
        drop(registry);

        let ids = indexed.into_iter().zip(starts).zip(arrays);
        let ids = ids.map(|((indexed, start), (_, nulls))| indexed.into_ids(start as u32, nulls)).collect();
        Ok(EncodedArrays { ids, new_values, first_new_id, id_count })
    }
}

/// An array as values and an index into them for each row.
struct Indexed {
    values: ArrayRef,
    indices: Vec<u32>,
}

impl Indexed {
    fn of(array: &dyn Array) -> Result<Self, ArrowError> {
        if array.as_any_dictionary_opt().is_some() {
            return Ok(
                downcast_dictionary_array!(array => Self::of_keys(array), _ => unreachable!("it is a dictionary")),
            );
        }
        downcast_run_array!(
            array => Ok(Self::of_runs(array)),
            other => Err(ArrowError::SchemaError(format!("{other} has no dictionary"))),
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

    fn into_ids(self, start: u32, nulls: Option<NullBuffer>) -> LeafArray {
        let mut ids = self.indices;
        // The keys under nulls may be anything.
        ids.iter_mut().for_each(|id| *id = id.wrapping_add(start));
        if let Some(nulls) = &nulls {
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = DictionaryValues::NULL_ID);
        }
        LeafArray { data: UInt32Array::from(ids).into_data(), nulls }
    }
}
