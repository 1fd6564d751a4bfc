//! The launch plan of `kernels/parquet/dictionary.cuh`.

use bytes::Bytes;

use super::plain::{LENGTH_BYTES, PlainValues, RawPlainValues, split_values};
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, RawBitIndex, bit_width, map_blocks};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

#[derive(Clone, Copy)]
#[repr(C)]
struct DictionaryArgs {
    values: RawPlainValues,
    buckets: DevicePtr,
    ids: DevicePtr,
    first_bits: DevicePtr,
    firsts: RawBitIndex,
    bucket_mask: u32,
    longest: u32,
}

const INSERT_VALUES: Kernel<DictionaryArgs> = Kernel::new(c"insert_values", MAP_THREADS);
const MARK_FIRST_OCCURRENCES: Kernel<DictionaryArgs> = Kernel::new(c"mark_first_occurrences", MAP_THREADS);
const NUMBER_VALUES: Kernel<DictionaryArgs> = Kernel::new(c"number_values", MAP_THREADS);

/// The dictionary of a chunk's first values. From the first one that does not fit, all are PLAIN.
pub struct Dictionary {
    pub page: DictionaryPage,
    /// The values that it serves.
    pub values: usize,
    /// By value, its entry as a u32.
    pub ids: DeviceBuffer,
    /// The values that add an entry.
    pub firsts: BitIndex,
}

pub struct DictionaryPage {
    pub encoded: Bytes,
    pub entries: usize,
}

impl Dictionary {
    /// `None` if so few values repeat that a dictionary would make the chunk larger. There is at least one value.
    pub fn new(stream: &Stream, values: &PlainValues, max_bytes: usize) -> DeviceResult<Option<Self>> {
        let (bucket_count, blocks) = ((2 * values.count).next_power_of_two(), map_blocks(values.count));
        let (buckets, ids) = (stream.filled::<u32>(bucket_count, u8::MAX)?, stream.allocate::<u32>(values.count)?);
        let args = DictionaryArgs {
            values: values.raw(),
            buckets: buckets.ptr(),
            ids: ids.ptr(),
            first_bits: DevicePtr::NULL,
            firsts: RawBitIndex::default(),
            bucket_mask: (bucket_count - 1) as u32,
            longest: max_bytes as u32,
        };
        // SAFETY: the buckets are empty, there are twice as many as values, and each value has an id and a bit.
        // The second kernel writes its bitmap with `write_bitmap_tile`.
        let firsts = unsafe {
            stream.launch(&INSERT_VALUES, blocks, &args)?;
            let mark =
                |first_bits| stream.launch(&MARK_FIRST_OCCURRENCES, blocks, &DictionaryArgs { first_bits, ..args });
            BitIndex::new(stream, values.count, false, mark)?
        };

        let most = firsts.set_bits.min(max_bytes / values.width.unwrap_or(LENGTH_BYTES));
        // SAFETY: the positions are indices of the values.
        let encoded = unsafe { values.take(stream, &firsts.positions, most) }?.download(stream, 0..max_bytes)?;
        let (entries, bytes) = match values.width {
            Some(_) => (most, encoded.len()),
            None => split_values(&encoded, None)
                .fold((0, 0), |(count, bytes), entry| (count + 1, bytes + LENGTH_BYTES + entry.len())),
        };
        let served = stream.read::<u32>(firsts.positions.element::<u32>(entries))? as usize;
        let index_bytes = served * bit_width(entries as u64) as usize / 8;
        if bytes + index_bytes >= served * values.bytes.div_ceil(values.count) {
            return Ok(None);
        }

        // SAFETY: as above, and the bits have been counted.
        unsafe { stream.launch(&NUMBER_VALUES, blocks, &DictionaryArgs { firsts: firsts.raw(), ..args }) }?;
        let page = DictionaryPage { encoded: Bytes::copy_from_slice(&encoded[..bytes]), entries };
        Ok(Some(Self { page, values: served, ids, firsts }))
    }
}
