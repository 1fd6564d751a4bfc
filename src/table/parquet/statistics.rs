//! A chunk's statistics and column index, from the bounds of its pages. They equal those of the `parquet` crate.

use std::cmp::Ordering;

use parquet::basic::{BoundaryOrder, ConvertedType, Type};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnIndexBuilder, LevelHistogram};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

use super::pages::Page;
use super::physical::ValueOrder;

pub struct ChunkBounds<'a> {
    pub column: &'a ColumnDescriptor,
    pub order: Option<ValueOrder>,
    pub pages: &'a [Page<'a>],
}

/// A bound as it is written.
struct Bound {
    bytes: Vec<u8>,
    is_exact: bool,
}

impl ChunkBounds<'_> {
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.order.map_or(Ordering::Equal, |order| order.compare(a, b))
    }

    /// Strings are cut to `max_length`.
    pub fn statistics(&self, max_length: Option<usize>) -> Statistics {
        let side = |side: usize| self.pages.iter().filter_map(move |page| Some(page.bounds?[side]));
        let bounds = side(0).min_by(|a, b| self.compare(a, b)).zip(side(1).max_by(|a, b| self.compare(a, b)));
        let bounds = bounds.map(|(min, max)| self.written([min, max], max_length));
        match self.column.physical_type() {
            Type::BOOLEAN => Statistics::Boolean(self.typed(bounds, |bytes| bytes == [1])),
            Type::INT32 => Statistics::Int32(self.typed(bounds, |bytes| number(&bytes) as i32)),
            Type::INT64 => Statistics::Int64(self.typed(bounds, |bytes| number(&bytes) as i64)),
            Type::FLOAT => Statistics::Float(self.typed(bounds, |bytes| f32::from_bits(number(&bytes) as u32))),
            Type::DOUBLE => Statistics::Double(self.typed(bounds, |bytes| f64::from_bits(number(&bytes)))),
            Type::BYTE_ARRAY => Statistics::ByteArray(self.typed(bounds, ByteArray::from)),
            _ => Statistics::FixedLenByteArray(self.typed(bounds, Into::into)),
        }
    }

    fn typed<T>(&self, bounds: Option<[Bound; 2]>, decode: fn(Vec<u8>) -> T) -> ValueStatistics<T> {
        let nulls = Some(self.pages.iter().map(|page| page.nulls as u64).sum());
        let statistics = match bounds {
            None => ValueStatistics::new(None, None, None, nulls, false),
            Some([min, max]) => {
                ValueStatistics::new(Some(decode(min.bytes)), Some(decode(max.bytes)), None, nulls, false)
                    .with_min_is_exact(min.is_exact)
                    .with_max_is_exact(max.is_exact)
            }
        };
        statistics.with_backwards_compatible_min_max(self.column.sort_order().is_signed())
    }

    /// `None` if a page has values and no bounds, which an index cannot say.
    pub fn column_index(&self, max_length: Option<usize>) -> Result<Option<ColumnIndexMetaData>> {
        let (mut index, mut all_bounds) = (ColumnIndexBuilder::new(self.column.physical_type()), Vec::new());
        for page in self.pages {
            let [min, max] = match page.bounds {
                Some(bounds) => self.written(bounds, max_length).map(|bound| bound.bytes),
                None if page.nulls == page.rows => Default::default(),
                None => return Ok(None),
            };
            all_bounds.extend(page.bounds.map(|_| [min.clone(), max.clone()]));
            index.append(page.bounds.is_none(), min, max, page.nulls as i64);
            index.append_histograms(&None, &level_histogram(self.column, std::slice::from_ref(page)));
        }
        let never =
            |order| all_bounds.is_sorted_by(|a, b| (0..2).all(|side| self.compare(&a[side], &b[side]) != order));
        index.set_boundary_order(match () {
            _ if never(Ordering::Greater) => BoundaryOrder::ASCENDING,
            _ if never(Ordering::Less) => BoundaryOrder::DESCENDING,
            _ => BoundaryOrder::UNORDERED,
        });
        index.build().map(Some)
    }

    fn written(&self, [min, max]: [&[u8]; 2], max_length: Option<usize>) -> [Bound; 2] {
        let exact = |bytes: &[u8]| Bound { bytes: bytes.to_vec(), is_exact: true };
        match (self.order, max_length) {
            (Some(ValueOrder::Float), _) => {
                [zero_with_sign(min, 0x80), zero_with_sign(max, 0)].map(|bytes| exact(&bytes))
            }
            (Some(ValueOrder::Bytes), Some(length)) => {
                let is_text = self.column.converted_type() == ConvertedType::UTF8;
                let cut =
                    |bytes: &[u8], of_text: fn(&str) -> Option<Vec<u8>>, of_bytes: fn(&[u8]) -> Option<Vec<u8>>| {
                        let shorter = match str::from_utf8(bytes).ok().filter(|_| is_text) {
                            _ if bytes.len() <= length => None,
                            Some(text) => {
                                of_text(&text[..(0..=length).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)])
                            }
                            None => of_bytes(&bytes[..length]),
                        };
                        shorter.map_or_else(|| exact(bytes), |bytes| Bound { bytes, is_exact: false })
                    };
                [
                    cut(min, |prefix| (!prefix.is_empty()).then(|| prefix.into()), |prefix| Some(prefix.into())),
                    cut(max, text_above, bytes_above),
                ]
            }
            _ => [min, max].map(exact),
        }
    }
}

/// The nulls and the values of `pages`, unless the column has no levels.
pub fn level_histogram(column: &ColumnDescriptor, pages: &[Page]) -> Option<LevelHistogram> {
    let (rows, nulls) = pages.iter().fold((0, 0), |(rows, nulls), page| (rows + page.rows, nulls + page.nulls));
    (column.max_def_level() > 0).then(|| vec![nulls as i64, (rows - nulls) as i64].into())
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

/// The format wants -0 as a lower bound and +0 as an upper one, so that both zeros are within them.
fn zero_with_sign(float: &[u8], sign: u8) -> Vec<u8> {
    let mut float = float.to_vec();
    if let [low @ .., high @ (0 | 0x80)] = &mut float[..]
        && number(low) == 0
    {
        *high = sign;
    }
    float
}

/// A string above all that start with `prefix`, and no longer than that.
fn text_above(prefix: &str) -> Option<Vec<u8>> {
    prefix.char_indices().rev().find_map(|(start, last)| {
        let next = char::from_u32(u32::from(last) + 1).filter(|next| next.len_utf8() == last.len_utf8())?;
        Some(format!("{}{next}", &prefix[..start]).into_bytes())
    })
}

/// `prefix` plus one, as a big-endian number.
fn bytes_above(prefix: &[u8]) -> Option<Vec<u8>> {
    let (mut above, last) = (prefix.to_vec(), prefix.iter().rposition(|&byte| byte < u8::MAX)?);
    above[last] += 1;
    above[last + 1..].fill(0);
    Some(above)
}
