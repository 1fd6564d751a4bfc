//! Both sides of a join in short batches, with their keys and times computed.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use rayon::prelude::*;

use crate::as_of::Matching;
use crate::table::{InputSize, SizeEstimator, SortKey};

/// A batch is one thread's piece of work.
pub const BATCH_ROWS: usize = 1 << 16;

pub struct Keyed {
    /// Of the right side, only the columns that are returned.
    pub rows: RecordBatch,
    pub keys: Vec<ArrayRef>,
    /// Null also where a key is, since such a row matches nothing.
    pub times: ArrayRef,
}

impl Keyed {
    /// The time is the last of the `columns`.
    fn new(rows: RecordBatch, columns: &[Arc<dyn PhysicalExpr>]) -> Result<Self> {
        let columns = columns.iter().map(|column| column.evaluate(&rows)?.into_array(rows.num_rows()));
        let mut keys = columns.collect::<Result<Vec<_>>>()?;
        let nulls = keys.iter().fold(None, |nulls, it| NullBuffer::union(nulls.as_ref(), it.logical_nulls().as_ref()));
        let times = keys.remove(keys.len() - 1).to_data().into_builder().nulls(nulls).build()?;
        Ok(Self { rows, keys, times: make_array(times) })
    }

    /// The columns of the device's table, whose `payload` comes first.
    pub fn beside(&self, payload: impl IntoIterator<Item = ArrayRef>) -> Vec<ArrayRef> {
        payload.into_iter().chain(self.keys.iter().chain([&self.times]).cloned()).collect()
    }
}

/// Each has a batch, and an empty one only if it has no other.
pub struct Sides {
    pub left: Vec<Keyed>,
    pub right: Vec<Keyed>,
    /// The right side's columns as they are returned.
    pub found: SchemaRef,
}

impl Sides {
    pub fn new(
        sides: [&[RecordBatch]; 2],
        schemas: [&DFSchema; 2],
        matching: &Matching,
        returned: &[(usize, Column)],
    ) -> Result<Self> {
        let keyed = |side: usize| {
            let columns = matching.keys.iter().chain([&matching.times]);
            let columns = columns
                .map(|it| create_physical_expr(&it[side], schemas[side], &Default::default(), &Default::default()));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            slices_of(sides[side]).into_par_iter().map(|rows| Keyed::new(rows, &columns)).collect::<Result<Vec<_>>>()
        };
        let field = |(column, name): &(usize, Column)| {
            schemas[1].field(*column).as_ref().clone().with_name(&name.name).with_nullable(true)
        };
        let found = Arc::new(Schema::new(returned.iter().map(field).collect::<Vec<_>>()));
        let mut right = keyed(1)?;
        for Keyed { rows, .. } in &mut right {
            let columns = returned.iter().map(|&(column, _)| Arc::clone(rows.column(column)));
            *rows = batch_of(&found, columns.collect(), rows.num_rows())?;
        }
        Ok(Self { left: keyed(0)?, right, found })
    }

    /// Of the device's table: the keys, and then the time.
    pub fn sort_keys(&self) -> Vec<SortKey> {
        let columns = self.right[0].beside([]).into_iter().zip(self.found.fields().len()..);
        columns.map(|(key, column)| SortKey::new(column, key.data_type().clone(), Default::default())).collect()
    }

    /// Of the device's table. The left side's rows count as the right side's do.
    pub fn size(&self) -> InputSize {
        let mut estimator = SizeEstimator::new(&self.found, &self.sort_keys());
        let mut size = InputSize::default();
        for batch in &self.right {
            size += estimator.measure(&batch.beside(batch.rows.columns().iter().cloned()), batch.rows.num_rows());
        }
        match (row_count(&self.left), size.rows) {
            (0, _) | (_, 0) => InputSize::default(),
            (left, right) => size.with_rows(left + right),
        }
    }
}

pub fn row_count(side: &[Keyed]) -> usize {
    side.iter().map(|batch| batch.rows.num_rows()).sum()
}

/// It may have no column.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

fn slices_of(batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let slices = batches.iter().flat_map(|batch| {
        let rows = batch.num_rows();
        (0..rows).step_by(BATCH_ROWS).map(move |first| batch.slice(first, BATCH_ROWS.min(rows - first)))
    });
    let slices: Vec<_> = slices.collect();
    if slices.is_empty() { batches[..1].to_vec() } else { slices }
}
