//! Makes a list of each group's members. The device has no lists, so their items come down at once, and become a host column.

use std::iter::{once, successors};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::future::join_all;

use super::members::Members;
use crate::device::{Stream, Workspace};
use crate::table::device_table::{DeviceTable, HostColumn};
use crate::table::error::{TableResult, invalid};
use crate::table::gather::{CHUNK_BYTES, Gather, OutputOptions};
use crate::table::order::RowOrder;
use crate::table::size::ArraySize;
use crate::table::transfer::Threads;

/// The rows whose lists make one array, unless one group has more. Numbers then come down in chunks of the usual size.
const ROWS_PER_ARRAY: usize = CHUNK_BYTES / size_of::<u128>();

/// `target`, which has a row for each group, with the lists as its column `result`.
pub fn with_lists(
    members: &Members,
    value: usize,
    list_type: &DataType,
    mut target: DeviceTable,
    result: usize,
) -> TableResult<DeviceTable> {
    let DataType::List(item) = list_type else { return Err(invalid(format!("{list_type} is no list"))) };
    let stream = members.ordered.stream;
    let first_ranks = members.first_ranks()?;
    if target.host_starts.last() != Some(&target.rows) {
        target.host_starts = match members.slots.0 {
            None => cut_into_arrays(&first_ranks),
            Some(_) => cut_into_arrays(&stream.read_many(members.groups.positions.ptr(), target.rows + 1)?),
        };
    }
    let lists = Arc::new(Lists {
        rows: members.rows()?,
        first_ranks,
        schema: schema_with(value, item),
        item: Arc::clone(item),
    });
    stream.synchronize()?;

    let client = stream.workspace().client();
    let threads = Threads::shared(client, target.host_starts.len() <= 2);
    let downloads = target.host_starts.windows(2).map(|ends| {
        let (lists, groups, workspace) = (Arc::clone(&lists), ends[0]..ends[1], Workspace::brief(client));
        threads.run(move || lists.download(Stream::new(&workspace)?, groups))
    });
    let arrays = pollster::block_on(join_all(downloads)).into_iter().collect::<TableResult<Arc<[ArrayRef]>>>()?;
    let mut size = ArraySize::default();
    arrays.iter().for_each(|array| size.add(array, &mut |_| true));
    target.host_columns.insert(result, HostColumn { arrays, size, sources: None });
    Ok(target)
}

/// The first group of each array, and then the number of groups. `first_slots` ends with the number of slots.
fn cut_into_arrays(first_slots: &[u32]) -> Arc<[usize]> {
    let next = |&group: &usize| {
        let end = first_slots[group] as usize + ROWS_PER_ARRAY;
        (group + 1 < first_slots.len())
            .then(|| (first_slots.partition_point(|&slot| slot as usize <= end) - 1).max(group + 1))
    };
    successors(Some(0), next).collect()
}

/// For a gather of only this column.
fn schema_with(column: usize, field: &FieldRef) -> SchemaRef {
    let placeholders = (0..column).map(|_| Arc::new(Field::new("", DataType::Null, true)));
    Arc::new(Schema::new(placeholders.chain(once(Arc::clone(field))).collect::<Vec<_>>()))
}

struct Lists {
    /// Of all members.
    rows: Arc<RowOrder>,
    first_ranks: Vec<u32>,
    schema: SchemaRef,
    item: FieldRef,
}

impl Lists {
    /// A group without members has no list.
    fn download(&self, stream: Stream, groups: Range<usize>) -> TableResult<ArrayRef> {
        let ranks = &self.first_ranks[groups.start..=groups.end];
        let items = self.items(stream, ranks[0] as usize..ranks[groups.len()] as usize)?;
        let offsets = OffsetBuffer::new(ranks.iter().map(|rank| (rank - ranks[0]) as i32).collect());
        let nulls =
            Some(NullBuffer::from_iter(offsets.lengths().map(|length| length > 0))).filter(|it| it.null_count() > 0);
        Ok(Arc::new(ListArray::try_new(Arc::clone(&self.item), offsets, items, nulls)?))
    }

    fn items(&self, stream: Stream, members: Range<usize>) -> TableResult<ArrayRef> {
        if members.is_empty() {
            return Ok(new_empty_array(self.item.data_type()));
        }
        stream.keep_alive(&self.rows);
        let rows = Arc::new(self.rows.slice(&stream, members)?);
        let gather = Gather::new(stream, rows, Arc::clone(&self.schema), OutputOptions::new(ROWS_PER_ARRAY))?;
        let chunks = (0..gather.chunk_count()).map(|index| gather.chunk(index)).collect::<TableResult<Vec<_>>>()?;
        let batches = chunks.iter().flat_map(|chunk| &chunk.batches);
        let pieces: Vec<&dyn Array> = batches.map(|batch| batch.column(batch.num_columns() - 1).as_ref()).collect();
        Ok(concat(&pieces)?)
    }
}
