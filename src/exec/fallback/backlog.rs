//! The rows that were read for the GPU, and now wait for the stock nodes.

use crate::exec::batches::Batches;
use crate::exec::input::BufferedInput;

/// Streams that each keep their own rows charged. Each has its input partition, unless its rows are out of order.
#[derive(Default)]
pub struct Backlog(pub(super) Vec<(Option<usize>, Batches)>);

impl Backlog {
    pub fn of_partition(partition: usize, batches: Batches) -> Self {
        Self(vec![(Some(partition), batches)])
    }

    /// Adds rows that are no longer in their partitions or their order.
    pub fn push_unordered(&mut self, batches: Batches) {
        self.0.push((None, batches));
    }
}

impl From<BufferedInput> for Backlog {
    fn from(buffered: BufferedInput) -> Self {
        Self(buffered.groups.into_iter().map(|group| (group.partition, group.into_stream())).collect())
    }
}
