//! As-of joins of batches in memory. The left side's own arrays are returned, beside the columns that were found for them.

mod on_cpu;
mod on_gpu;
mod side;

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DFSchema, Result, plan_err};

use self::side::Sides;
use super::Sorter;
use crate::as_of::{AsOf, Strategy};
use crate::exec::{Workload, busy_threads};
use crate::table::{AsOfSearch, InputSize};

/// In nanoseconds: a row's share of the CPU's sort and searches, for each doubling of the rows.
const CPU_PER_ROW_AND_LEVEL: f64 = 10.0;

impl Sorter {
    /// The rows of `left` in their order, each with the columns of its match in `right`. There is at least one batch.
    ///
    /// It gives what [`join_asof`](crate::as_of::AsOfJoinExt::join_asof) gives for data frames, and is faster, above all without a GPU.
    /// The CPU's share of the work runs in the current `rayon` pool. The right side must fit the device, or else the CPU joins.
    ///
    /// ```
    /// use datafusion::arrow::array::{ArrayRef, RecordBatch, create_array};
    /// use datafusion_gpu_sort::{as_of::AsOf, compute::Sorter};
    ///
    /// let numbers = |a: i64, b: i64| create_array!(Int64, [a, b]) as ArrayRef;
    /// let trades = RecordBatch::try_from_iter([("time", numbers(5, 2))])?;
    /// let quotes = RecordBatch::try_from_iter([("time", numbers(1, 4)), ("bid", numbers(10, 11))])?;
    /// let priced = Sorter::default().join_asof(&[trades], &[quotes], &AsOf::on("time"))?;
    /// assert_eq!(&priced[0]["bid"], &numbers(11, 10));
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    ///
    /// # Errors
    /// As for data frames, or if a side has no batch, or batches of different schemas.
    pub fn join_asof(&self, left: &[RecordBatch], right: &[RecordBatch], how: &AsOf) -> Result<Vec<RecordBatch>> {
        let (left_schema, right_schema) = (schema_of(left)?, schema_of(right)?);
        let schemas = [&DFSchema::try_from(Arc::clone(&left_schema))?, &DFSchema::try_from(right_schema)?];
        let matching = how.matching(schemas)?;
        let sides = Sides::new([left, right], schemas, &matching, &how.returned(schemas[0], schemas[1])?)?;
        let search = AsOfSearch {
            looks_back: matching.strategy != Strategy::Forward,
            looks_ahead: matching.strategy != Strategy::Backward,
            allows_exact_matches: matching.allows_exact_matches,
            tolerance: matching.tolerance.map(|tolerance| tolerance.to_array()).transpose()?,
        };

        let workload = Join { columns: sides.found.fields().len() + sides.sort_keys().len() };
        let client = self.choose(&workload, &sides.sort_keys(), sides.size());
        let on_device = client.and_then(|client| Ok(on_gpu::find(&client, &sides, &sides.left, &search)?));
        let found = self.unless_left_to_cpu(on_device)?.map_or_else(|| on_cpu::find(&sides, &search), Ok)?;

        let fields = [&left_schema.fields()[..], sides.found.fields()].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, left_schema.metadata().clone()));
        side_by_side(&schema, sides.left.into_iter().map(|it| it.rows).collect(), found.into())
    }
}

fn schema_of(batches: &[RecordBatch]) -> Result<SchemaRef> {
    match batches.first().map(RecordBatch::schema) {
        Some(schema) if batches.iter().all(|batch| batch.schema_ref().fields() == schema.fields()) => Ok(schema),
        _ => plan_err!("each side of an as-of join needs a batch, which may be empty, and one schema"),
    }
}

/// Both have the same number of rows, in batches that may end at different ones.
fn side_by_side(
    schema: &SchemaRef,
    mut left: VecDeque<RecordBatch>,
    mut right: VecDeque<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    let mut joined = Vec::new();
    while let (Some(first), Some(second)) = (left.pop_front(), right.pop_front()) {
        let rows = first.num_rows().min(second.num_rows());
        let columns = first.columns().iter().chain(second.columns()).map(|column| column.slice(0, rows));
        joined.push(RecordBatch::try_new(Arc::clone(schema), columns.collect())?);
        for (batch, queue) in [(first, &mut left), (second, &mut right)] {
            if batch.num_rows() > rows {
                queue.push_front(batch.slice(rows, batch.num_rows() - rows));
            }
        }
    }
    Ok(joined)
}

struct Join {
    columns: usize,
}

impl Workload for Join {
    fn cpu_time(&self, size: InputSize) -> f64 {
        let threads = busy_threads(size.rows).min(rayon::current_num_threads() as f64);
        CPU_PER_ROW_AND_LEVEL * size.rows as f64 * (size.rows as f64 + 1.0).log2() / threads
    }

    fn columns(&self) -> usize {
        self.columns
    }
}
