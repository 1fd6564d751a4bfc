//! One frame, as far as the host reads it.

use std::ops::Range;

use super::zstd::{self, ZstdBlock};
use crate::algorithm::tuning::MAX_FRAME_BYTES;

pub(super) enum Form {
    Stored,
    Snappy,
    Zstd(Vec<ZstdBlock>),
}

/// Some bytes of a buffer, and how they unpack.
pub struct Packed {
    pub(super) form: Form,
    pub(super) input: Range<usize>,
    /// Of the output.
    pub size: usize,
}

impl Packed {
    pub fn stored(input: Range<usize>) -> Self {
        Self { form: Form::Stored, size: input.len(), input }
    }

    /// `None` unless the device can try to make `size` bytes of this part of `buffer`.
    pub fn snappy(buffer: &[u8], input: Range<usize>, size: usize) -> Option<Self> {
        let frame = within_limits(buffer, &input, size)?;
        let varint_bytes = frame.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
        let (varint, elements) = frame.split_at(varint_bytes);
        let stated = varint.iter().rev().fold(0, |high, byte| high << 7 | usize::from(byte & 0x7f));
        (stated == size).then(|| match only_literal(elements) == Some(size) {
            true => Self::stored(input.end - size..input.end),
            false => Self { form: Form::Snappy, input: input.start + varint_bytes..input.end, size },
        })
    }

    /// As [`Self::snappy`].
    pub fn zstd(buffer: &[u8], input: Range<usize>, size: usize) -> Option<Self> {
        let blocks = zstd::read_frame(within_limits(buffer, &input, size)?, size)?;
        Some(Self { form: Form::Zstd(blocks), input, size })
    }

    /// Where the output stands in the buffer, if it does.
    pub fn in_place(&self) -> Option<usize> {
        matches!(self.form, Form::Stored).then_some(self.input.start)
    }
}

fn within_limits<'a>(buffer: &'a [u8], input: &Range<usize>, size: usize) -> Option<&'a [u8]> {
    buffer.get(input.clone()).filter(|_| size.max(input.len()) <= MAX_FRAME_BYTES)
}

/// The length of the literal that is all of `elements`. That is how Snappy stores a small page which it cannot shorten.
fn only_literal(elements: &[u8]) -> Option<usize> {
    let (tag, rest) = elements.split_first().filter(|(tag, _)| *tag & 3 == 0)?;
    let short = usize::from(tag >> 2);
    let (long, literal) = rest.split_at_checked(short.saturating_sub(59))?;
    let length = 1 + if long.is_empty() { short } else { zstd::little_endian(long) };
    (length == literal.len()).then_some(length)
}
