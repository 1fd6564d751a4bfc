//! What goes through Ballista's shuffle: parcels, each of which is one row there and holds many rows of one range.
//!
//! The shuffle hashes, copies and compresses row by row. Parcels spare it that work, and are [packed](super::packing) smaller.
//!
//! Each routing partition holds up to 32 MiB of rows to fill them, if the memory pool allows.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

use super::packing::pack;
use crate::table::{HostRows, InputSize, ViewBuffers, is_overflow};

/// The shuffle counts a parcel as a row, so its usual batches would hold a whole range.
pub const PARCELS_PER_BATCH: usize = 8;
/// Only a parcel of one row is larger. A batch of them then fits a gRPC message.
const MAX_PARCEL_BYTES: usize = 1 << 20;
/// Parcels are made as the shuffle asks for them, so many bytes at a time, since rows that share long values grow when they are packed.
const BYTES_AT_A_TIME: usize = 4 << 20;

/// The rows, which may be no bytes at all; the two fields of the [`Sender`]; and the [tag](super::tags).
pub static PARCELS: LazyLock<SchemaRef> = LazyLock::new(|| {
    let numbers = ["splitters", "attempt", "tag"].map(|name| Field::new(name, DataType::UInt64, false));
    Arc::new(Schema::new(Vec::from_iter([Field::new("rows", DataType::LargeBinary, false)].into_iter().chain(numbers))))
});

/// What the shuffle hashes.
pub fn by_tag() -> Vec<Arc<dyn PhysicalExpr>> {
    let last = PARCELS.fields().len() - 1;
    vec![Arc::new(Column::new(PARCELS.field(last).name(), last))]
}

/// One run of one routing partition.
#[derive(Clone, Copy)]
pub struct Sender {
    /// The fingerprint of the splitters that it used.
    pub splitters: u64,
    /// A random number.
    pub attempt: u64,
}

/// The sender and the packed rows of each parcel.
pub fn open(parcels: &RecordBatch) -> impl Iterator<Item = (Sender, &[u8])> {
    let number = |column: usize, parcel| parcels.column(column).as_primitive::<UInt64Type>().value(parcel);
    (0..parcels.num_rows()).map(move |parcel| {
        let sender = Sender { splitters: number(1, parcel), attempt: number(2, parcel) };
        (sender, parcels.column(0).as_binary::<i64>().value(parcel))
    })
}

/// Makes the parcels of some batches.
pub struct Packer {
    sender: Sender,
    /// By column, the array of each batch.
    columns: Vec<Vec<ArrayRef>>,
    /// The first row of each batch, as `rows` counts them.
    starts: Vec<usize>,
    rows: Vec<u32>,
    /// The tag and the part of `rows` of each parcel that is still to be made. The next is the last.
    pending: Vec<(u64, Range<usize>)>,
}

impl Packer {
    /// `ranges` has the tag of each range that gets a parcel, and its rows, which count through all `batches`.
    pub fn new(
        sender: Sender,
        batches: &[RecordBatch],
        ranges: impl Iterator<Item = (u64, Vec<u32>)>,
        max_rows: usize,
    ) -> Self {
        let (mut columns, mut starts, mut bytes) = (Vec::new(), vec![0], 0);
        for batch in batches {
            columns.resize(batch.num_columns(), Vec::new());
            columns.iter_mut().zip(batch.columns()).for_each(|(arrays, array)| arrays.push(Arc::clone(array)));
            starts.push(starts[starts.len() - 1] + batch.num_rows());
            bytes += InputSize::bytes_of(batch.columns());
        }
        // With rows of the average size a parcel is half full, so that few have to be halved.
        let all_rows = starts[starts.len() - 1];
        let parcel_rows = (MAX_PARCEL_BYTES / 2 * all_rows / bytes.max(1)).clamp(1, max_rows);
        let (mut rows, mut pending) = (Vec::with_capacity(all_rows), Vec::new());
        for (tag, of_range) in ranges {
            let (count, parcels) = (of_range.len(), of_range.len().div_ceil(parcel_rows).max(1));
            let bound = |parcel: usize| rows.len() + count * parcel / parcels;
            pending.extend((0..parcels).map(|parcel| (tag, bound(parcel)..bound(parcel + 1))));
            rows.extend(of_range);
        }
        pending.reverse();
        Self { sender, columns, starts, rows, pending }
    }

