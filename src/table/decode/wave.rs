//! Decompresses and decodes many chunks at once. The launch plan of `kernels/decode/pages.cuh`.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::NoUninit;

use super::columns::{Decoding, OpenColumn};
use super::format::ValueFormat;
use super::page::{Levels, Page, ValueEncoding};
use super::staging::StagedChunk;
use crate::algorithm::decompress::Unpacking;
use crate::algorithm::tuning::MAP_THREADS;
use crate::device::{ALIGNMENT, DeviceBuffer, DevicePtr, Kernel, Stream};
use crate::table::error::{TableError, TableResult, invalid};

#[derive(Clone, Copy, NoUninit)]
#[repr(u32)]
enum LevelPlace {
    None,
    BeforeValues,
    Apart,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct PageJob {
    levels: DevicePtr,
    values: DevicePtr,
    dictionary: DevicePtr,
    heap: DevicePtr,
    out: DevicePtr,
    validity: DevicePtr,
    format: ValueFormat,
    encoding: ValueEncoding,
    level_place: LevelPlace,
    levels_size: u32,
    values_size: u32,
    dictionary_size: u32,
    rows: u32,
    stated_nulls: u32,
    padding: u32,
}

#[repr(C)]
struct DecodeArgs {
    pages: DevicePtr,
    is_corrupt: DevicePtr,
    heap_sizes: DevicePtr,
}

const DECODE_PAGES: Kernel<DecodeArgs> = Kernel::new(c"decode_pages", MAP_THREADS);
const MEASURE_PREFIXED_PAGES: Kernel<DecodeArgs> = Kernel::new(c"measure_prefixed_pages", MAP_THREADS);

/// Writes each chunk's rows of its column, and waits.
pub fn decode_wave(stream: &Stream, table: &Arc<Decoding>, chunks: Vec<StagedChunk>) -> TableResult<()> {
    let chunks = Arc::new(chunks);
    stream.keep_alive(&chunks);
    stream.keep_alive(table);
    let mut wave = Wave::new(stream, &chunks)?;
    for chunk in chunks.iter() {
        wave.add(chunk, table.column(chunk.to)?)?;
    }
    let heaps = wave.run(stream)?;
    table.heaps.lock().extend(heaps);
    Ok(())
}

/// Hands out the parts of one buffer.
struct Arena {
    buffer: DeviceBuffer,
    used: usize,
}

impl Arena {
    /// With room for parts of these sizes.
    fn new(stream: &Stream, sizes: impl Iterator<Item = usize>) -> TableResult<Self> {
        Ok(Self { buffer: stream.allocate::<u8>(sizes.map(|size| size.next_multiple_of(ALIGNMENT)).sum())?, used: 0 })
    }

    fn take(&mut self, size: usize) -> DevicePtr {
        let start = self.buffer.ptr().offset(self.used);
        self.used += size.next_multiple_of(ALIGNMENT);
        assert!(self.used <= self.buffer.bytes(), "every part was announced");
        start
    }
}

/// Where the values of a page are read from.
#[derive(PartialEq)]
enum Home {
    /// At this offset of the upload.
    InPlace(usize),
    Scratch,
    /// Strings point into it, so it lasts as long as the table.
    Heap,
}

impl Home {
    fn of(page: &Page, format: ValueFormat) -> Self {
        match page.encoding {
            ValueEncoding::Plain | ValueEncoding::DeltaLength if format.is_string() => Self::Heap,
            _ => page.body.in_place().map_or(Self::Scratch, Self::InPlace),
        }
    }
}

struct Wave<'a> {
    scratch: Arena,
    heap: Arena,
    unpacking: Unpacking,
    dictionaries: Vec<PageJob>,
    pages: Vec<PageJob>,
    /// The pages that need a heap of their own, whose size only the device can find.
    prefixed: Vec<(PageJob, &'a OpenColumn)>,
}

fn decoded_size(chunk: &StagedChunk, page: &Page) -> usize {
    page.rows * chunk.format.width as usize
}

impl<'a> Wave<'a> {
    fn new(stream: &Stream, chunks: &[StagedChunk]) -> TableResult<Self> {
        let sizes_in = |home: Home| {
            let pages = chunks.iter().flat_map(|chunk| {
                chunk.pages.dictionary.iter().chain(&chunk.pages.data).map(|page| (Home::of(page, chunk.format), page))
            });
            pages.filter(move |(own, _)| *own == home).map(|(_, page)| page.body.size)
        };
        let dictionaries =
            chunks.iter().filter_map(|chunk| Some(decoded_size(chunk, chunk.pages.dictionary.as_ref()?)));
        Ok(Self {
            scratch: Arena::new(stream, sizes_in(Home::Scratch).chain(dictionaries))?,
            heap: Arena::new(stream, sizes_in(Home::Heap))?,
            unpacking: Unpacking::default(),
            dictionaries: Vec::new(),
            pages: Vec::new(),
            prefixed: Vec::new(),
        })
    }

