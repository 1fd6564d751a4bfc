//! Sorts by a key of any length, one word a round: each round re-sorts only the rows that still tie.
//!
//! The kernels are in `kernels/ties.cuh`. The caller supplies each round's key bits.

use super::hybrid::sort_buckets;
use super::presorted::number_if_in_order;
use super::scan::{scan_blocks, tile_offsets};
use super::select::radix_select;
use super::tuning::{MAP_THREADS, MERGE_SORT_FAN_IN, ORDER_CHECK_MIN_KEYS, SCAN_THREADS};
use super::{Algorithm, BITONIC_MAX_KEYS, Pairs, Words, bit_width, map_blocks, merge_runs, row_numbers, sort};
use crate::device::{DeviceBuffer, DevicePtr, DeviceResult, Kernel, Stream};

/// Which runs of tied rows a round takes up.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Mark {
    Tied = 1,
    /// Those whose last word said that its key goes on.
    Open = 2,
}

/// The rows of a round, as kernels take them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TiedRows {
    order: DevicePtr,
    slots: DevicePtr,
    runs: DevicePtr,
    count: u32,
}

/// What follows a round.
#[derive(Clone, Copy)]
pub enum Continuation {
    /// Rows that still tie stay as they are.
    None,
    NextKey,
    /// The same key goes on where a word's bits under `mask` equal `bits`.
    SameKeyWhere {
        mask: u32,
        bits: u32,
    },
}

#[repr(C)]
struct SelectTiesArgs {
    marks: DevicePtr,
    tile_sums: DevicePtr,
    slots: DevicePtr,
    runs: DevicePtr,
    count: u32,
    mark: Mark,
}

#[repr(C)]
struct SettleArgs {
    tied: TiedRows,
    sorted: Words,
    order: DevicePtr,
    marks: DevicePtr,
    open_mask: u32,
    open_bits: u32,
}

#[repr(C)]
struct RankArgs {
    marks: DevicePtr,
    order: DevicePtr,
    tile_sums: DevicePtr,
    ranks: DevicePtr,
    examples: DevicePtr,
    count: u32,
}

const COUNT_TIES: Kernel<SelectTiesArgs> = Kernel::new(c"count_ties", SCAN_THREADS);
const SELECT_TIES: Kernel<SelectTiesArgs> = Kernel::new(c"select_ties", SCAN_THREADS);
const SETTLE_TIES: Kernel<SettleArgs> = Kernel::new(c"settle_ties", MAP_THREADS);
const COUNT_DISTINCT: Kernel<RankArgs> = Kernel::new(c"count_distinct", SCAN_THREADS);
const WRITE_RANKS: Kernel<RankArgs> = Kernel::new(c"write_ranks", SCAN_THREADS);

/// The distinct keys, numbered in order.
pub struct Ranks {
    /// Each row's number, as a u32.
    pub of_rows: DeviceBuffer,
    /// For each number, the last row that has it, as a u32.
    pub examples: DeviceBuffer,
    pub distinct: usize,
}

/// The rows that are still to be told apart.
pub struct Round {
    pub rows: usize,
    pub runs: usize,
    /// Each row's slot and run. The first round takes all rows as one run, and has neither.
    slots_and_runs: Option<(DeviceBuffer, DeviceBuffer)>,
}

impl Round {
    fn run_bits(&self) -> u32 {
        bit_width(self.runs as u64 - 1)
    }

    /// The bits of a word that the run's number leaves for the key: at least 34.
    pub fn key_bits(&self) -> u32 {
        u64::BITS - self.run_bits()
    }
}

/// An order of rows that rounds refine. Rows that tie keep the order of their indices.
pub struct Permutation<'a> {
    stream: &'a Stream,
    rows: usize,
    /// Rows that cannot be among this many first ones may be dropped.
    limit: usize,
    /// The bounds of the stretches of rows that are each in order already. It may be empty.
    presorted: &'a [u32],
    /// Absent before the first round.
    order: Option<DeviceBuffer>,
    /// Absent before the first round and after the last.
    marks: Option<DeviceBuffer>,
}

impl<'a> Permutation<'a> {
    pub fn new(stream: &'a Stream, rows: usize, limit: usize, presorted: &'a [u32]) -> Self {
        Self { stream, rows, limit, presorted, order: None, marks: None }
    }

    /// The next round, unless no rows with `mark` are left.
    pub fn select(&self, mark: Mark) -> DeviceResult<Option<Round>> {
        let (stream, rows) = (self.stream, self.rows);
        let Some(marks) = &self.marks else {
            let is_first = self.order.is_none() && rows > 1;
            return Ok(is_first.then_some(Round { rows, runs: 1, slots_and_runs: None }));
        };

        let tiles = scan_blocks(rows);
        let mut args = SelectTiesArgs {
            marks: marks.ptr(),
            tile_sums: DevicePtr::NULL,
            slots: DevicePtr::NULL,
            runs: DevicePtr::NULL,
            count: rows as u32,
            mark,
        };
        let (_offsets, tally) = tile_offsets(stream, tiles, |tile_sums| {
            args.tile_sums = tile_sums;
            // SAFETY: there is a mark for each row, and a sum for each tile.
            unsafe { stream.launch(&COUNT_TIES, tiles, &args) }
        })?;
        let (rows, runs) = (tally as u32 as usize, (tally >> 32) as usize);
        if rows == 0 {
            return Ok(None);
        }

        let buffers = (stream.allocate::<u32>(rows)?, stream.allocate::<u32>(rows)?);
        (args.slots, args.runs) = (buffers.0.ptr(), buffers.1.ptr());
        // SAFETY: both buffers have room for the rows that the last kernel counted.
        unsafe { stream.launch(&SELECT_TIES, tiles, &args) }?;
        Ok(Some(Round { rows, runs, slots_and_runs: Some(buffers) }))
    }

