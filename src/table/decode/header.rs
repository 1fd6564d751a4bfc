//! Reads page headers, which are in Thrift's compact protocol. The `parquet` crate keeps its own reader private.

/// A header's own numbers. None is negative.
pub struct PageHeader {
    pub kind: PageKind,
    pub stored_size: usize,
    /// After decompression.
    pub size: usize,
    pub values: usize,
    pub encoding: usize,
}

pub enum PageKind {
    Dictionary,
    Version1 {
        level_encodings: [usize; 2],
    },
    /// Its levels come first, and are never compressed.
    Version2 {
        nulls: usize,
        repetition_bytes: usize,
        definition_bytes: usize,
        is_compressed: bool,
    },
}

/// The type of a field. A struct's fields are numbered from 1.
enum Wire {
    Bool,
    I32,
    I64,
    Binary,
    Struct(&'static [Wire]),
}

use Wire::{Binary, Bool, I32, I64, Struct};

const STATISTICS: Wire = Struct(&[Binary, Binary, I64, I64, Binary, Binary, Bool, Bool, I64]);
const VERSION_1: Wire = Struct(&[I32, I32, I32, I32, STATISTICS]);
const VERSION_2: Wire = Struct(&[I32, I32, I32, I32, I32, I32, Bool, STATISTICS]);
const DICTIONARY: Wire = Struct(&[I32, I32, Bool]);
const PAGE: &[Wire] = &[I32, I32, I32, I32, VERSION_1, Struct(&[]), DICTIONARY, VERSION_2];

impl PageHeader {
    /// Moves `bytes` past the header. `None` if that is corrupt, or has a field that the format lacks today.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let page = Fields::read(bytes, PAGE)?;
        let (id, details) = page.nested.as_ref()?;
        let (kind, encoding) = match (page.get(1)?, id) {
            (0, 5) => (PageKind::Version1 { level_encodings: [details.get(3)?, details.get(4)?] }, details.get(2)?),
            (2, 7) => (PageKind::Dictionary, details.get(2)?),
            // In a flat column every value is a row.
            (3, 8) if details.get(1) == details.get(3) => {
                let kind = PageKind::Version2 {
                    nulls: details.get(2)?,
                    definition_bytes: details.get(5)?,
                    repetition_bytes: details.get(6)?,
                    is_compressed: details.get(7) != Some(0),
                };
                (kind, details.get(4)?)
            }
            _ => return None,
        };
        Some(Self { kind, size: page.get(2)?, stored_size: page.get(3)?, values: details.get(1)?, encoding })
    }
}

#[derive(Default)]
struct Fields {
    /// By id, the Booleans and the 32-bit integers.
    numbers: [Option<i32>; 10],
    /// No struct of a header holds two others.
    nested: Option<(usize, Box<Fields>)>,
}

impl Fields {
    fn read(bytes: &mut &[u8], schema: &[Wire]) -> Option<Self> {
        let mut fields = Self::default();
        let mut id = 0;
        loop {
            let tag = *bytes.split_off_first()?;
            if tag == 0 {
                return Some(fields);
            }
            id += Some(usize::from(tag >> 4)).filter(|&step| step > 0)?;
            match (schema.get(id - 1)?, tag & 15) {
                (Bool, code @ (1 | 2)) => fields.numbers[id] = Some((code == 1).into()),
                (I32, 5) => {
                    let zigzag = u32::try_from(read_varint(bytes)?).ok()?;
                    fields.numbers[id] = Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
                }
                (I64, 6) => _ = read_varint(bytes)?,
                (Binary, 8) => {
                    let length = usize::try_from(read_varint(bytes)?).ok()?;
                    bytes.split_off(..length)?;
                }
                (Struct(schema), 12) if fields.nested.is_none() => {
                    fields.nested = Some((id, Box::new(Self::read(bytes, schema)?)));
                }
                _ => return None,
            }
        }
    }

    fn get(&self, id: usize) -> Option<usize> {
        self.numbers[id]?.try_into().ok()
    }
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
}
