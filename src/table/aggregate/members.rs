//! The launch plan of `kernels/aggregate/members.cuh`.

use std::sync::Arc;

use arrow::datatypes::DataType;

use crate::algorithm::tuning::MAP_THREADS;
use crate::algorithm::{BitIndex, RawBitIndex, map_blocks, within_reach};
use crate::device::{DevicePtr, Kernel};
use crate::table::column::DeviceColumn;
use crate::table::error::TableResult;
use crate::table::order::{GroupedOrder, RowOrder, ValidSlots};
use crate::table::quantile::Quantile;
use crate::table::take::Sources;
use crate::table::totals::Totals;

#[derive(Default)]
#[repr(C)]
struct MemberArgs {
    order: DevicePtr,
    groups: RawBitIndex,
    members: RawBitIndex,
    peers: RawBitIndex,
    votes: DevicePtr,
    out: DevicePtr,
    steps: i64,
    fraction: f64,
    rows: u32,
    group_count: u32,
    run_count: u32,
}

const MARK_FIRST_MEMBERS: Kernel<MemberArgs> = Kernel::new(c"mark_first_members", MAP_THREADS);
const COUNT_MEMBERS: Kernel<MemberArgs> = Kernel::new(c"count_members", MAP_THREADS);
const FIND_FIRST_RANKS: Kernel<MemberArgs> = Kernel::new(c"find_first_ranks", MAP_THREADS);
const PICK_NTH_MEMBERS: Kernel<MemberArgs> = Kernel::new(c"pick_nth_members", MAP_THREADS);
const PICK_DISCRETE_PERCENTILES: Kernel<MemberArgs> = Kernel::new(c"pick_discrete_percentiles", MAP_THREADS);
const VOTE_FOR_MODES: Kernel<MemberArgs> = Kernel::new(c"vote_for_modes", MAP_THREADS);
const PICK_MODES: Kernel<MemberArgs> = Kernel::new(c"pick_modes", MAP_THREADS);

/// The slots of each group that one function takes into account.
///
/// Invariant: the indexes are of `ordered`, and so are any `peers` that a method is given. Launches rely on that.
pub struct Members<'a> {
    pub ordered: &'a GroupedOrder<'a>,
    pub groups: &'a BitIndex,
    pub slots: ValidSlots,
}

impl<'a> Members<'a> {
    /// The number of all members.
    pub fn len(&self) -> usize {
        self.slots.0.as_ref().map_or(self.ordered.rows(), |slots| slots.set_bits)
    }

    /// Keeps the first member of each run of `peers`.
    pub fn distinct(self, peers: &BitIndex) -> TableResult<Self> {
        let (stream, rows) = (self.ordered.stream, self.ordered.rows());
        // SAFETY: by the invariant, and the kernel writes its bitmap with `write_bitmap_tile`.
        let firsts = unsafe {
            let args = |out| MemberArgs { peers: peers.raw(), out, ..self.args() };
            BitIndex::new(stream, rows, false, |out| stream.launch(&MARK_FIRST_MEMBERS, map_blocks(rows), &args(out)))
        };
        Ok(Self { slots: ValidSlots(Some(firsts?)), ..self })
    }

    /// The rows of all members.
    pub fn rows(&self) -> TableResult<Arc<RowOrder>> {
        let (stream, order) = (self.ordered.stream, &self.ordered.order);
        Ok(Arc::new(match &self.slots.0 {
            // SAFETY: by the invariant.
            Some(slots) => unsafe { order.only(stream, slots) },
            None => order.slice(stream, 0..order.rows()),
        }?))
    }

    pub fn count(&self) -> TableResult<DeviceColumn> {
        self.for_each_group(&COUNT_MEMBERS, &DataType::Int64, self.groups.set_bits, self.args())
    }

    /// The members before each group, and then their number.
    pub fn first_ranks(&self) -> TableResult<Vec<u32>> {
        let count = self.groups.set_bits + 1;
        let ranks = self.for_each_group(&FIND_FIRST_RANKS, &DataType::UInt32, count, self.args())?;
        Ok(self.ordered.stream.read_many(ranks.values.ptr(), count)?)
    }

    pub fn nth(&self, n: i64) -> TableResult<Sources<'a>> {
        self.pick(&PICK_NTH_MEMBERS, MemberArgs { steps: within_reach(n), ..self.args() })
    }

    pub fn discrete_percentile(&self, fraction: f64) -> TableResult<Sources<'a>> {
        self.pick(&PICK_DISCRETE_PERCENTILES, MemberArgs { fraction, ..self.args() })
    }

    /// A member of the longest run of `peers`, and of the first such run.
    pub fn mode(&self, peers: &BitIndex) -> TableResult<Sources<'a>> {
        let stream = self.ordered.stream;
        let votes = stream.filled::<u64>(self.groups.set_bits, 0)?;
        let args =
            MemberArgs { peers: peers.raw(), run_count: peers.set_bits as u32, votes: votes.ptr(), ..self.args() };
        // SAFETY: by the invariant, and each group has a vote.
        unsafe { stream.launch(&VOTE_FOR_MODES, map_blocks(peers.set_bits), &args) }?;
        self.pick(&PICK_MODES, args)
    }

    pub fn quantile(&self, value: usize, quantile: Quantile) -> TableResult<DeviceColumn> {
        // SAFETY: by the invariant.
        unsafe { quantile.of_groups(self.ordered, self.groups, &self.slots, value) }
    }

    pub fn totals(&self) -> Totals<'_> {
        // SAFETY: by the invariant.
        unsafe { Totals::of_groups(self.ordered, self.groups, &self.slots) }
    }

    fn args(&self) -> MemberArgs {
        MemberArgs {
            order: self.ordered.indices(),
            groups: self.groups.raw(),
            members: self.slots.raw(),
            rows: self.ordered.rows() as u32,
            group_count: self.groups.set_bits as u32,
            ..MemberArgs::default()
        }
    }

    fn pick(&self, kernel: &Kernel<MemberArgs>, args: MemberArgs) -> TableResult<Sources<'a>> {
        let rows = self.for_each_group(kernel, &DataType::UInt32, self.groups.set_bits, args)?;
        Ok(Sources { table: self.ordered.table(), rows })
    }

    /// The kernel writes `count` values of this type.
    fn for_each_group(
        &self,
        kernel: &Kernel<MemberArgs>,
        data_type: &DataType,
        count: usize,
        args: MemberArgs,
    ) -> TableResult<DeviceColumn> {
        let out = DeviceColumn::undefined(self.ordered.stream, data_type, count, false)?;
        // SAFETY: by the invariant, and this file's callers name what their kernels write.
        unsafe {
            self.ordered.stream.launch(kernel, map_blocks(count), &MemberArgs { out: out.values.ptr(), ..args })
        }?;
        Ok(out)
    }
}
