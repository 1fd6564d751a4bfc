//! Takes both sides of a join through the device as one table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, new_null_array};

use super::side::{BATCH_ROWS, Keyed, Sides, row_count};
use crate::device::{GpuClient, Workspace};
use crate::table::{AsOfSearch, OutputOptions, RoundTrip, TableBuilder, TableError, TableResult};

/// Each part sorts the right side again, which a part of the left side that is so much smaller no longer pays for.
const MAX_RIGHT_ROWS_PER_LEFT_ROW: usize = 4;

/// The right side's columns for each row of `left`, which goes in parts if it does not fit.
pub fn find(
    client: &Arc<GpuClient>,
    sides: &Sides,
    left: &[Keyed],
    search: &AsOfSearch,
) -> TableResult<Vec<RecordBatch>> {
    let may_split = left.len() > 1 && row_count(left) / 2 * MAX_RIGHT_ROWS_PER_LEFT_ROW >= row_count(&sides.right);
    match find_at_once(client, sides, left, search) {
        Err(error) if error.is_capacity_error() && may_split => {
            let (first, second) = left.split_at(left.len() / 2);
            Ok([find(client, sides, first, search)?, find(client, sides, second, search)?].concat())
        }
        Err(TableError::Device(error)) => {
            client.gpu().report(&error);
            Err(error.into())
        }
        other => other,
    }
}

fn find_at_once(
    client: &Arc<GpuClient>,
    sides: &Sides,
    left: &[Keyed],
    search: &AsOfSearch,
) -> TableResult<Vec<RecordBatch>> {
    let (keys, right_rows) = (sides.sort_keys(), row_count(&sides.right));
    TableBuilder::check_row_count(right_rows + row_count(left))?;
    let longest = left.iter().map(|batch| batch.rows.num_rows()).max().unwrap_or(0);
    let nulls: Vec<_> = sides.found.fields().iter().map(|field| new_null_array(field.data_type(), longest)).collect();
    let of_right = sides.right.iter().map(|batch| batch.beside(batch.rows.columns().iter().cloned()));
    let of_left =
        left.iter().map(|batch| batch.beside(nulls.iter().map(|nulls| nulls.slice(0, batch.rows.num_rows()))));
    let rows =
        of_right.chain(of_left).map(|columns| RecordBatch::try_from_iter(columns.into_iter().map(|it| ("", it))));

    let builder = TableBuilder::new(Workspace::brief(client), &sides.found, &keys)?;
    let round_trip = RoundTrip { schema: &sides.found, output: OutputOptions::new(BATCH_ROWS), map: None };
    let join = |stream: &_, table: &_| search.run(stream, table, &keys, right_rows, &sides.found);
    Ok(round_trip.run(builder, rows.collect::<Result<_, _>>()?, |batch| Ok(batch.columns().to_vec()), join)?.batches)
}
