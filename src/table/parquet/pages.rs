//! The launch plan of `kernels/parquet/pages.cuh` and `bounds.cuh`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::dictionary::{Dictionary, DictionaryPage};
use super::physical::{Physical, ValueOrder, Widening};
use super::plain::{PlainValues, RawPlainValues, split_values};
use crate::algorithm::tuning::{MAP_THREADS, PAGE_HAS_BOUNDS, PAGE_HAS_NAN};
use crate::algorithm::{BitIndex, RawBitIndex, bit_width};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, HostBuffer, Kernel, Stream};

const WARP_LANES: usize = 32;
/// Values are packed in groups of so many.
const PACKED_GROUP: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DataPage {
    plain_start: u64,
    levels_start: u64,
    packed_start: u64,
    first_row: u32,
    first_value: u32,
    bit_width: u32,
    levels_bytes: u32,
    packed_bytes: u32,
    bound_flags: u32,
}

#[repr(C)]
struct PageArgs {
    values: RawPlainValues,
    defined: RawBitIndex,
    firsts: RawBitIndex,
    ids: DevicePtr,
    pages: DevicePtr,
    page_count: DevicePtr,
    levels: DevicePtr,
    packed: DevicePtr,
    rows: u32,
    packed_values: u32,
    max_bit_width: u32,
    max_rows: u32,
    max_bytes: u32,
}

#[repr(C)]
struct BoundsArgs {
    values: RawPlainValues,
    pages: DevicePtr,
    bounds: DevicePtr,
    order: ValueOrder,
}

const PLAN_PAGES: Kernel<PageArgs> = Kernel::new(c"plan_pages", WARP_LANES);
const ENCODE_PAGES: Kernel<PageArgs> = Kernel::new(c"encode_pages", WARP_LANES);
const BOUND_PAGES: Kernel<BoundsArgs> = Kernel::new(c"bound_pages", MAP_THREADS);

/// What the pages of a column are to be like.
#[derive(Clone, Copy)]
pub struct PageFormat {
    /// Without an order, pages get no bounds.
    pub physical: Physical,
    pub has_levels: bool,
    /// At least 1, and at most 2^30.
    pub max_rows: usize,
    /// The same, of the values of a page that has more than one.
    pub max_bytes: usize,
}

/// The pages of one chunk, on the host and not yet compressed. The values of plain pages are still on the device.
pub struct Pages {
    pub dictionary: Option<DictionaryPage>,
    /// With the one after the last.
    pages: Vec<DataPage>,
    levels: Option<HostBuffer>,
    packed: HostBuffer,
    /// Two values a page, or none at all.
    bounds: Vec<Vec<u8>>,
}

pub struct Page<'a> {
    pub rows: usize,
    pub nulls: usize,
    pub levels: Option<&'a [u8]>,
    /// That of its values, if they are indices into the dictionary.
    pub bit_width: Option<u8>,
    /// Its indices or booleans. Plain pages have none, and follow all others.
    pub packed: Option<&'a [u8]>,
    /// Where its values are in the PLAIN encoding of all.
    pub plain: Range<usize>,
    /// The least and the greatest value.
    pub bounds: Option<[&'a [u8]; 2]>,
    pub has_nan: bool,
}

impl Page<'_> {
    /// What a data page of version 1 has before its values.
    pub fn prefix(&self) -> Vec<u8> {
        let mut prefix = Vec::new();
        if let Some(levels) = self.levels {
            prefix.extend((levels.len() as u32).to_le_bytes());
            prefix.extend(levels);
        }
        prefix.extend(self.bit_width);
        prefix
    }
}

/// The part of the PLAIN encoding that consecutive pages have.
pub fn plain_part(pages: &[Page]) -> Range<usize> {
    pages.first().zip(pages.last()).map_or(0..0, |(first, last)| first.plain.start..last.plain.end)
}