    /// Sorts each run of `round` by the `key_bits` bits a row that `pack` queues a kernel to write.
    pub fn refine(
        &mut self,
        round: Round,
        key_bits: u32,
        continuation: Continuation,
        pack: impl FnOnce(TiedRows, Words) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        let (stream, count) = (self.stream, round.rows);
        let (slots, runs) = match &round.slots_and_runs {
            Some((slots, runs)) => (slots.ptr(), runs.ptr()),
            None => (DevicePtr::NULL, DevicePtr::NULL),
        };
        let mut tied = TiedRows { order: (&self.order).into(), slots, runs, count: count as u32 };

        let mut pairs = Pairs::allocate(stream, count, round.run_bits() + key_bits, self.order.is_none())?;
        pack(tied, Words::of(&pairs).with_key_bits(key_bits))?;
        // Selecting costs about two passes of the sort, so it must drop a good share.
        if self.order.is_none() && (1..=count / 2).contains(&self.limit) {
            pairs = radix_select(stream, &pairs, self.limit)?;
            self.rows = pairs.count;
            tied.count = pairs.count as u32;
        }
        let is_first_of_all_rows = self.order.is_none() && pairs.count == count;
        let sorted = if pairs.numbered && count >= ORDER_CHECK_MIN_KEYS && number_if_in_order(stream, &mut pairs)? {
            pairs
        } else if is_first_of_all_rows && (3..=MERGE_SORT_FAN_IN + 1).contains(&self.presorted.len()) {
            // Rows in order of their keys are in order of their first words.
            merge_runs(stream, pairs, self.presorted.to_vec())?
        } else if round.runs > 1 && count / round.runs <= BITONIC_MAX_KEYS {
            // The words are in order of their runs already, so short runs need only be sorted on chip.
            sort_buckets(stream, pairs, key_bits)?
        } else {
            sort(stream, pairs, Algorithm::Auto)?
        };

        match continuation {
            Continuation::None => self.marks = None,
            _ if self.marks.is_none() => self.marks = Some(stream.allocate::<u8>(self.rows)?),
            _ => {}
        }
        let (open_mask, open_bits) = match continuation {
            Continuation::SameKeyWhere { mask, bits } => (mask, bits),
            _ => (0, u32::MAX),
        };
        let args = SettleArgs {
            tied,
            sorted: Words::of(&sorted),
            order: tied.order,
            marks: (&self.marks).into(),
            open_mask,
            open_bits,
        };
        if self.order.is_some() || self.marks.is_some() {
            // SAFETY: `sorted` has a word for each tied row, whose slots lie within the order and the marks.
            unsafe { stream.launch(&SETTLE_TIES, map_blocks(tied.count as usize), &args) }?;
        }
        self.order.get_or_insert(sorted.values);
        Ok(())
    }

    /// The row at each place, as u32 indices.
    pub fn into_order(self) -> DeviceResult<DeviceBuffer> {
        self.order.map_or_else(|| row_numbers(self.stream, self.rows), Ok)
    }

    /// The last round must not have been [`Continuation::None`], which forgets the ties.
    pub fn into_ranks(mut self) -> DeviceResult<Ranks> {
        let (stream, rows, marks) = (self.stream, self.rows, self.marks.take());
        let order = self.into_order()?;
        let of_rows = stream.allocate::<u32>(rows)?;
        let tiles = scan_blocks(rows);
        let mut args = RankArgs {
            marks: (&marks).into(),
            order: order.ptr(),
            tile_sums: DevicePtr::NULL,
            ranks: of_rows.ptr(),
            examples: DevicePtr::NULL,
            count: rows as u32,
        };
        let (_offsets, highest_rank) = tile_offsets(stream, tiles, |tile_sums| {
            args.tile_sums = tile_sums;
            // SAFETY: there is a mark for each row, if any, and a sum for each tile.
            unsafe { stream.launch(&COUNT_DISTINCT, tiles, &args) }
        })?;
        let distinct = highest_rank as usize + 1;
        let examples = stream.allocate::<u32>(distinct)?;
        args.examples = examples.ptr();
        // SAFETY: `of_rows` has room for each row, and `examples` for each rank that the last kernel counted.
        unsafe { stream.launch(&WRITE_RANKS, tiles, &args) }?;
        Ok(Ranks { of_rows, examples, distinct })
    }
}
