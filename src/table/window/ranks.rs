//! The launch plan of `kernels/window/ranks.cuh`.

use arrow::datatypes::DataType;

use super::program::{RankFilter, Ranking, Window};
use super::slots::Slots;
use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, MAX_ROWS, RawBitIndex, map_blocks};
use crate::device::{DevicePtr, Kernel, Stream};
use crate::table::column::DeviceColumn;
use crate::table::error::{TableResult, invalid};
use crate::table::order::RowOrder;

#[repr(C)]
struct RankingArgs {
    order: DevicePtr,
    partitions: RawBitIndex,
    peers: RawBitIndex,
    out: DevicePtr,
    rows: u32,
    ranking: Ranking,
    buckets: u32,
    highest: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RankFilterArgs {
    order: DevicePtr,
    ranks: DevicePtr,
    kept: DevicePtr,
    least: u64,
    most: u64,
    rows: u32,
}

const RANK_ROWS: Kernel<RankingArgs> = Kernel::new(c"rank_rows", MAP_THREADS);
const FILTER_RANKS: Kernel<RankFilterArgs> = Kernel::new(c"filter_ranks", MAP_THREADS);

/// With a `highest` rank, all above it are `u64::MAX`.
pub fn rank(
    ordered: &mut Slots,
    window: &Window,
    ranking: Ranking,
    buckets: u64,
    highest: Option<u32>,
) -> TableResult<DeviceColumn> {
    let is_fraction = matches!(ranking, Ranking::PercentRank | Ranking::CumeDist);
    let mut column = ordered.new_column(if is_fraction { &DataType::Float64 } else { &DataType::UInt64 }, false)?;
    if highest.is_some() {
        column.values = ordered.stream.filled::<u64>(ordered.rows(), u8::MAX)?;
    }
    let needs_peers = !matches!(ranking, Ranking::RowNumber | Ranking::Ntile);
    let args = RankingArgs {
        order: ordered.indices(),
        partitions: ordered.partitions(window)?,
        peers: if needs_peers { ordered.peers(window)? } else { RawBitIndex::default() },
        out: column.values.ptr(),
        rows: ordered.rows() as u32,
        ranking,
        buckets: buckets.clamp(1, MAX_ROWS as u64) as u32,
        highest: highest.unwrap_or(u32::MAX),
    };
    // SAFETY: the indexes are of this order, and the column has 8 bytes for each row.
    unsafe { ordered.stream.launch(&RANK_ROWS, map_blocks(ordered.rows()), &args) }?;
    Ok(column)
}

/// The rows of `order` that pass all `filters`.
pub fn filter(stream: &Stream, order: RowOrder, filters: &[RankFilter]) -> TableResult<RowOrder> {
    if filters.is_empty() {
        return Ok(order);
    }
    stream.keep_alive(order.table());
    let indices = order.indices().ptr();
    let rows = order.rows();
    let launches = filters.iter().map(|filter| match order.table().flat_column(filter.column)? {
        ranks if ranks.data_type == DataType::UInt64 => {
            let (least, most) = filter.ranks.clone().into_inner();
            let ranks = ranks.values.ptr();
            Ok(RankFilterArgs { order: indices, ranks, kept: DevicePtr::NULL, least, most, rows: rows as u32 })
        }
        _ => Err(invalid("a rank filter needs a UInt64 column")),
    });
    let launches = launches.collect::<TableResult<Vec<_>>>()?;
    // SAFETY: each column has a u64 for each row. The kernel writes a bit for each slot, with `write_bitmap_tile`.
    let kept = unsafe {
        let launch = |args, kept| stream.launch(&FILTER_RANKS, map_blocks(rows), &RankFilterArgs { kept, ..args });
        BitIndex::new(stream, rows, true, |kept| launches.into_iter().try_for_each(|args| launch(args, kept)))
    }?;
    // SAFETY: the index has a bit for each slot.
    Ok(unsafe { order.only(stream, &kept) }?)
}
