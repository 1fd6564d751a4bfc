//! A page as the device is told of it.

use std::ops::Range;

use bytemuck::NoUninit;

use crate::algorithm::decompress::Packed;

#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum ValueEncoding {
    Plain,
    Dictionary,
    RunLength,
    Delta,
    DeltaLength,
    DeltaPrefix,
    Split,
}

/// Where a page says which of its rows are null.
pub enum Levels {
    None,
    BeforeValues,
    Apart { bytes: Range<usize>, nulls: usize },
}

/// Its ranges are within the buffer that its chunk is uploaded in. Its sizes are below 2^31.
pub struct Page {
    /// Of a dictionary, its values.
    pub rows: usize,
    pub encoding: ValueEncoding,
    pub levels: Levels,
    pub body: Packed,
}

/// The pages of one column chunk.
#[derive(Default)]
pub struct Pages {
    pub dictionary: Option<Page>,
    pub data: Vec<Page>,
}
