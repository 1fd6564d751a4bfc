//! How the values of an Arrow type are stored and ordered in Parquet.

use std::cmp::Ordering;

use arrow::datatypes::{DataType, IntervalUnit};
use parquet::basic::{SortOrder, Type};
use parquet::schema::types::ColumnDescriptor;

/// From Arrow's form of a value to Parquet's. See `kernels/parquet/plain.cuh`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Widening {
    Bit,
    ZeroExtend,
    SignExtend,
    Reverse,
    ZerosFirst,
}

/// The orders that Parquet defines. The first three are of little-endian numbers.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum ValueOrder {
    Signed,
    Unsigned,
    Float,
    Bytes,
    SignedBytes,
}

#[derive(Clone, Copy)]
pub struct Physical {
    /// The bytes of a value, unless it is a string. A boolean takes one until it is packed.
    pub width: Option<usize>,
    pub widening: Widening,
    /// Intervals have none.
    pub order: Option<ValueOrder>,
}

impl Physical {
    /// `None` unless the device can turn the flat `data_type` into `column`.
    pub fn of(data_type: &DataType, column: &ColumnDescriptor) -> Option<Self> {
        use {DataType::*, ValueOrder::*, Widening::*};
        let width = match column.physical_type() {
            Type::BOOLEAN => Some(1),
            Type::INT32 | Type::FLOAT => Some(4),
            Type::INT64 | Type::DOUBLE => Some(8),
            Type::FIXED_LEN_BYTE_ARRAY => Some(usize::try_from(column.type_length()).ok().filter(|&width| width > 0)?),
            Type::BYTE_ARRAY => None,
            Type::INT96 => return None,
        };
        let (widening, order) = match (data_type, column.physical_type()) {
            (Interval(IntervalUnit::YearMonth), _) => (ZeroExtend, None),
            (Interval(IntervalUnit::DayTime), _) => (ZerosFirst, None),
            // Such as a geometry, which has statistics of its own kind.
            _ if column.sort_order() == SortOrder::UNDEFINED => return None,
            (Null | Interval(_), _) | (Date64, Type::INT32) => return None,
            (Boolean, _) => (Bit, Some(Unsigned)),
            (Float16 | Float32 | Float64, _) => (ZeroExtend, Some(Float)),
            (UInt8 | UInt16 | UInt32 | UInt64, _) => (ZeroExtend, Some(Unsigned)),
            (_, Type::INT32 | Type::INT64) => (SignExtend, Some(Signed)),
            (decimal, _) if decimal.is_decimal() => (Reverse, Some(SignedBytes)),
            _ => (ZeroExtend, Some(Bytes)),
        };
        Some(Self { width, widening, order })
    }
}

impl ValueOrder {
    /// Neither is a NaN.
    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        const SIGN: u64 = 1 << 63;
        let number = |bytes: &[u8]| bytes.iter().fold(0, |low, &byte| low >> 8 | u64::from(byte) << 56);
        let float = |bytes| if number(bytes) >= SIGN { !number(bytes) } else { number(bytes) ^ SIGN };
        match self {
            Self::Signed => (number(a) ^ SIGN).cmp(&(number(b) ^ SIGN)),
            Self::Unsigned => number(a).cmp(&number(b)),
            Self::Float => float(a).cmp(&float(b)),
            Self::Bytes => a.cmp(b),
            Self::SignedBytes => (a[0] ^ 0x80, &a[1..]).cmp(&(b[0] ^ 0x80, &b[1..])),
        }
    }
}
