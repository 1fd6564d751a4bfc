//! The form in which one leaf is gathered.

use super::strings::SortedStrings;
use crate::device::{DeviceResult, Stream};
use crate::table::column::{Headers, INLINE_BYTES, STRING_BYTES, Storage};
use crate::table::order::RowOrder;

pub enum Form {
    Bits,
    Fixed(usize),
    Strings(SortedStrings),
}

/// How one leaf is gathered.
pub struct OutputColumn {
    pub form: Form,
    pub nullable: bool,
}

impl OutputColumn {
    /// `stream` keeps `order` alive.
    pub fn new(stream: &Stream, order: &RowOrder, leaf: usize) -> DeviceResult<Self> {
        let (column, indices) = (&order.table().leaves[&leaf], order.indices().ptr());
        let form = match column.storage {
            Storage::Bits => Form::Bits,
            Storage::Fixed(width) => Form::Fixed(width),
            // Inline strings are Arrow views as they stand.
            Storage::Strings(Headers::Views) if column.longest <= INLINE_BYTES => Form::Fixed(STRING_BYTES),
            Storage::Strings(headers) => {
                // SAFETY: an order has indices of its table's rows, and the gather holds it as long as this column.
                Form::Strings(unsafe {
                    SortedStrings::new(stream, column.values.ptr(), headers, indices, order.rows())
                }?)
            }
        };
        Ok(Self { form, nullable: column.validity.is_some() })
    }

    pub fn strings(&self) -> Option<&SortedStrings> {
        match &self.form {
            Form::Strings(strings) => Some(strings),
            _ => None,
        }
    }

    /// The bits of each row, without the bytes of strings.
    pub fn bits_per_row(&self) -> usize {
        usize::from(self.nullable)
            + match &self.form {
                Form::Bits => 1,
                Form::Fixed(width) => 8 * width,
                Form::Strings(strings) => 8 * strings.headers as usize,
            }
    }
}
