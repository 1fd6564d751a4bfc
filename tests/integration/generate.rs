//! Seeded random types and arrays, with many ties, extreme values and junk under their nulls.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::*;
use rand::prelude::*;

pub fn flat_types() -> Vec<DataType> {
    use DataType::*;
    use TimeUnit::*;
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float16, Float32, Float64, Decimal32(9, 2), Decimal64(18, 2), Decimal128(38, 2), Decimal256(76, 2)]);
    types.extend([Date32, Date64, Time32(Second), Time32(Millisecond), Time64(Microsecond), Time64(Nanosecond)]);
    types.extend([Timestamp(Second, None), Timestamp(Nanosecond, Some("+02:00".into())), Duration(Millisecond)]);
    types.extend([IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval));
    types.extend([Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView]);
    types.extend([1, 3, 16, 21].map(FixedSizeBinary));
    types
}

fn field(name: &str, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, true))
}

/// One of each kind, over types that `inner` draws.
pub fn nested_types(mut inner: impl FnMut() -> DataType) -> Vec<DataType> {
    use DataType::*;
    let entries = Struct(vec![Arc::new(Field::new("key", Utf8, false)), field("value", inner())].into());
    let mut types = vec![Struct(vec![field("a", inner()), field("b", inner())].into())];
    types.extend([Int8, UInt16, Int32, UInt64].map(|key| Dictionary(key.into(), inner().into())));
    types.push(RunEndEncoded(Field::new("run_ends", Int32, false).into(), field("values", inner())));
    types.extend([List, LargeList, ListView, LargeListView].map(|list| list(field("item", inner()))));
    types.extend([FixedSizeList(field("item", inner()), 2), Map(Field::new("entries", entries, false).into(), false)]);
    types
}

/// It can be payload, but not a key.
pub fn union_type() -> DataType {
    let fields = [(3, field("number", DataType::Int32)), (5, field("text", DataType::Utf8))];
    DataType::Union(fields.into_iter().collect(), UnionMode::Sparse)
}

/// The same values without dictionaries or runs, at the top and within structs.
pub fn decode(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            take(&decode(dictionary.values()), dictionary.keys(), None).unwrap()
        }
        DataType::RunEndEncoded(..) => {
            let runs = array.as_run::<Int32Type>();
            let indices = UInt32Array::from_iter_values((0..runs.len()).map(|row| runs.get_physical_index(row) as u32));
            take(&decode(runs.values()), &indices, None).unwrap()
        }
        DataType::Struct(fields) => {
            let children: Vec<_> = array.as_struct().columns().iter().map(decode).collect();
            let fields = fields.iter().zip(&children).map(|(old, child)| field(old.name(), child.data_type().clone()));
            Arc::new(StructArray::new(fields.collect(), children, array.nulls().cloned()))
        }
        _ => Arc::clone(array),
    }
}

/// Draws the arrays of one column, which share a pool of values so that rows tie across batches.
pub struct Generator {
    random: StdRng,
    null_share: f64,
    /// Each value is a function of a number below this.
    distinct: u64,
    /// Chooses the shape of the values.
    style: u64,
}

impl Generator {
    pub fn new(random: &mut StdRng) -> Self {
        Self {
            null_share: *[0.0, 0.0, 0.02, 0.3, 0.3, 1.0].choose(random).unwrap(),
            distinct: *[1, 2, 7, 7, 100, 100, u64::MAX].choose(random).unwrap(),
            style: random.random_range(0..1 << 20),
            random: StdRng::from_rng(random),
        }
    }

    /// Often a slice of a longer array.
    pub fn array(&mut self, data_type: &DataType, rows: usize) -> ArrayRef {
        let (before, after) = match self.random.random_bool(0.5) {
            true => (self.random.random_range(0..20), self.random.random_range(0..2 * rows + 2)),
            false => (0, 0),
        };
        self.whole(data_type, before + rows + after).slice(before, rows)
    }

