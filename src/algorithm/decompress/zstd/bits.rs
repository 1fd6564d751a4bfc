//! The few bytes and bits that the host reads.

use bytemuck::{Pod, Zeroable};

/// Of at most eight bytes.
pub fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |high, &byte| high << 8 | usize::from(byte))
}

/// Up to 24 bits from `position` on, first bit lowest. Past the end they are zeros.
pub fn bits_at(bytes: &[u8], position: usize, count: u32) -> usize {
    let rest = bytes.get(position / 8..).unwrap_or_default();
    little_endian(&rest[..rest.len().min(4)]) >> (position % 8) & ((1 << count) - 1)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CodedStream {
    pub start: u32,
    pub bits: u32,
}

/// What is left of some part of a frame.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub bytes: &'a [u8],
    /// Within the frame.
    pub start: usize,
}

impl Section<'_> {
    pub fn take(&mut self, count: usize) -> Option<Self> {
        let (taken, rest) = self.bytes.split_at_checked(count)?;
        let taken = Self { bytes: taken, start: self.start };
        *self = Self { bytes: rest, start: self.start + count };
        Some(taken)
    }

    pub fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(little_endian(self.take(bytes)?.bytes))
    }

    /// The highest set bit marks the end of a stream.
    pub fn into_stream(self) -> Option<CodedStream> {
        let in_last_byte = self.bytes.last()?.checked_ilog2()?;
        Some(CodedStream { start: self.start as u32, bits: (self.bytes.len() as u32 - 1) * 8 + in_last_byte })
    }
}
