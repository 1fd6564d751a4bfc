//! Rows as the bytes of a parcel, and back.
//!
//! The bytes are an Arrow IPC stream of one batch. In it, a column of 2 to 16 bytes a value holds the distances from its
//! least value, where those are shorter. That works on bits, so it is exact for any type of such a width.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, RecordBatch, make_array};
use datafusion::arrow::compute::{max, min};
use datafusion::arrow::datatypes::{
    ArrowNativeType, ArrowPrimitiveType, DataType, Decimal128Type, Field, Int16Type, Int32Type, Int64Type, Schema,
    SchemaRef, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};

/// The metadata of a narrowed column, which holds the least value.
const BASE: &str = "base";

/// Appends the columns to `out`.
pub fn pack(columns: &[ArrayRef], out: &mut Vec<u8>) -> Result<()> {
    let shrink = |column: &ArrayRef| {
        let (column, base) = match (narrow(column), column.as_any_dictionary_opt()) {
            (Some((distances, base)), _) => (distances, Some((BASE.to_owned(), base))),
            (None, Some(dictionary)) => (garbage_collect_any_dictionary(dictionary)?, None),
            (None, None) => (Arc::clone(column), None),
        };
        Ok((Field::new("", column.data_type().clone(), true).with_metadata(HashMap::from_iter(base)), column))
    };
    let (fields, columns): (Vec<_>, Vec<_>) = columns.iter().map(shrink).collect::<Result<_>>()?;
    let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    Ok(StreamWriter::try_new(out, batch.schema_ref())?.write(&batch)?)
}

pub fn unpack(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let damaged = || internal_datafusion_err!("a parcel of a range sort is damaged");
    let packed = StreamReader::try_new(bytes, None)?.next().ok_or_else(damaged)??;
    let columns = packed.columns().iter().zip(packed.schema_ref().fields()).zip(schema.fields());
    let columns = columns.map(|((column, packed), field)| match packed.metadata().get(BASE) {
        Some(base) => widen(column, base, field.data_type()).ok_or_else(damaged),
        None => Ok(Arc::clone(column)),
    });
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?)
}

/// Calls `$function` with the signed integer type that is as wide as `$data_type`.
macro_rules! with_integer_like {
    ($data_type:expr, $function:ident $arguments:tt) => {
        match $data_type.primitive_width()? {
            2 => $function::<Int16Type> $arguments,
            4 => $function::<Int32Type> $arguments,
            8 => $function::<Int64Type> $arguments,
            16 => $function::<Decimal128Type> $arguments,
            _ => None,
        }
    };
}

/// The distances and the least value. `None` if they would be no shorter.
fn narrow(column: &dyn Array) -> Option<(ArrayRef, String)> {
    fn of<Wide: ArrowPrimitiveType<Native: Display>>(column: &dyn Array) -> Option<(ArrayRef, String)> {
        let values = retype(column, &Wide::DATA_TYPE).ok()?;
        let values = values.as_primitive::<Wide>();
        let base = min(values)?;
        let span = max(values)?.sub_checked(base).ok()?.to_usize()?;
        let distances = match (usize::BITS - span.leading_zeros()).div_ceil(8).next_power_of_two() as usize {
            width if width >= size_of::<Wide::Native>() => return None,
            1 => distances::<_, UInt8Type>(values, base),
            2 => distances::<_, UInt16Type>(values, base),
            4 => distances::<_, UInt32Type>(values, base),
            _ => distances::<_, UInt64Type>(values, base),
        };
        Some((distances, base.to_string()))
    }
    fn distances<Wide: ArrowPrimitiveType, Narrow: ArrowPrimitiveType>(
        values: &PrimitiveArray<Wide>,
        base: Wide::Native,
    ) -> ArrayRef {
        Arc::new(values.unary::<_, Narrow>(|value| Narrow::Native::usize_as(value.sub_wrapping(base).as_usize())))
    }
    with_integer_like!(column.data_type(), of(column))
}

