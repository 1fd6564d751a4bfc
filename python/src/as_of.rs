//! The as-of join, which is `Sorter::join_asof` over the codes of categoricals.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result};
use datafusion_gpu_sort::GpuSortOptions;
use datafusion_gpu_sort::as_of::{AsOf, Strategy};
use datafusion_gpu_sort::compute::Sorter;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::arrow_data::Data;
use crate::categoricals::{Categories, codes};
use crate::error::OrRaise;
use crate::parameters::Parameter;
use crate::placement::Placement;
use crate::sort::BATCH_ROWS;

/// What the Python layer has checked. Pairs are of a left column and a right one, by their indices.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Arguments {
    on: [usize; 2],
    by: Vec<[usize; 2]>,
    strategy: String,
    tolerance: Option<Parameter>,
    allow_exact_matches: bool,
    suffix: String,
    /// The right side's columns that the result has.
    returned: Vec<usize>,
}

pub struct Join {
    left: Data,
    right: Data,
    how: AsOf,
    /// The right side's columns that are no keys, each with its place in the result.
    payload: Vec<(usize, usize)>,
}

impl Join {
    pub fn new(py: Python<'_>, left: &Data, right: &Data, arguments: Arguments) -> PyResult<Self> {
        let Arguments { on, by, strategy, tolerance, allow_exact_matches, suffix, returned } = arguments;
        let name = |side: usize, pair: &[usize; 2]| [left, right][side].schema.field(pair[side]).name().as_str();
        let strategy = match strategy.as_str() {
            "forward" => Strategy::Forward,
            "nearest" => Strategy::Nearest,
            _ => Strategy::Backward,
        };
        let mut how = AsOf::on_columns(name(0, &on), name(1, &on)).strategy(strategy);
        how = how.allow_exact_matches(allow_exact_matches).suffix(&suffix);
        how = by.iter().fold(how, |how, pair| how.by_columns(name(0, pair), name(1, pair)));
        if let Some(tolerance) = tolerance {
            how = how.tolerance(tolerance.value(py).or_raise()?);
        }
        // Without rows, only the types can be at fault.
        let [no_left, no_right] = [left, right].map(|side| [RecordBatch::new_empty(Arc::clone(&side.schema))]);
        let mut on_cpu = GpuSortOptions::default();
        on_cpu.enabled = false;
        let checked = on_threads(1, || Sorter::new(on_cpu).join_asof(&no_left, &no_right, &how));
        checked.map_err(|error| PyTypeError::new_err(error.message().into_owned()))?;

        let places = returned.into_iter().zip(left.schema.fields().len()..);
        let payload = places.filter(|(column, _)| by.iter().chain([&on]).all(|pair| pair[1] != *column)).collect();
        Ok(Self { left: left.clone(), right: right.clone(), how, payload })
    }

    /// It blocks.
    pub fn run(self, options: GpuSortOptions, most_threads: usize) -> Result<Data> {
        let categories =
            |&(column, place): &(usize, usize)| Some((column, place, Categories::of(&self.right, column)?));
        let categoricals: Vec<_> = self.payload.iter().filter_map(categories).collect();
        let with_codes = |batch: RecordBatch| {
            let (schema, mut columns, _) = batch.into_parts();
            let mut fields = schema.fields().to_vec();
            for &(column, ..) in &categoricals {
                columns[column] = codes(&columns[column])?;
                let field = schema.field(column).clone().with_data_type(columns[column].data_type().clone());
                fields[column] = field.with_nullable(true).into();
            }
            RecordBatch::try_new(Schema::new(fields).into(), columns)
        };
        let right = batches_of(&self.right).into_iter().map(with_codes).collect::<Result<Vec<_>, _>>()?;

        let (sorter, rows) = (Sorter::new(options), self.left.rows() + self.right.rows());
        let threads = most_threads.min(1 + rows / BATCH_ROWS);
        let joined = on_threads(threads, || sorter.join_asof(&batches_of(&self.left), &right, &self.how))?;

        let mut fields = joined[0].schema().fields().to_vec();
        for &(column, place, _) in &categoricals {
            fields[place] =
                self.right.schema.field(column).clone().with_name(fields[place].name()).with_nullable(true).into();
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, self.left.schema.metadata().clone()));
        let with_categories = |batch: RecordBatch| {
            let (_, mut columns, _) = batch.into_parts();
            for (_, place, categories) in &categoricals {
                columns[*place] = categories.attach(&columns[*place], schema.field(*place));
            }
            RecordBatch::try_new(Arc::clone(&schema), columns)
        };
        let batches = joined.into_iter().map(with_categories).collect::<Result<_, _>>()?;
        let cpu_reason = sorter.cpu_reason();
        let placement = Placement { gpu_rows: if cpu_reason.is_some() { 0 } else { rows }, cpu_reason };
        Ok(Data { placement, ..Data::table(schema, batches) })
    }
}

fn batches_of(data: &Data) -> Vec<RecordBatch> {
    if data.batches.is_empty() { vec![RecordBatch::new_empty(Arc::clone(&data.schema))] } else { data.batches.to_vec() }
}

/// A child of `fork` has none of its parent's threads, so each join starts its own.
fn on_threads<T: Send>(count: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build();
    pool.map_err(|error| DataFusionError::External(error.into()))?.install(work)
}
