//! Stock's sums of integers, decimals and durations wrap round: <https://github.com/apache/datafusion/issues/17539>.
//!
//! These count their wraps, in a second column of the state. So only a group whose own sum does not fit is an error.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array, ListArray,
    PrimitiveArray, new_empty_array,
};
use datafusion::arrow::datatypes::*;
use datafusion::common::{Result, ScalarValue, exec_err, internal_datafusion_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;
use parking_lot::Mutex;

use crate::functions::Finish;

/// `None` unless sums of this type are of one integer.
pub fn of_groups(data_type: &DataType) -> Option<Box<dyn GroupsAccumulator>> {
    use DataType::*;
    let create = match data_type {
        Int64 => CheckedSums::<Int64Type>::create,
        UInt64 => CheckedSums::<UInt64Type>::create,
        Decimal32(..) => CheckedSums::<Decimal32Type>::create,
        Decimal64(..) => CheckedSums::<Decimal64Type>::create,
        Decimal128(..) => CheckedSums::<Decimal128Type>::create,
        Decimal256(..) => CheckedSums::<Decimal256Type>::create,
        Duration(TimeUnit::Second) => CheckedSums::<DurationSecondType>::create,
        Duration(TimeUnit::Millisecond) => CheckedSums::<DurationMillisecondType>::create,
        Duration(TimeUnit::Microsecond) => CheckedSums::<DurationMicrosecondType>::create,
        Duration(TimeUnit::Nanosecond) => CheckedSums::<DurationNanosecondType>::create,
        _ => return None,
    };
    Some(create(data_type))
}

/// The same for one group.
pub fn checked_sum(data_type: &DataType) -> Option<Box<dyn Accumulator>> {
    let mut sums = of_groups(data_type)?;
    sums.update_batch(&[new_empty_array(data_type)], &[], None, 1).ok()?;
    Some(Box::new(OneGroup(Mutex::new(sums))))
}

/// The same for the list of one group's distinct values.
pub fn of_list(data_type: &DataType) -> Option<Finish> {
    let data_type = of_groups(data_type).map(|_| data_type.clone())?;
    Some(Arc::new(move |list: ListArray| {
        let mut sum = checked_sum(&data_type).ok_or_else(|| internal_datafusion_err!("{data_type} has no sum"))?;
        sum.update_batch(&[list.value(0)])?;
        sum.evaluate()?.to_array()
    }))
}

struct CheckedSums<T: ArrowPrimitiveType> {
    sums: Vec<Sum<T::Native>>,
    data_type: DataType,
}

#[derive(Clone, Copy, Default)]
struct Sum<T> {
    wrapped: T,
    /// Upwards, less those downwards.
    wraps: i64,
    has_value: bool,
}

impl<T: ArrowPrimitiveType + Send> CheckedSums<T> {
    fn create(data_type: &DataType) -> Box<dyn GroupsAccumulator> {
        Box::new(Self { sums: Vec::new(), data_type: data_type.clone() })
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for CheckedSums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.sums.resize(count, Sum::default());
        accumulate(groups, values[0].as_primitive::<T>(), filter, |group, value| {
            let sum = &mut self.sums[group];
            // Unless it wraps, a sum goes down exactly if the value is negative.
            let next = sum.wrapped.add_wrapping(value);
            sum.wraps += i64::from(next.is_lt(sum.wrapped)) - i64::from(value.is_lt(T::Native::ZERO));
            (sum.wrapped, sum.has_value) = (next, true);
        });
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.update_batch(states, groups, None, count)?;
        accumulate(groups, states[1].as_primitive::<Int64Type>(), None, |group, wraps| self.sums[group].wraps += wraps);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let passing = PrimitiveArray::<T>::new(values.values().clone(), filtered_null_mask(filter, values));
        Ok(vec![
            Arc::new(passing.with_data_type(self.data_type.clone())),
            Arc::new(Int64Array::from_value(0, values.len())),
        ])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let sums = emit_to.take_needed(&mut self.sums);
        let wrapped: PrimitiveArray<T> = sums.iter().map(|sum| sum.has_value.then_some(sum.wrapped)).collect();
        let wraps = Int64Array::from_iter_values(sums.iter().map(|sum| sum.wraps));
        Ok(vec![Arc::new(wrapped.with_data_type(self.data_type.clone())), Arc::new(wraps)])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let mut state = self.state(emit_to)?;
        let has_wrapped = state[1].as_primitive::<Int64Type>().values().iter().any(|&wraps| wraps != 0);
        if has_wrapped || has_too_many_digits(&state[0]) {
            return exec_err!("the aggregate sum overflows {}. Cast its argument to a wider type", self.data_type);
        }
        Ok(state.swap_remove(0))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<Sum<T::Native>>()
    }
}

fn has_too_many_digits(sums: &ArrayRef) -> bool {
    match *sums.data_type() {
        DataType::Decimal32(digits, _) => {
            sums.as_primitive::<Decimal32Type>().validate_decimal_precision(digits).is_err()
        }
        DataType::Decimal64(digits, _) => {
            sums.as_primitive::<Decimal64Type>().validate_decimal_precision(digits).is_err()
        }
        DataType::Decimal128(digits, _) => {
            sums.as_primitive::<Decimal128Type>().validate_decimal_precision(digits).is_err()
        }
        DataType::Decimal256(digits, _) => {
            sums.as_primitive::<Decimal256Type>().validate_decimal_precision(digits).is_err()
        }
        _ => false,
    }
}

/// An accumulator must be `Sync`, though only its size is ever asked for through a shared reference.
struct OneGroup(Mutex<Box<dyn GroupsAccumulator>>);

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CheckedSum")
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.get_mut().state(EmitTo::All)?.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.get_mut().evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.0.lock().size()
    }
}
