//! Orders floats as Polars and DuckDB do: all NaNs tie above every number, and the two zeros tie.
//!
//! DataFusion orders floats by their bits. The two agree unless a key has an *odd* value: `-0.0`, or any NaN but the usual one.
//! Such a key is sorted through a plain copy, so that its own bits are kept.

use std::sync::Arc;
use std::thread;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_array};
use datafusion::arrow::datatypes::{DataType, Field, Float16Type, Float32Type, Float64Type, Schema};

type Half = <Float16Type as ArrowPrimitiveType>::Native;

/// One thread looks at so many values in about a millisecond.
const VALUES_FOR_A_THREAD: usize = 1 << 20;

macro_rules! plain {
    ($value:expr, $float:ty) => {
        if $value.is_nan() { <$float>::NAN } else { $value + <$float>::default() }
    };
}

pub fn has_floats(data_type: &DataType) -> bool {
    let whole = Schema::new(vec![Field::new("", data_type.clone(), true)]);
    whole.flattened_fields().iter().any(|field| match field.data_type() {
        DataType::Dictionary(_, values) => values.is_floating(),
        other => other.is_floating(),
    })
}

pub fn has_odd_values<'a>(chunks: impl Iterator<Item = &'a ArrayRef>) -> bool {
    let leaves: Vec<_> = chunks.flat_map(float_leaves).collect();
    let values: usize = leaves.iter().map(|leaf| leaf.len()).sum();
    let threads = values.div_ceil(VALUES_FOR_A_THREAD).min(thread::available_parallelism().map_or(1, usize::from));
    let share = |thread: usize| {
        leaves.iter().any(|leaf| {
            let [start, end] = [thread, thread + 1].map(|boundary| leaf.len() * boundary / threads);
            is_odd(&leaf.slice(start, end - start))
        })
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        (threads > 0 && share(0)) | others.into_iter().any(|other| other.join().unwrap_or(true))
    })
}

fn float_leaves(array: &ArrayRef) -> Vec<ArrayRef> {
    match array.data_type() {
        flat if flat.is_floating() => vec![Arc::clone(array)],
        nested if has_floats(nested) => {
            array.to_data().child_data().iter().flat_map(|child| float_leaves(&make_array(child.clone()))).collect()
        }
        _ => Vec::new(),
    }
}

fn is_odd(floats: &ArrayRef) -> bool {
    macro_rules! any_odd {
        ($arrow:ty, $float:ty) => {
            floats
                .as_primitive::<$arrow>()
                .values()
                .iter()
                .fold(false, |found, &it| found | (it.to_bits() != plain!(it, $float).to_bits()))
        };
    }
    match floats.data_type() {
        DataType::Float16 => any_odd!(Float16Type, Half),
        DataType::Float32 => any_odd!(Float32Type, f32),
        _ => any_odd!(Float64Type, f64),
    }
}

pub fn plain_copy(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float16 => {
            Arc::new(array.as_primitive::<Float16Type>().unary::<_, Float16Type>(|it| plain!(it, Half)))
        }
        DataType::Float32 => {
            Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|it| plain!(it, f32)))
        }
        DataType::Float64 => {
            Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| plain!(it, f64)))
        }
        nested if has_floats(nested) => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| plain_copy(&make_array(child.clone())).to_data()).collect();
            // SAFETY: each child keeps its type, its length and its nulls.
            make_array(unsafe { data.into_builder().child_data(children).build_unchecked() })
        }
        _ => Arc::clone(array),
    }
}
