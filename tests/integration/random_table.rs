//! A seeded random table with a column for each role in a window or an aggregate.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::{DataType, TimeUnit, i256};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_gpu_sort::GpuTable;
use rand::prelude::*;

use crate::definitions::array_of_integers;
use crate::generate::{Generator, flat_types, nested_types, within_stocks_limits};
use crate::harness::*;
use crate::resident::table_with_decoys;

pub const ID: usize = 0;
pub const PARTITION: usize = 1;
pub const ORDER: usize = 2;
pub const RANGE: usize = 3;
pub const ANY: usize = 4;
pub const FLAT: usize = 5;
pub const SUMMED: usize = 6;
pub const AVERAGED: usize = 7;
pub const FILTER: usize = 8;
pub const TEXT: usize = 9;
pub const INTEGER: usize = 10;

/// The table's batches, and each column as one plain array.
pub struct Table {
    pub batches: Vec<RecordBatch>,
    pub columns: Vec<ArrayRef>,
}

fn flat_type(random: &mut StdRng) -> DataType {
    flat_types()[1..].choose(random).unwrap().clone()
}

/// Of the first `kinds` nested types, or flat.
fn any_type(random: &mut StdRng, kinds: usize) -> DataType {
    let nested = nested_types(|| flat_type(random))[..kinds].choose(random).unwrap().clone();
    if random.random_bool(0.3) { nested } else { flat_type(random) }
}

/// Numbers near zero, or near an end of an integer type. Floats are whole quarters, so that their sums are exact.
fn modest_numbers(random: &mut StdRng, data_type: &DataType, rows: usize, spread: i128, centre: i128) -> ArrayRef {
    let values = (0..rows).map(|_| random.random_bool(0.9).then(|| centre + random.random_range(-spread..=spread)));
    match data_type {
        DataType::Float64 => Arc::new(values.map(|value| Some(value? as f64 / 4.0)).collect::<Float64Array>()),
        _ => array_of_integers(&values.map(|value| value.map(i256::from_i128)).collect::<Vec<_>>(), data_type),
    }
}

pub fn draw_table(random: &mut StdRng, is_for_device: bool) -> Table {
    use DataType::*;
    let decimals = [Decimal32(5, 2), Decimal64(12, 2), Decimal128(15, 2), Decimal128(34, 3), Decimal256(50, 1)];
    let of = |random: &mut StdRng, types: &[DataType]| [types, &decimals].concat().choose(random).unwrap().clone();
    let range = of(random, &[Int8, UInt8, Int16, Int32, UInt32, Int64, UInt64, Float64]);
    let range_centre =
        if range.is_signed_integer() && random.random() { 1 << (8 * range.primitive_width().unwrap() - 1) } else { 0 };
    let summed = of(random, &[Int64, UInt64, Float64, Duration(TimeUnit::Second)]);
    let averaged = of(random, &[Float64, Duration(TimeUnit::Second)]);
    let (partition, order, any) = (any_type(random, 4), any_type(random, 4), any_type(random, 12));
    let types = [Int64, partition, order, range, any, flat_type(random), summed, averaged, Boolean, Utf8View, Int64];
    let types = if is_for_device { types } else { types.map(within_stocks_limits) };
    // Sums of large values may fit their type, or just not.
    let largest_summand =
        *[99_999, 99_999, i128::from(i64::MAX / 64), i128::from(i64::MAX / 4)].choose(random).unwrap();
    let mut generators: Vec<_> = types.iter().map(|_| Generator::new(random)).collect();

    let (mut batches, mut first) = (Vec::new(), 0);
    let batch_rows = *[1, 3, 20, 60].choose(random).unwrap();
    for _ in 0..random.random_range(1..8) {
        let rows = random.random_range(1..=batch_rows);
        let columns =
            types.iter().zip(&mut generators).enumerate().map(|(column, (data_type, generator))| match column {
                ID => Arc::new(Int64Array::from_iter_values((first..first + rows).map(|id| id as i64))) as ArrayRef,
                RANGE => {
                    modest_numbers(random, data_type, rows, if data_type.is_integer() { 20 } else { 900 }, range_centre)
                }
                SUMMED | AVERAGED | INTEGER => match data_type {
                    UInt64 => modest_numbers(random, data_type, rows, largest_summand, largest_summand),
                    Int64 | Duration(_) | Decimal128(34, _) if random.random() => {
                        modest_numbers(random, data_type, rows, largest_summand, 0)
                    }
                    Int64 => modest_numbers(random, data_type, rows, 5, 0),
                    _ => modest_numbers(random, data_type, rows, 99_999, 0),
                },
                _ => generator.array(data_type, rows),
            });
        batches.push(batch(columns.collect()));
        first += rows;
    }
    Table { columns: (0..types.len()).map(|column| whole_column(&batches, column)).collect(), batches }
}

impl Table {
    /// A session that has the table as one kind of source or another, and the text that reads it after `FROM`.
    pub fn session(&self, random: &mut StdRng, config: &SessionConfig) -> (SessionContext, &'static str) {
        let (partitions, batch_size) = (*[1, 3].choose(random).unwrap(), *[7, 8192].choose(random).unwrap());
        let session = session(config.clone().with_target_partitions(partitions).with_batch_size(batch_size));
        let (schema, batches) =
            (self.batches[0].schema(), self.batches.chunks(self.batches.len().div_ceil(partitions)));
        let batches: Vec<_> = batches.map(<[_]>::to_vec).collect();
        let kind = random.random_range(0..4);
        match kind {
            0 => drop(session.register_table("t", Arc::new(table_with_decoys(&schema, &batches))).unwrap()),
            1 => drop(session.register_table("t", Arc::new(GpuTable::try_new(schema, batches).unwrap()))),
            _ => register(&session, "t", batches),
        }
        (session, if kind == 0 { "t WHERE keep" } else { "t" })
    }
}
