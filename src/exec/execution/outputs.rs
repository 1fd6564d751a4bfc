//! Output partitions that one execution produces together.

use std::fmt;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use parking_lot::Mutex;

/// By partition, the streams of the latest execution that nobody has asked for yet.
#[derive(Default)]
pub struct SharedOutputs(Mutex<Vec<Option<SendableRecordBatchStream>>>);

impl SharedOutputs {
    /// The stream of `partition`. The first request calls `start`, as does one for a partition that was taken before.
    pub fn take(
        &self,
        partition: usize,
        start: impl FnOnce() -> Result<Vec<SendableRecordBatchStream>>,
    ) -> Result<SendableRecordBatchStream> {
        let mut waiting = self.0.lock();
        if waiting.get(partition).is_none_or(Option::is_none) {
            *waiting = start()?.into_iter().map(Some).collect();
        }
        let stream = waiting.get_mut(partition).and_then(Option::take);
        stream.ok_or_else(|| internal_datafusion_err!("partition {partition} was not started"))
    }
}

impl fmt::Debug for SharedOutputs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SharedOutputs")
    }
}
