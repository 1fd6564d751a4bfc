//! Writes values that the host has as pages, so that they reach their rows as all others do.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{cast, filter};
use arrow::datatypes::DataType;

use super::format::{StoredAs, ValueFormat};
use super::page::{Levels, Page, Pages, ValueEncoding};
use crate::algorithm::decompress::Packed;
use crate::table::error::{TableError, TableResult, invalid};

/// Pages, and their buffer.
pub struct PageWriter {
    pub format: ValueFormat,
    pub pages: Pages,
    pub bytes: Vec<u8>,
}

impl PageWriter {
    pub fn new(data_type: &DataType) -> TableResult<Self> {
        let format = ValueFormat::of_arrays(data_type).ok_or_else(|| invalid(format!("{data_type} is not flat")))?;
        Ok(Self { format, pages: Pages::default(), bytes: Vec::new() })
    }

    pub fn add_array(&mut self, array: &ArrayRef) -> TableResult<()> {
        let rows = array.len();
        let (levels, body) = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => (Levels::None, self.write_plain(array)?),
            Some(nulls) => {
                let bytes = self.write_run(rows.div_ceil(8) << 1 | 1, &nulls.inner().sliced());
                let values = filter(array, &BooleanArray::from(nulls.inner().clone()))?;
                (Levels::Apart { bytes, nulls: nulls.null_count() }, self.write_plain(&values)?)
            }
        };
        self.pages.data.push(Page { rows, encoding: ValueEncoding::Plain, levels, body });
        Ok(())
    }

    /// Adds the one value of `constant` for so many rows. It takes the chunk's dictionary.
    pub fn add_constant(&mut self, constant: &ArrayRef, rows: usize) -> TableResult<()> {
        let page = if constant.is_null(0) {
            let levels = Levels::Apart { bytes: self.write_run(rows << 1, &[0]), nulls: rows };
            Page { rows, encoding: ValueEncoding::Plain, levels, body: Packed::stored(0..0) }
        } else {
            let body = self.write_plain(constant)?;
            self.pages.dictionary = Some(Page { rows: 1, encoding: ValueEncoding::Plain, levels: Levels::None, body });
            // The indices have no bits.
            self.bytes.push(0);
            let run = self.write_run(rows << 1, &[]);
            Page {
                rows,
                encoding: ValueEncoding::Dictionary,
                levels: Levels::None,
                body: Packed::stored(run.start - 1..run.end),
            }
        };
        self.pages.data.push(page);
        Ok(())
    }

    fn write_run(&mut self, mut header: usize, values: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        while header >= 0x80 {
            self.bytes.push(header as u8 | 0x80);
            header >>= 7;
        }
        self.bytes.push(header as u8);
        self.bytes.extend(values);
        start..self.bytes.len()
    }

    /// `array` has no nulls.
    fn write_plain(&mut self, array: &ArrayRef) -> TableResult<Packed> {
        let start = self.bytes.len();
        match self.format.stored_as {
            StoredAs::Bit => self.bytes.extend(array.as_boolean().values().sliced().as_slice()),
            StoredAs::Binary => {
                for value in cast(array, &DataType::LargeBinary)?.as_binary::<i64>().iter().flatten() {
                    self.bytes.extend((value.len() as u32).to_le_bytes());
                    self.bytes.extend(value);
                }
            }
            _ => {
                let (data, width) = (array.to_data(), self.format.width as usize);
                self.bytes.extend(&data.buffers()[0][data.offset() * width..][..data.len() * width]);
            }
        }
        match i32::try_from(self.bytes.len() - start) {
            Ok(_) => Ok(Packed::stored(start..self.bytes.len())),
            Err(_) => Err(TableError::LeftToCpu("a batch has over 2 GiB in one column".into())),
        }
    }
}