    fn add(&mut self, chunk: &StagedChunk, column: &'a OpenColumn) -> TableResult<()> {
        let has_levels = chunk.pages.data.iter().any(|page| !matches!(page.levels, Levels::None));
        if chunk.format.width as usize != column.width || (has_levels && column.validity.is_none()) {
            return Err(invalid("a chunk does not suit its column"));
        }
        let dictionary = chunk.pages.dictionary.as_ref().map(|page| {
            let out = self.scratch.take(decoded_size(chunk, page));
            self.job(chunk, column, page, out)
        });
        self.dictionaries.extend(dictionary);

        let mut row = chunk.to.first_row;
        for page in &chunk.pages.data {
            let job = PageJob {
                validity: column.validity.as_ref().map_or(DevicePtr::NULL, |flags| flags.element::<u8>(row)),
                dictionary: dictionary.map_or(DevicePtr::NULL, |job| job.out),
                dictionary_size: dictionary.map_or(0, |job| job.rows),
                ..self.job(chunk, column, page, column.values.ptr().offset(row * column.width))
            };
            match page.encoding {
                ValueEncoding::DeltaPrefix => self.prefixed.push((job, column)),
                _ => self.pages.push(job),
            }
            row += page.rows;
        }
        column.decoded_rows.fetch_add(chunk.to.rows, Relaxed);
        Ok(())
    }

    /// Finds the page a home, and has it unpacked there.
    fn job(&mut self, chunk: &StagedChunk, column: &OpenColumn, page: &Page, out: DevicePtr) -> PageJob {
        let upload = chunk.buffer.ptr();
        let mut unpack_into = |arena: &mut Arena| {
            let place = arena.take(page.body.size);
            self.unpacking.add(&page.body, upload, place);
            place
        };
        let values = match Home::of(page, chunk.format) {
            Home::InPlace(offset) => upload.offset(offset),
            Home::Scratch => unpack_into(&mut self.scratch),
            Home::Heap => {
                column.held_bytes.fetch_add(page.body.size, Relaxed);
                unpack_into(&mut self.heap)
            }
        };
        let (level_place, levels, stated_nulls) = match &page.levels {
            Levels::None => (LevelPlace::None, 0..0, 0),
            Levels::BeforeValues => (LevelPlace::BeforeValues, 0..0, 0),
            Levels::Apart { bytes, nulls } => (LevelPlace::Apart, bytes.clone(), *nulls as u32),
        };
        PageJob {
            levels: upload.offset(levels.start),
            values,
            dictionary: DevicePtr::NULL,
            heap: DevicePtr::NULL,
            out,
            validity: DevicePtr::NULL,
            format: chunk.format,
            encoding: page.encoding,
            level_place,
            levels_size: levels.len() as u32,
            values_size: page.body.size as u32,
            dictionary_size: 0,
            rows: page.rows as u32,
            stated_nulls,
            padding: 0,
        }
    }

    /// Returns what the strings point into.
    fn run(self, stream: &Stream) -> TableResult<Vec<DeviceBuffer>> {
        let Self { scratch: _scratch, heap, unpacking, dictionaries, mut pages, prefixed } = self;
        let is_corrupt = stream.filled::<u32>(1, 0)?;
        // SAFETY: the stream keeps the uploads alive, and each page has a part of an arena.
        unsafe { unpacking.run(stream, is_corrupt.ptr()) }?;
        let mut heaps = vec![heap.buffer];
        if !prefixed.is_empty() {
            heaps.push(give_heaps(stream, &prefixed, &mut pages)?);
        }

        // A kernel lasts until its slowest block ends, so that one should start first.
        pages.sort_unstable_by_key(|page| Reverse(page.values_size));
        let jobs = write_jobs(stream, &[&dictionaries[..], &pages].concat())?;
        for (first, count) in [(0, dictionaries.len()), (dictionaries.len(), pages.len())] {
            let args = DecodeArgs {
                pages: jobs.element::<PageJob>(first),
                is_corrupt: is_corrupt.ptr(),
                heap_sizes: DevicePtr::NULL,
            };
            // SAFETY: each job's input has its stated size, and its output has room for its rows, by the invariant of
            // `StagedChunk` and the checks in `add`. The kernel takes any input, also the junk of a corrupt frame.
            unsafe { stream.launch(&DECODE_PAGES, count, &args) }?;
        }
        if stream.read::<u32>(is_corrupt.ptr())? == 0 { Ok(heaps) } else { Err(corrupt()) }
    }
}

fn corrupt() -> TableError {
    TableError::LeftToCpu("a Parquet page is unusual or corrupt".into())
}

fn write_jobs(stream: &Stream, jobs: &[PageJob]) -> TableResult<DeviceBuffer> {
    Ok(stream.write::<u8>(bytemuck::cast_slice(jobs))?)
}

/// Measures the strings of the `prefixed` pages, and adds each page to `pages` with room for them. Returns that room.
fn give_heaps(
    stream: &Stream,
    prefixed: &[(PageJob, &OpenColumn)],
    pages: &mut Vec<PageJob>,
) -> TableResult<DeviceBuffer> {
    let jobs = write_jobs(stream, &prefixed.iter().map(|(job, _)| *job).collect::<Vec<_>>())?;
    let sizes = stream.allocate::<u64>(prefixed.len())?;
    let args = DecodeArgs { pages: jobs.ptr(), is_corrupt: DevicePtr::NULL, heap_sizes: sizes.ptr() };
    // SAFETY: as for decoding them, and there is a size for each.
    unsafe { stream.launch(&MEASURE_PREFIXED_PAGES, prefixed.len(), &args) }?;
    let sizes = stream.read_many::<u64>(sizes.ptr(), prefixed.len())?;
    if sizes.iter().any(|&size| i32::try_from(size).is_err()) {
        return Err(corrupt());
    }

    let mut heap = Arena::new(stream, sizes.iter().map(|&size| size as usize))?;
    for ((job, column), size) in prefixed.iter().zip(sizes) {
        column.held_bytes.fetch_add(size as usize, Relaxed);
        pages.push(PageJob { heap: heap.take(size as usize), ..*job });
    }
    Ok(heap.buffer)
}