    fn whole(&mut self, data_type: &DataType, rows: usize) -> ArrayRef {
        use DataType::*;
        let nulls = self.nulls(rows);
        match data_type {
            Null => Arc::new(NullArray::new(rows)),
            Boolean => Arc::new(BooleanArray::new((0..rows).map(|_| self.value().random::<bool>()).collect(), nulls)),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => self.strings(data_type, rows, nulls),
            Struct(fields) => {
                let children = fields.iter().map(|field| self.array(field.data_type(), rows)).collect();
                Arc::new(StructArray::new(fields.clone(), children, nulls))
            }
            Dictionary(key_type, value_type) => self.dictionary(key_type, value_type, rows, nulls),
            RunEndEncoded(_, values) => {
                let ends: Vec<i32> =
                    (1..=rows as i32).filter(|&end| end == rows as i32 || self.random.random_bool(0.2)).collect();
                let values = self.array(values.data_type(), ends.len());
                Arc::new(RunArray::try_new(&Int32Array::from(ends), &values).unwrap())
            }
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
                let offsets = self.offsets(rows);
                let items = self.array(item.data_type(), offsets[rows] as usize);
                cast(&ListArray::new(Arc::clone(item), offsets, items, nulls), data_type).unwrap()
            }
            FixedSizeList(item, size) => {
                let items = self.array(item.data_type(), rows * *size as usize);
                Arc::new(FixedSizeListArray::try_new_with_length(Arc::clone(item), *size, items, nulls, rows).unwrap())
            }
            Map(entries, _) => {
                let Struct(fields) = entries.data_type() else { unreachable!() };
                let offsets = self.offsets(rows);
                let count = offsets[rows] as usize;
                let children = vec![self.strings(&Utf8, count, None), self.array(fields[1].data_type(), count)];
                let pairs = StructArray::new(fields.clone(), children, None);
                Arc::new(MapArray::new(Arc::clone(entries), offsets, pairs, nulls, false))
            }
            Union(fields, _) => {
                let ids = (0..rows).map(|_| fields.iter().choose(&mut self.random).unwrap().0).collect();
                let children = fields.iter().map(|(_, field)| self.array(field.data_type(), rows)).collect();
                Arc::new(UnionArray::try_new(fields.clone(), ids, None, children).unwrap())
            }
            FixedSizeBinary(width) => self.fixed(data_type, *width as usize, rows, nulls),
            _ => self.fixed(data_type, data_type.primitive_width().unwrap(), rows, nulls),
        }
    }

    /// A generator that spells out one value of the pool.
    fn value(&mut self) -> SmallRng {
        SmallRng::seed_from_u64(self.random.random_range(0..self.distinct) ^ self.style << 32)
    }

    fn nulls(&mut self, rows: usize) -> Option<NullBuffer> {
        let some = self.null_share > 0.0 && self.random.random_bool(0.8);
        some.then(|| (0..rows).map(|_| !self.random.random_bool(self.null_share)).collect())
    }

    fn offsets(&mut self, rows: usize) -> OffsetBuffer<i32> {
        OffsetBuffer::from_lengths((0..rows).map(|_| self.random.random_range(0..3)))
    }

    fn fixed(&mut self, data_type: &DataType, width: usize, rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let mut bytes = vec![0; rows * width];
        for slot in bytes.chunks_mut(width.max(1)) {
            let mut value = self.value();
            match self.style % 4 {
                0 => value.fill(slot),
                // Extremes: zeros of both signs, infinities, NaNs, and the ends of integer ranges.
                1 => {
                    slot.fill(*[0, 0xff].choose(&mut value).unwrap());
                    slot.iter_mut()
                        .rev()
                        .take(2)
                        .for_each(|byte| *byte = *[0, 0x7f, 0x80, 0xf0, 0xff].choose(&mut value).unwrap());
                }
                // Numbers around zero, of some width, whose low bits may be constant.
                _ => {
                    let number = (value.random::<i128>() >> (self.style / 4 % 128)) << (self.style / 512 % 2 * 5);
                    slot.iter_mut()
                        .enumerate()
                        .for_each(|(index, byte)| *byte = (number >> (8 * index).min(127)) as u8);
                }
            }
        }
        let data =
            ArrayData::builder(data_type.clone()).len(rows).add_buffer(Buffer::from_slice_ref(bytes)).nulls(nulls);
        make_array(data.build().unwrap())
    }

    fn strings(&mut self, data_type: &DataType, rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let (prefix, longest) = [(0, 3), (0, 12), (0, 16), (0, 40), (9, 6), (300, 20)][self.style as usize % 6];
        let string = |mut value: SmallRng| {
            let mut text = "p".repeat(if value.random_bool(0.9) { prefix } else { prefix / 2 });
            let end = text.len() + value.random_range(0..=longest);
            while let letter = *['\0', '\0', 'a', 'b', '\x7f', 'é'].choose(&mut value).unwrap()
                && text.len() + letter.len_utf8() <= end
            {
                text.push(letter);
            }
            text
        };
        let (offsets, bytes, _) = StringArray::from_iter_values((0..rows).map(|_| string(self.value()))).into_parts();
        let dense = cast(&StringArray::new(offsets, bytes, None), data_type).unwrap();
        make_array(dense.to_data().into_builder().nulls(nulls).build().unwrap())
    }

    /// Its values are in no order, and may repeat or be null.
    fn dictionary(
        &mut self,
        key_type: &DataType,
        value_type: &DataType,
        rows: usize,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let count = self.random.random_range(1..=120);
        let keys = UInt8Array::new((0..rows).map(|_| self.random.random_range(0..count)).collect(), nulls);
        let keys = cast(&keys, key_type).unwrap().to_data().into_builder();
        let values = self.array(value_type, count.into()).to_data();
        let data_type = DataType::Dictionary(key_type.clone().into(), value_type.clone().into());
        make_array(keys.data_type(data_type).child_data(vec![values]).build().unwrap())
    }
}

/// Arrow cannot join the batches of some types for DataFusion's sort and windows, which then fail.
pub fn within_stocks_limits(data_type: DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => DataType::Dictionary(DataType::Int32.into(), values),
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        other => other,
    }
}
