//! Flat columns as they lie on the device.

use arrow::datatypes::DataType;

use super::error::{TableResult, invalid};
use crate::device::{DeviceBuffer, DevicePtr, Stream};

/// Bytes of a string on the device (`String` in `kernels/primitives/values.cuh`), and of an Arrow view.
pub const STRING_BYTES: usize = 16;
/// Strings up to this length are held within those bytes.
pub const INLINE_BYTES: usize = 12;

/// How Arrow delimits the strings of an array. The number is the bytes that this takes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Headers {
    Offsets32 = 4,
    Offsets64 = 8,
    Views = 16,
}

/// The physical form of a flat Arrow type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Bits,
    /// So many bytes a row. With 0, the column is only its validity.
    Fixed(usize),
    Strings(Headers),
}

impl Storage {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Null => Self::Fixed(0),
            Struct(fields) if fields.is_empty() => Self::Fixed(0),
            Boolean => Self::Bits,
            FixedSizeBinary(width) => Self::Fixed(usize::try_from(*width).ok()?),
            Utf8 | Binary => Self::Strings(Headers::Offsets32),
            LargeUtf8 | LargeBinary => Self::Strings(Headers::Offsets64),
            Utf8View | BinaryView => Self::Strings(Headers::Views),
            other => Self::Fixed(other.primitive_width()?),
        })
    }

    /// The bytes from one value to the next on the device, or 0 in a bitmap.
    pub fn stride(self) -> usize {
        match self {
            Self::Bits => 0,
            Self::Fixed(width) => width,
            Self::Strings(_) => STRING_BYTES,
        }
    }

    /// The size of the values of `rows` rows, without the bytes that strings point to.
    pub fn bytes(self, rows: usize) -> usize {
        if self == Self::Bits { bitmap_bytes(rows) } else { rows * self.stride() }
    }
}

/// Whether values of the type are numbers or bits, which are the same on the host and on the device.
pub fn is_scalar(data_type: &DataType) -> bool {
    data_type.is_primitive() || *data_type == DataType::Boolean
}

/// Whether values of the type are text or bytes of any length.
pub fn is_string(data_type: &DataType) -> bool {
    matches!(Storage::of(data_type), Some(Storage::Strings(_)))
}

/// Whether a column of the type is one leaf that serves as payload, and as a key with any options.
pub fn is_flat_or_dictionary(data_type: &DataType) -> bool {
    let values = if let DataType::Dictionary(_, values) = data_type { values } else { data_type };
    Storage::of(values).is_some_and(|storage| storage != Storage::Fixed(0))
}

pub fn fixed_width(data_type: &DataType) -> TableResult<usize> {
    data_type.primitive_width().ok_or_else(|| invalid(format!("{data_type} is not stored as a number")))
}

/// Bytes of a bitmap that kernels read and write in 32-bit words.
pub fn bitmap_bytes(rows: usize) -> usize {
    rows.div_ceil(32) * 4
}

/// All rows of one flat column.
pub struct DeviceColumn {
    pub data_type: DataType,
    pub storage: Storage,
    pub values: DeviceBuffer,
    /// Absent if no row is null.
    pub validity: Option<DeviceBuffer>,
    /// No string is longer than this.
    pub longest: usize,
}

impl DeviceColumn {
    /// With undefined values. If it is `nullable`, all rows start as valid.
    pub fn undefined(stream: &Stream, data_type: &DataType, rows: usize, nullable: bool) -> TableResult<Self> {
        let storage = Storage::of(data_type).ok_or_else(|| invalid(format!("{data_type} is not flat")))?;
        Ok(Self {
            data_type: data_type.clone(),
            storage,
            values: stream.allocate::<u8>(storage.bytes(rows))?,
            validity: nullable.then(|| stream.filled::<u8>(bitmap_bytes(rows), u8::MAX)).transpose()?,
            longest: 0,
        })
    }

    pub fn row_indices(values: DeviceBuffer) -> Self {
        Self {
            data_type: DataType::UInt32,
            storage: Storage::Fixed(size_of::<u32>()),
            values,
            validity: None,
            longest: 0,
        }
    }

    pub fn validity_ptr(&self) -> DevicePtr {
        (&self.validity).into()
    }
}
