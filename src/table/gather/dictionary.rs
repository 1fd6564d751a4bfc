//! Turns gathered ranks back into dictionary arrays of the input's key type.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, DictionaryArray, PrimitiveArray, UInt32Array, downcast_integer};
use arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType, DataType};
use arrow::error::ArrowError;

use super::host::HostRows;
use super::views::ViewBuffers;
use crate::table::device_table::DictionaryValues;

/// Up to this many distinct values are merged into one dictionary for all batches. A larger one
/// would be charged to every batch by the operators downstream.
const MAX_SHARED_VALUES: usize = 8192;

/// A dictionary that all output batches use.
struct Shared {
    values: ArrayRef,
    /// The key of each rank.
    keys: Vec<u32>,
}

pub struct DictionaryBuilder {
    values: DictionaryValues,
    /// By rank, the id of a value that has it. That is the null id only if no real value is null.
    examples: Vec<u32>,
    shared: OnceLock<Option<Shared>>,
}

impl DictionaryBuilder {
    pub fn new(values: DictionaryValues, examples: Vec<u32>) -> Self {
        Self { values, examples, shared: OnceLock::new() }
    }

    /// Fails with an overflow if the rows have more distinct values than `key_type` can number.
    pub fn build(&self, ranks: &UInt32Array, key_type: &DataType) -> Result<ArrayRef, ArrowError> {
        macro_rules! build_with {
            ($key:ty) => {
                self.build_with::<$key>(ranks)
            };
        }
        downcast_integer! {
            key_type => (build_with),
            other => Err(ArrowError::SchemaError(format!("{other} is not a dictionary key type"))),
        }
    }

    fn build_with<K: ArrowDictionaryKeyType>(&self, ranks: &UInt32Array) -> Result<ArrayRef, ArrowError> {
        let fits = |values: usize| K::Native::from_usize(values.saturating_sub(1)).is_some();
        let (keys, values): (PrimitiveArray<K>, _) = match self.shared.get_or_init(|| self.share(fits)) {
            Some(shared) => {
                (ranks.unary(|rank| K::Native::usize_as(shared.keys[rank as usize] as usize)), shared.values.clone())
            }
            None => {
                let (mut ids, mut keys) = (Vec::new(), HashMap::new());
                let mut key_of = |rank: u32| {
                    *keys.entry(rank).or_insert_with(|| {
                        ids.push(self.examples[rank as usize]);
                        K::Native::usize_as(ids.len() - 1)
                    })
                };
                let keys = ranks.iter().map(|rank| rank.map(&mut key_of)).collect();
                if !fits(ids.len()) {
                    return Err(ArrowError::DictionaryKeyOverflowError);
                }
                (keys, self.fetch(ids)?)
            }
        };
        Ok(Arc::new(DictionaryArray::try_new(keys, values)?))
    }

    fn share(&self, fits: impl Fn(usize) -> bool) -> Option<Shared> {
        // Input that has one dictionary keeps it, in its order.
        if let [_null, only] = &self.values.arrays[..]
            && fits(only.len())
        {
            let keys = self.examples.iter().map(|id| id.saturating_sub(1)).collect();
            return Some(Shared { values: only.clone(), keys });
        }

        let (mut ids, mut keys) = (Vec::new(), Vec::new());
        for &id in self.examples.iter().take(MAX_SHARED_VALUES + 2) {
            let is_real = id != DictionaryValues::NULL_ID;
            keys.push(if is_real { ids.len() as u32 } else { 0 });
            if is_real {
                ids.push(id);
            }
        }
        if ids.len() > MAX_SHARED_VALUES || !fits(ids.len()) {
            return None;
        }
        // Values that overflow when joined may still fit batch by batch.
        Some(Shared { values: self.fetch(ids).ok()?, keys })
    }

    fn fetch(&self, ids: Vec<u32>) -> Result<ArrayRef, ArrowError> {
        HostRows::locate(&self.values.starts, &ids).gather(&self.values.arrays, ViewBuffers::Compact)
    }
}