    /// `None` if the rows are too much for one parcel.
    fn gather(&self, rows: &[u32]) -> Result<Option<Vec<ArrayRef>>> {
        let located = HostRows::locate(&self.starts, rows);
        let columns = self.columns.iter().map(|arrays| located.gather(arrays, ViewBuffers::Compact));
        match columns.collect::<Result<Vec<_>, _>>() {
            Ok(columns) => {
                Ok((rows.len() == 1 || InputSize::bytes_of(&columns) <= MAX_PARCEL_BYTES).then_some(columns))
            }
            Err(error) if rows.len() > 1 && is_overflow(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn next_parcels(&mut self) -> Result<RecordBatch> {
        let (mut bytes, mut offsets, mut tags) = (Vec::new(), vec![0], Vec::new());
        while bytes.len() < BYTES_AT_A_TIME
            && let Some((tag, part)) = self.pending.pop()
        {
            if !part.is_empty() {
                let Some(columns) = self.gather(&self.rows[part.clone()])? else {
                    let middle = part.start.midpoint(part.end);
                    self.pending.extend([(tag, middle..part.end), (tag, part.start..middle)]);
                    continue;
                };
                pack(&columns, &mut bytes)?;
            }
            offsets.push(bytes.len() as i64);
            tags.push(tag);
        }
        // The shuffle keeps them, and counts their capacity.
        bytes.shrink_to_fit();
        let rows = LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?;
        let numbers = [vec![self.sender.splitters; tags.len()], vec![self.sender.attempt; tags.len()], tags];
        let numbers = numbers.map(|numbers| Arc::new(UInt64Array::from(numbers)) as ArrayRef);
        Ok(RecordBatch::try_new(Arc::clone(&PARCELS), [Arc::new(rows) as _].into_iter().chain(numbers).collect())?)
    }
}

impl Iterator for Packer {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.pending.is_empty()).then(|| self.next_parcels())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{DictionaryArray, Int8Array, StringArray, StringViewArray};
    use datafusion::arrow::compute::cast;
    use datafusion::arrow::datatypes::Int8Type;

    use super::*;
    use crate::ballista::ranges::packing::unpack;

    /// Packs all rows for one range, checks that they come back in order, and returns the size of each parcel.
    fn parcel_sizes(arrays: Vec<ArrayRef>) -> Vec<usize> {
        let texts = |batches: &[RecordBatch]| -> Vec<_> {
            let arrays = batches.iter().map(|batch| cast(batch.column(0), &DataType::Utf8).unwrap());
            arrays.flat_map(|it| Vec::from_iter(it.as_string::<i32>().iter().flatten().map(str::to_owned))).collect()
        };
        let batches = Vec::from_iter(arrays.into_iter().map(|it| RecordBatch::try_from_iter([("x", it)]).unwrap()));
        let rows = Vec::from_iter(0..texts(&batches).len() as u32);
        let packer = Packer::new(Sender { splitters: 1, attempt: 2 }, &batches, [(7, rows)].into_iter(), 8192);
        let parcels: Vec<_> = packer.map(Result::unwrap).collect();
        let parcels: Vec<_> = parcels.iter().flat_map(open).map(|(_, bytes)| bytes).collect();
        let unpacked: Vec<_> = parcels.iter().map(|bytes| unpack(bytes, batches[0].schema_ref()).unwrap()).collect();
        assert!(texts(&unpacked) == texts(&batches));
        parcels.iter().map(|bytes| bytes.len()).collect()
    }

    #[test]
    fn long_values_that_lie_together_are_divided_among_parcels() {
        let text = |row: usize| if row < 100 { format!("{row:50000}") } else { row.to_string() };
        let sizes = parcel_sizes(vec![Arc::new(StringArray::from_iter_values((0..5000).map(text)))]);
        assert!(sizes.iter().all(|&size| size < MAX_PARCEL_BYTES + 1000), "{sizes:?}");
        let huge = StringViewArray::from_iter_values(["a".repeat(3 * MAX_PARCEL_BYTES), "b".into()]);
        assert_eq!(parcel_sizes(vec![Arc::new(huge)]).len(), 2);
    }

    #[test]
    fn dictionaries_that_overflow_their_keys_together_are_divided_among_parcels() {
        let dictionary = |first: usize| {
            let words = StringArray::from_iter_values((first..first + 100).map(|word| word.to_string()));
            Arc::new(DictionaryArray::<Int8Type>::new(Int8Array::from_iter_values(0..100), Arc::new(words))) as _
        };
        assert!(parcel_sizes([0, 100, 200].map(dictionary).into()).len() >= 3);
    }
}
