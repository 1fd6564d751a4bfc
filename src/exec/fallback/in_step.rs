//! Keeps the partitions of a backlog in step, as their scan would have.
//!
//! A backlog is replayed in no time. The stock sorter that starts first would fill a greedy pool before the others have
//! a batch to spill, and they would fail.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch::Sender;

use crate::exec::batches::Batches;

/// Each stream waits while it has given more rows than another. So all of them must be read side by side.
pub fn in_step(backlogs: Vec<Batches>) -> Vec<Batches> {
    let rows = Arc::new(Sender::new(vec![0; backlogs.len()]));
    let paced = backlogs.into_iter().enumerate().map(|(index, backlog)| {
        let next = async |(mut backlog, place): (Batches, Place)| {
            let is_last = |rows: &Vec<usize>| rows.iter().all(|&other| other >= rows[place.index]);
            let _ = place.rows.subscribe().wait_for(is_last).await;
            let Some(batch) = backlog.try_next().await? else { return Ok(None) };
            place.rows.send_modify(|rows| rows[place.index] += batch.num_rows());
            Ok(Some((batch, (backlog, place))))
        };
        stream::try_unfold((backlog, Place { rows: Arc::clone(&rows), index }), next).boxed()
    });
    paced.collect()
}

struct Place {
    /// How many each stream has given.
    rows: Arc<Sender<Vec<usize>>>,
    index: usize,
}

/// Nobody waits for a stream that has ended.
impl Drop for Place {
    fn drop(&mut self) {
        self.rows.send_modify(|rows| rows[self.index] = usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int32Array, RecordBatch};
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_partition_is_at_most_one_batch_ahead_until_the_others_end() {
        let batch = RecordBatch::try_from_iter([("a", Arc::new(Int32Array::from(vec![1, 2])) as _)]).unwrap();
        let backlog = |count| stream::iter(vec![batch.clone(); count]).map(Ok).boxed();
        let mut streams = in_step(vec![backlog(9), backlog(1), backlog(9)]);
        let ready = |stream: &mut Batches| std::iter::from_fn(|| stream.next().now_or_never().flatten()).count();
        assert_eq!([0, 0, 1, 2, 1, 0].map(|index| ready(&mut streams[index])), [1, 0, 1, 2, 0, 2]);
        streams.pop();
        assert_eq!(ready(&mut streams[0]), 6);
    }
}
