//! The launch plan of `kernels/fixed_keys.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::algorithm::tuning::{MAP_THREADS, PACK_MAX_FIELDS};
use crate::algorithm::{Continuation, Permutation, Round, TiedRows, Words, bit_width, map_blocks, reduce_blocks};
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy, Default)]
#[repr(u32)]
pub enum Encoding {
    #[default]
    Bit,
    Unsigned,
    Signed,
    Float,
    FloatWithOneZero,
    Bytes,
    SignFill,
}

/// Up to 8 bytes of each row of a column, which the kernels read as an unsigned number of the same order.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KeyPart {
    pub values: DevicePtr,
    pub validity: DevicePtr,
    pub stride: u32,
    pub bytes: u32,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct KeyRange {
    max: u64,
    inverted_min: u64,
    ones: u64,
    zeros: u64,
}

#[repr(C)]
struct MeasureArgs {
    part: KeyPart,
    range: DevicePtr,
    rows: u32,
}

/// The bits of a part in which rows differ.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KeyField {
    part: KeyPart,
    flip: u64,
    base: u64,
    shift: u32,
    pub bits: u32,
}

#[repr(C)]
struct PackFieldsArgs {
    tied: TiedRows,
    out: Words,
    fields: [KeyField; PACK_MAX_FIELDS],
    field_count: u32,
}

const MEASURE_KEY: Kernel<MeasureArgs> = Kernel::new(c"measure_key", MAP_THREADS);
const PACK_FIELDS: Kernel<PackFieldsArgs> = Kernel::new(c"pack_fields", MAP_THREADS);

impl KeyPart {
    fn measure(self, stream: &Stream, rows: usize) -> DeviceResult<KeyRange> {
        let range = stream.filled::<KeyRange>(1, 0)?;
        let args = MeasureArgs { part: self, range: range.ptr(), rows: rows as u32 };
        // SAFETY: a part is made from a column of `rows` rows, and lies within its stride.
        unsafe { stream.launch(&MEASURE_KEY, reduce_blocks(rows), &args) }?;
        stream.read(range.ptr())
    }

    pub fn is_all_zero(self, stream: &Stream, rows: usize) -> DeviceResult<bool> {
        Ok(self.measure(stream, rows)?.max == 0)
    }

    /// `None` if all valid rows are equal.
    pub fn narrow(self, stream: &Stream, rows: usize, descending: bool) -> DeviceResult<Option<KeyField>> {
        let KeyRange { max, inverted_min, ones, zeros } = self.measure(stream, rows)?;
        let (min, varying) = (!inverted_min, ones & zeros);
        Ok((varying != 0).then(|| {
            let shift = varying.trailing_zeros();
            let (flip, base) = if descending { (u64::MAX, !max) } else { (0, min) };
            KeyField { part: self, flip, base, shift, bits: bit_width((max - min) >> shift) }
        }))
    }
}

impl KeyField {
    /// The top `bits` bits, or all if there are no more, and what is left.
    pub fn split(self, bits: u32) -> (Self, Option<Self>) {
        match self.bits.saturating_sub(bits) {
            0 => (self, None),
            left => (Self { shift: self.shift + left, bits, ..self }, Some(Self { bits: left, ..self })),
        }
    }
}

/// Sorts the rows of `round` by `fields`, most significant first.
pub fn refine(
    stream: &Stream,
    permutation: &mut Permutation,
    round: Round,
    fields: &[KeyField],
    continuation: Continuation,
) -> DeviceResult<()> {
    let blocks = map_blocks(round.rows);
    let bits = fields.iter().map(|field| field.bits).sum();
    permutation.refine(round, bits, continuation, |tied, out| {
        let field_count = fields.len() as u32;
        let mut args = PackFieldsArgs { tied, out, fields: [KeyField::default(); PACK_MAX_FIELDS], field_count };
        args.fields[..fields.len()].copy_from_slice(fields);
        // SAFETY: the fields are of columns that have every tied row, and `out` has a word for each.
        unsafe { stream.launch(&PACK_FIELDS, blocks, &args) }
    })
}