fn widen(distances: &dyn Array, base: &str, to: &DataType) -> Option<ArrayRef> {
    fn of<Wide: ArrowPrimitiveType<Native: FromStr>>(distances: &dyn Array, base: &str) -> Option<ArrayRef> {
        let base = base.parse().ok()?;
        match distances.data_type() {
            DataType::UInt8 => Some(values::<UInt8Type, Wide>(distances, base)),
            DataType::UInt16 => Some(values::<UInt16Type, Wide>(distances, base)),
            DataType::UInt32 => Some(values::<UInt32Type, Wide>(distances, base)),
            DataType::UInt64 => Some(values::<UInt64Type, Wide>(distances, base)),
            _ => None,
        }
    }
    fn values<Narrow: ArrowPrimitiveType, Wide: ArrowPrimitiveType>(
        distances: &dyn Array,
        base: Wide::Native,
    ) -> ArrayRef {
        let value = |distance: Narrow::Native| base.add_wrapping(Wide::Native::usize_as(distance.as_usize()));
        Arc::new(distances.as_primitive::<Narrow>().unary::<_, Wide>(value))
    }
    retype(&with_integer_like!(to, of(distances, base))?, to).ok()
}

/// The same bits as another type of their width. It fails if they are not aligned for that.
fn retype(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    array.to_data().into_builder().data_type(to.clone()).build().map(make_array)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Decimal128Array, DictionaryArray, Int32Array, StringArray};
    use datafusion::arrow::compute::cast;
    use datafusion::arrow::datatypes::{IntervalUnit, TimeUnit};

    use super::*;

    /// Returns the size of the parcel.
    fn round_trip(column: ArrayRef) -> usize {
        let (rows, mut bytes) = (RecordBatch::try_from_iter([("x", column)]).unwrap(), Vec::new());
        pack(rows.columns(), &mut bytes).unwrap();
        assert_eq!(unpack(&bytes, rows.schema_ref()).unwrap(), rows);
        assert!(unpack(&bytes[..bytes.len() / 2], rows.schema_ref()).is_err());
        bytes.len()
    }

    #[test]
    fn numbers_come_back_from_the_fewest_bytes_that_hold_their_span() {
        use DataType::*;
        let types = [
            (Int16, vec![Int16, UInt16, Float16]),
            (Int32, vec![Int32, UInt32, Float32, Date32]),
            (Int64, vec![Int64, UInt64, Float64, Timestamp(TimeUnit::Second, Some("+01:00".into()))]),
            (Decimal128(38, 0), vec![Decimal128(15, 2), Interval(IntervalUnit::MonthDayNano)]),
        ];
        let spans = [(0, 1), (255, 1), (256, 2), (65_535, 2), (65_536, 4), (u32::MAX.into(), 4), (1 << 32, 8)];
        let spans = spans.into_iter().chain([(u64::MAX.into(), 8), (1 << 64, 16), (u128::MAX, 16)]);
        for ((integers, same_width), (span, bytes)) in types.iter().flat_map(|it| spans.clone().map(move |to| (it, to)))
        {
            let width = integers.primitive_width().unwrap();
            let least = i128::MIN >> (128 - 8 * width);
            for first in [least, (!least).wrapping_sub_unsigned(span)].into_iter().filter(|_| bytes <= width) {
                let values = [Some(first.wrapping_add_unsigned(span)), None, Some(first)];
                let values = Decimal128Array::from_iter(values.into_iter().cycle().take(1001));
                let values = cast(&values.with_precision_and_scale(38, 0).unwrap(), integers).unwrap().slice(1, 1000);
                assert_eq!(values.null_count(), 334);
                for data_type in same_width {
                    let size = round_trip(retype(&values, data_type).unwrap());
                    assert_eq!(size / 1000, bytes, "{span} from {first} as {data_type}");
                }
            }
        }
    }

    #[test]
    fn a_dictionary_travels_with_only_the_values_in_use() {
        let words = StringArray::from_iter_values((0..10_000).map(|word| word.to_string()));
        assert!(round_trip(Arc::new(DictionaryArray::new(Int32Array::from(vec![9999, 5, 5]), Arc::new(words)))) < 2000);
    }
}
