//! Keys with their values, and the kernels that come in one form for each width of key.

use std::ffi::CStr;
use std::mem;

use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

/// Unsigned keys below `2^bits`, in words of 4 bytes if they fit and else of 8, with u32 values.
pub struct Pairs {
    pub keys: DeviceBuffer,
    pub values: DeviceBuffer,
    /// Whether the values are 0, 1, 2, ..., and have not been written.
    pub numbered: bool,
    pub count: usize,
    pub bits: u32,
}

/// `Pairs` in `kernels/primitives/pairs.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RawPairs {
    keys: DevicePtr,
    values: DevicePtr,
}

fn key_bytes(bits: u32) -> usize {
    if bits <= u32::BITS { 4 } else { 8 }
}

impl Pairs {
    /// The contents are undefined.
    pub fn allocate(stream: &Stream, count: usize, bits: u32, numbered: bool) -> DeviceResult<Self> {
        let keys = stream.allocate::<u8>(count * key_bytes(bits))?;
        Ok(Self { keys, values: stream.allocate::<u32>(count)?, numbered, count, bits })
    }

    /// Allocates buffers for as many pairs as this has.
    pub(super) fn spare(&self, stream: &Stream) -> DeviceResult<Self> {
        Self::allocate(stream, self.count, self.bits, false)
    }

    pub fn key_bytes(&self) -> usize {
        key_bytes(self.bits)
    }

    pub(super) fn input(&self) -> RawPairs {
        RawPairs { keys: self.keys.ptr(), values: if self.numbered { DevicePtr::NULL } else { self.values.ptr() } }
    }

    /// For a kernel that writes every pair.
    pub(super) fn output(&mut self) -> RawPairs {
        self.numbered = false;
        self.input()
    }

    /// The input and output of a kernel that moves every pair to `spare`, which then trades places with `self`.
    pub(super) fn moving_to(&mut self, spare: &mut Self) -> (RawPairs, RawPairs) {
        mem::swap(self, spare);
        (spare.input(), self.output())
    }
}

/// A kernel that `KERNEL_FOR_KEYS` defines.
pub(super) struct KeyedKernel<Args> {
    narrow: Kernel<Args>,
    wide: Kernel<Args>,
}

impl<Args> KeyedKernel<Args> {
    pub const fn new(narrow: &'static CStr, wide: &'static CStr, threads: usize) -> Self {
        Self { narrow: Kernel::new(narrow, threads), wide: Kernel::new(wide, threads) }
    }

    pub fn of(&self, pairs: &Pairs) -> &Kernel<Args> {
        if pairs.key_bytes() == 4 { &self.narrow } else { &self.wide }
    }
}

/// [`Pairs`] for kernels that take either width. A word is a run's number above `key_bits` bits of key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Words {
    words: DevicePtr,
    rows: DevicePtr,
    bytes: u32,
    key_bits: u32,
}

impl Words {
    pub(super) fn of(pairs: &Pairs) -> Self {
        let RawPairs { keys: words, values: rows } = pairs.input();
        Self { words, rows, bytes: pairs.key_bytes() as u32, key_bits: pairs.bits }
    }

    pub(super) fn with_key_bits(self, key_bits: u32) -> Self {
        Self { key_bits, ..self }
    }
}
