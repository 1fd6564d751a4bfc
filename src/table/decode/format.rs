//! Which Parquet columns the device turns into which Arrow types. The values are those of the `parquet` crate.

use arrow::datatypes::{DataType, TimeUnit};
use bytemuck::NoUninit;
use parquet::basic::{ConvertedType, Type};
use parquet::schema::types::ColumnDescriptor;

use crate::table::column::Storage;

#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum StoredAs {
    Bit,
    Integer,
    Bytes,
    BigEndianInteger,
    Int96,
    Binary,
    /// Binary that has to be UTF-8.
    Text,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub struct ValueFormat {
    pub(super) stored_as: StoredAs,
    pub(super) stored_width: u32,
    pub(super) width: u32,
    nanos_per_unit: u32,
}

/// The bytes of a row while its column is decoded. `None` if pages cannot become this type.
pub fn device_width(data_type: &DataType) -> Option<usize> {
    match Storage::of(data_type)? {
        Storage::Bits => Some(1),
        storage => Some(storage.stride()).filter(|&width| width > 0),
    }
}

impl ValueFormat {
    /// `None` if the device cannot read the column as `data_type`.
    pub fn of(column: &ColumnDescriptor, data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let same = Self::of_arrays(data_type).filter(|_| column.max_rep_level() == 0 && column.max_def_level() <= 1)?;
        let stored = |stored_as, stored_width| Self { stored_as, stored_width, ..same };
        let is_decimal = matches!(data_type, Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..));
        let length = u32::try_from(column.type_length()).unwrap_or(0);
        Some(match (column.physical_type(), data_type) {
            (Type::BOOLEAN, Boolean) | (Type::FLOAT, Float32) | (Type::DOUBLE, Float64) => same,
            (Type::INT32, Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | Date32 | Time32(_)) => {
                stored(StoredAs::Integer, 4)
            }
            (Type::INT64, Int64 | UInt64 | Date64 | Time64(_) | Timestamp(..) | Duration(_)) => {
                stored(StoredAs::Integer, 8)
            }
            (Type::INT32, _) if is_decimal => stored(StoredAs::Integer, 4),
            (Type::INT64, _) if is_decimal && same.width >= 8 => stored(StoredAs::Integer, 8),
            (Type::INT96, Timestamp(unit, _)) => Self { nanos_per_unit: nanos_in(unit), ..stored(StoredAs::Int96, 12) },
            (Type::FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(_) | Float16) if length == same.width => same,
            (Type::FIXED_LEN_BYTE_ARRAY, _) if is_decimal && (1..=same.width).contains(&length) => {
                stored(StoredAs::BigEndianInteger, length)
            }
            (Type::BYTE_ARRAY, Binary | LargeBinary | BinaryView) if column.converted_type() != ConvertedType::UTF8 => {
                same
            }
            (Type::BYTE_ARRAY, _) if same.is_string() => stored(StoredAs::Text, same.stored_width),
            _ => return None,
        })
    }

    /// For plain pages that are made of Arrow arrays.
    pub(super) fn of_arrays(data_type: &DataType) -> Option<Self> {
        let width = u32::try_from(device_width(data_type)?).ok()?;
        let (stored_as, stored_width) = match Storage::of(data_type)? {
            Storage::Bits => (StoredAs::Bit, 0),
            Storage::Fixed(_) => (StoredAs::Bytes, width),
            // A string takes at least its length.
            Storage::Strings(_) => (StoredAs::Binary, 4),
        };
        Some(Self { stored_as, stored_width, width, nanos_per_unit: 1 })
    }

    pub(super) fn is_string(&self) -> bool {
        matches!(self.stored_as, StoredAs::Binary | StoredAs::Text)
    }
}

fn nanos_in(unit: &TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}
