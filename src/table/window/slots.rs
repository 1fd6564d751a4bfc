//! One order of a table, with what the windows over it share.

use std::ops::Deref;

use super::frames::find_frames;
use super::program::{Bound, Frame, Window};
use crate::algorithm::RawBitIndex;
use crate::device::{DeviceBuffer, DevicePtr, Stream};
use crate::table::error::TableResult;
use crate::table::key::SortKey;
use crate::table::order::{GroupedOrder, RowOrder};
use crate::table::totals::Totals;

/// A [`GroupedOrder`] whose groups are a window's partitions, and the frame of each slot.
pub struct Slots<'a> {
    pub grouped: GroupedOrder<'a>,
    /// Those of the last window that had any. They take too much memory to keep more.
    frames: Option<KnownFrames>,
}

struct KnownFrames {
    keys: [Vec<SortKey>; 2],
    frame: Frame,
    bounds: DeviceBuffer,
}

impl<'a> Slots<'a> {
    pub fn new(stream: &'a Stream, order: RowOrder) -> Self {
        Self { grouped: GroupedOrder::new(stream, order), frames: None }
    }

    pub fn partitions(&mut self, window: &Window) -> TableResult<RawBitIndex> {
        self.grouped.groups(&window.partition_by)
    }

    pub fn peers(&mut self, window: &Window) -> TableResult<RawBitIndex> {
        self.grouped.peers(&window.partition_by, &window.order_by)
    }

    /// A segment of slots for each slot. Queue the work that reads them before asking for others.
    pub fn frames(&mut self, window: &Window, frame: Frame) -> TableResult<DevicePtr> {
        let keys = [window.partition_by.clone(), window.order_by.clone()];
        if let Some(known) = self.frames.as_ref().filter(|known| known.keys == keys && known.frame == frame) {
            return Ok(known.bounds.ptr());
        }
        self.frames = None;
        let needs_peers = [frame.start, frame.end].iter().any(|end| matches!(end, Bound::Groups(_) | Bound::Range(_)));
        let peers = if needs_peers { self.peers(window)? } else { RawBitIndex::default() };
        let partitions = self.partitions(window)?;
        // SAFETY: both indexes are of this order, and the peers are there if a bound needs them.
        let bounds = unsafe { find_frames(self.stream, &self.order, partitions, peers, &window.order_by, frame) }?;
        Ok(self.frames.insert(KnownFrames { keys, frame, bounds }).bounds.ptr())
    }

    /// Has `compute` total the slots of each frame that have a value in the column `counted`.
    pub fn total<T>(
        &mut self,
        window: &Window,
        frame: Frame,
        counted: Option<usize>,
        compute: impl FnOnce(Totals) -> TableResult<T>,
    ) -> TableResult<T> {
        let frames = self.frames(window, frame)?;
        let valid = self.valid_slots(counted)?;
        // SAFETY: both are of this order.
        compute(unsafe { Totals::of_frames(self, frames, &valid) })
    }
}

impl<'a> Deref for Slots<'a> {
    type Target = GroupedOrder<'a>;

    fn deref(&self) -> &GroupedOrder<'a> {
        &self.grouped
    }
}
