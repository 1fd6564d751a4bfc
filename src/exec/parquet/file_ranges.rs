//! Cuts an order on the device into the rows of each file.
//!
//! A file ends where the first key changes, or where any key does if that would take over twice the soft maximum of rows.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use super::file_sizes::{FileSizes, Keys};
use crate::device::Stream;
use crate::table::{Gather, OutputOptions, RowOrder, SortKey, TableError, TableResult};

/// Files with disjoint ranges of `keys`. Without keys, a file may end at any row.
pub fn by_range(
    stream: &Stream,
    order: &RowOrder,
    keys: &[SortKey],
    sizes: FileSizes,
) -> TableResult<Vec<Range<usize>>> {
    let mut files = Vec::new();
    let mut start = 0;
    let mut of_first_key = None;
    let mut of_any_key = None;
    while start < order.rows() {
        let next_change = |which, from| {
            let (changes, keys) = match which {
                _ if keys.is_empty() => return Ok(from),
                Keys::First => (&mut of_first_key, &keys[..1]),
                Keys::Any => (&mut of_any_key, keys),
            };
            let changes = match changes {
                Some(known) => known,
                None => changes.insert(order.boundaries(stream, keys, None)?),
            };
            Ok::<_, TableError>(changes.next_set(stream, start + from)? - start)
        };
        let end = start + sizes.cut(0, order.rows() - start, next_change)?;
        files.push(start..end);
        start = end;
    }
    Ok(files)
}

/// An order in which the rows of each partition are together.
pub struct Partitions {
    pub order: Arc<RowOrder>,
    pub rows: Vec<Range<usize>>,
    /// The first row of each.
    pub examples: Vec<RecordBatch>,
}

/// `examples` has the columns that those need. `None` if there are more than `most` partitions.
pub fn by_partition(
    stream: Stream,
    sorted: &Arc<RowOrder>,
    partition_keys: &[SortKey],
    examples: SchemaRef,
    most: usize,
) -> TableResult<Option<Partitions>> {
    let order = sorted.then_sorted_by(&stream, partition_keys)?;
    let starts = order.boundaries(&stream, partition_keys, None)?;
    if starts.set_bits > most {
        return Ok(None);
    }
    let bounds: Vec<u32> = stream.read_many(starts.positions.ptr(), starts.set_bits + 1)?;
    let rows = bounds.windows(2).map(|ends| ends[0] as usize..ends[1] as usize).collect();

    // SAFETY: the boundaries are of this order, and both were made on this stream.
    let first_rows = Arc::new(unsafe { order.only(&stream, &starts) }?);
    let gather = Gather::new(stream, first_rows, examples, OutputOptions::new(starts.set_bits))?;
    let chunks = (0..gather.chunk_count()).map(|index| gather.chunk(index)).collect::<TableResult<Vec<_>>>()?;
    Ok(Some(Partitions {
        order: Arc::new(order),
        rows,
        examples: chunks.into_iter().flat_map(|chunk| chunk.batches).collect(),
    }))
}