impl Pages {
    /// # Safety
    /// `defined` has a bit for each of `rows`, and a set one for each of `values`. Without it, each row has a value.
    /// `dictionary` is of those values, and so is the format.
    pub unsafe fn encode(
        stream: &Stream,
        format: PageFormat,
        rows: usize,
        defined: Option<&BitIndex>,
        values: &PlainValues,
        dictionary: Option<Dictionary>,
    ) -> DeviceResult<Self> {
        let (packed_values, max_bit_width) = match &dictionary {
            Some(dictionary) => (dictionary.values, bit_width(dictionary.page.entries as u64 - 1).max(1)),
            None => (if format.physical.widening == Widening::Bit { values.count } else { 0 }, 1),
        };
        // A page that is cut for its bytes has, with the next one, more than the limit.
        let most_pages = rows.min(rows / format.max_rows + 2 * values.bytes / format.max_bytes + 3);
        let room = |items: usize, width: u32| {
            stream.allocate::<u8>((items / PACKED_GROUP + most_pages) * (width as usize + 1))
        };
        let (levels, packed) =
            (format.has_levels.then(|| room(rows, 1)).transpose()?, room(packed_values, max_bit_width)?);
        let (pages, page_count) = (stream.allocate::<DataPage>(most_pages + 1)?, stream.allocate::<u32>(1)?);
        let args = PageArgs {
            values: values.raw(),
            defined: defined.map(BitIndex::raw).unwrap_or_default(),
            firsts: dictionary.as_ref().map(|dictionary| dictionary.firsts.raw()).unwrap_or_default(),
            ids: dictionary.as_ref().map_or(DevicePtr::NULL, |dictionary| dictionary.ids.ptr()),
            pages: pages.ptr(),
            page_count: page_count.ptr(),
            levels: (&levels).into(),
            packed: packed.ptr(),
            rows: rows as u32,
            packed_values: packed_values as u32,
            max_bit_width,
            max_rows: format.max_rows as u32,
            max_bytes: format.max_bytes as u32,
        };
        // SAFETY: by the caller's contract, and there is room for the most pages that there can be.
        unsafe { stream.launch(&PLAN_PAGES, 1, &args) }?;
        let count = stream.read::<u32>(page_count.ptr())? as usize;
        // SAFETY: as above, and each page has the room that `room_before` gives it.
        unsafe { stream.launch(&ENCODE_PAGES, 2 * count, &args) }?;
        let bounds = match format.physical.order.filter(|_| values.count > 0) {
            // SAFETY: these pages have been planned for these values.
            Some(order) => unsafe { find_bounds(stream, values, order, &pages, count) }?,
            None => Vec::new(),
        };

        let pages: Vec<DataPage> = stream.read_many(pages.ptr(), count + 1)?;
        let packed_end = pages
            .iter()
            .filter(|page| page.bit_width > 0)
            .map(|page| page.packed_start as usize + page.packed_bytes as usize);
        Ok(Self {
            dictionary: dictionary.map(|dictionary| dictionary.page),
            levels: levels
                .map(|levels| stream.read_pinned(levels.ptr(), pages[count].levels_start as usize))
                .transpose()?,
            packed: stream.read_pinned(packed.ptr(), packed_end.max().unwrap_or(0))?,
            pages,
            bounds,
        })
    }

    pub fn downloaded_bytes(&self) -> usize {
        let dictionary = self.dictionary.as_ref().map_or(0, |page| page.encoded.len());
        dictionary + self.levels.as_ref().map_or(0, |levels| levels.len()) + self.packed.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Page<'_>> {
        self.pages.iter().zip(&self.pages[1..]).enumerate().map(move |(index, (page, next))| {
            let rows = (next.first_row - page.first_row) as usize;
            let has = |flag: usize| page.bound_flags as usize & flag != 0;
            Page {
                rows,
                nulls: rows - (next.first_value - page.first_value) as usize,
                levels: self
                    .levels
                    .as_ref()
                    .map(|levels| &levels[page.levels_start as usize..][..page.levels_bytes as usize]),
                bit_width: (self.dictionary.is_some() && page.bit_width > 0).then_some(page.bit_width as u8),
                packed: (page.bit_width > 0)
                    .then(|| &self.packed[page.packed_start as usize..][..page.packed_bytes as usize]),
                plain: page.plain_start as usize..next.plain_start as usize,
                bounds: has(PAGE_HAS_BOUNDS).then(|| [0, 1].map(|side| &self.bounds[2 * index + side][..])),
                has_nan: has(PAGE_HAS_NAN),
            }
        })
    }
}

/// Sets each page's flags, and returns two values for each.
///
/// # Safety
/// `pages` has `count` pages of `values` and the one after the last. There is at least one value.
unsafe fn find_bounds(
    stream: &Stream,
    values: &PlainValues,
    order: ValueOrder,
    pages: &DeviceBuffer,
    count: usize,
) -> DeviceResult<Vec<Vec<u8>>> {
    let indices = stream.allocate::<u32>(2 * count)?;
    let args = BoundsArgs { values: values.raw(), pages: pages.ptr(), bounds: indices.ptr(), order };
    // SAFETY: by the caller's contract, and the kernel writes the index of a value for each of its blocks.
    let bounds = unsafe {
        stream.launch(&BOUND_PAGES, 2 * count, &args)?;
        values.take(stream, &indices, 2 * count)?
    };
    Ok(split_values(&bounds.download(stream, 0..bounds.bytes)?, bounds.width).map(Vec::from).collect())
}
