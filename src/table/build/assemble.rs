//! The launch plan of `kernels/assemble.cuh`.

use arrow::datatypes::DataType;
use bytemuck::{Pod, Zeroable};

use super::numbers::is_number;
use super::piece::Piece;
use crate::algorithm::map_blocks;
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{DevicePtr, DeviceResult, Kernel, Stream};
use crate::table::column::{DeviceColumn, STRING_BYTES, Storage, bitmap_bytes};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PieceEntry {
    values: DevicePtr,
    heap: DevicePtr,
    first_row: u32,
    padding: u32,
}

#[repr(C)]
struct AssembleArgs {
    pieces: DevicePtr,
    validity: DevicePtr,
    out: DevicePtr,
    piece_count: u32,
    rows: u32,
    width: u32,
}

const ASSEMBLE_BITS: Kernel<AssembleArgs> = Kernel::new(c"assemble_bits", MAP_THREADS);
const ASSEMBLE_FIXED: Kernel<AssembleArgs> = Kernel::new(c"assemble_fixed", MAP_THREADS);
const ASSEMBLE_NUMBERS: Kernel<AssembleArgs> = Kernel::new(c"assemble_numbers", MAP_THREADS);
const ASSEMBLE_STRINGS: Kernel<AssembleArgs> = Kernel::new(c"assemble_strings", MAP_THREADS);

/// Joins pieces, each given with its rows, into one column.
pub(super) fn assemble(
    stream: &Stream,
    data_type: DataType,
    storage: Storage,
    pieces: &[(&Piece, usize)],
) -> DeviceResult<DeviceColumn> {
    let rows = pieces.iter().map(|(_, rows)| rows).sum();
    let join = |kernel, section: fn(&Piece) -> DevicePtr, validity, width: usize, bytes| {
        let mut next_row = 0;
        let entries = pieces.iter().map(|&(piece, rows)| {
            next_row += rows;
            PieceEntry { values: section(piece), heap: piece.heap, first_row: (next_row - rows) as u32, padding: 0 }
        });
        let entries = stream.write(&entries.collect::<Vec<_>>())?;
        let out = stream.allocate::<u8>(bytes)?;
        let args = AssembleArgs {
            pieces: entries.ptr(),
            validity,
            out: out.ptr(),
            piece_count: pieces.len() as u32,
            rows: rows as u32,
            width: width as u32,
        };
        // SAFETY: each piece was staged in the form that this kernel reads, and `out` has room for all rows.
        unsafe { stream.launch(kernel, map_blocks(rows), &args) }.map(|()| out)
    };
    let join_bits = |section| join(&ASSEMBLE_BITS, section, DevicePtr::NULL, 0, bitmap_bytes(rows));

    let has_nulls = pieces.iter().any(|(piece, _)| piece.validity != DevicePtr::NULL);
    let validity = has_nulls.then(|| join_bits(|piece| piece.validity)).transpose()?;
    let values = match storage {
        Storage::Bits => join_bits(|piece| piece.values),
        Storage::Fixed(0) => stream.allocate::<u8>(0),
        Storage::Fixed(width) => {
            let kernel = if is_number(width) { &ASSEMBLE_NUMBERS } else { &ASSEMBLE_FIXED };
            join(kernel, |piece| piece.values, DevicePtr::NULL, width, rows * width)
        }
        Storage::Strings(headers) => {
            join(&ASSEMBLE_STRINGS, |piece| piece.values, (&validity).into(), headers as usize, rows * STRING_BYTES)
        }
    }?;
    let longest = pieces.iter().map(|(piece, _)| piece.longest).max().unwrap_or(0);
    Ok(DeviceColumn { data_type, storage, values, validity, longest })
}
