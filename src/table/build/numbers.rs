//! Sends values of 2 to 16 bytes as their distances from a page's first value, where those are shorter.
//!
//! It works on bits and wraps around, so it is exact for any type of such a width.

use bytemuck::Pod;

use super::pages::{Page, write_pages};
use crate::algorithm::tuning::PAGE_ROWS;
use crate::device::{DevicePtr, DeviceResult, StagingWriter};

/// Whether columns of this width go up in pages.
pub(super) fn is_number(width: usize) -> bool {
    matches!(width, 2 | 4 | 8 | 16)
}

/// `arrays` hold `rows` values of `width` bytes in all. Returns the address of the table of pages.
pub(super) fn write_numbers<'a>(
    writer: &mut StagingWriter,
    width: usize,
    rows: usize,
    arrays: impl Iterator<Item = &'a [u8]>,
) -> DeviceResult<DevicePtr> {
    match width {
        2 => write::<2>(writer, rows, arrays),
        4 => write::<4>(writer, rows, arrays),
        8 => write::<8>(writer, rows, arrays),
        _ => write::<16>(writer, rows, arrays),
    }
}

fn write<'a, const WIDTH: usize>(
    writer: &mut StagingWriter,
    rows: usize,
    arrays: impl Iterator<Item = &'a [u8]>,
) -> DeviceResult<DevicePtr> {
    let mut scratch = vec![0u64; (rows.min(PAGE_ROWS) * WIDTH / 2).div_ceil(size_of::<u64>())];
    // Each page first tries the width that the last one needed. Once a page needs the full width, the rest go unpacked.
    let mut next_width = 1;
    write_pages(writer, arrays.map(|bytes| bytes.as_chunks::<WIDTH>().0), |writer, slices| {
        let (values, base) = (writer.start_section(), low_word(&slices[0].1[0]));
        let rows: usize = slices.iter().map(|(_, slice)| slice.len()).sum();
        while next_width < WIDTH {
            let width = next_width;
            next_width = narrow_fast(slices, base, width, &mut scratch);
            if next_width <= width {
                writer.write(&bytemuck::cast_slice(&scratch)[..rows * width])?;
                return Ok(Page { values, base, width: width as u64 });
            }
        }
        slices.iter().try_for_each(|(_, slice)| writer.write(slice.as_flattened()))?;
        Ok(Page { values, base, width: WIDTH as u64 })
    })
}

/// Up to the first 8 bytes, extended by their sign.
#[inline(always)]
fn low_word<const WIDTH: usize>(value: &[u8; WIDTH]) -> u64 {
    match *value.as_slice() {
        [a, b] => i16::from_le_bytes([a, b]) as u64,
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]) as u64,
        _ => value.first_chunk().map_or(0, |&word| u64::from_le_bytes(word)),
    }
}

type Slices<'a, const WIDTH: usize> = [(usize, &'a [[u8; WIDTH]])];

fn narrow_fast<const WIDTH: usize>(slices: &Slices<WIDTH>, base: u64, width: usize, out: &mut [u64]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<const WIDTH: usize>(slices: &Slices<WIDTH>, base: u64, width: usize, out: &mut [u64]) -> usize {
            narrow(slices, base, width, out)
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(slices, base, width, out) };
    }
    narrow(slices, base, width, out)
}

/// Writes the low `width` bytes of each distance from `base`, and returns the width that they need.
#[inline(always)]
fn narrow<const WIDTH: usize>(slices: &Slices<WIDTH>, base: u64, width: usize, out: &mut [u64]) -> usize {
    match width {
        1 => narrow_to(slices, base, out, |distance| distance as u8),
        2 => narrow_to(slices, base, out, |distance| distance as u16),
        4 => narrow_to(slices, base, out, |distance| distance as u32),
        _ => narrow_to(slices, base, out, |distance| distance),
    }
}

#[inline(always)]
fn narrow_to<const WIDTH: usize, Narrow: Pod>(
    slices: &Slices<WIDTH>,
    base: u64,
    out: &mut [u64],
    truncate: impl Fn(u64) -> Narrow,
) -> usize {
    let mut out: &mut [Narrow] = bytemuck::cast_slice_mut(out);
    // `changes` has each bit that differs from the one below it. `upper` is not 0 if a value needs its upper word.
    let (mut changes, mut upper) = (0, 0);
    for (_, slice) in slices {
        let slots;
        (slots, out) = out.split_at_mut(slice.len());
        for (slot, value) in slots.iter_mut().zip(*slice) {
            let low = low_word(value);
            let distance = low.wrapping_sub(base);
            changes |= distance ^ (distance << 1);
            if WIDTH == 16 {
                upper |= value.last_chunk().map_or(0, |&word| u64::from_le_bytes(word)).wrapping_add(low >> 63);
            }
            *slot = truncate(distance);
        }
    }
    let signed_bits = u64::BITS - changes.leading_zeros();
    if upper == 0 { (signed_bits as usize).div_ceil(8).next_power_of_two() } else { WIDTH }
}
