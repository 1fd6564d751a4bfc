//! The stable sort.
//!
//! | Input | Way | Why ties keep their order |
//! |---|---|---|
//! | Small | `compute::Sorter`, with no plan | It is stable on either processor. |
//! | Large, and for the GPU by the plugin's cost model | A plan with one partition | The device keeps the ties of a partition. |
//! | Large, and for the CPU or under a limit | A plan with a partition for each core | The row's number is the last key. |

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{SortColumn, SortOptions, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext, ident};
use datafusion_gpu_sort::GpuSortOptions;
use datafusion_gpu_sort::compute::Sorter;
use pyo3::prelude::*;

use crate::arrow_data::{Data, batch_of};
use crate::categoricals::{Categories, codes, is_ordered};
use crate::float_keys::{has_odd_values, plain_copy};
use crate::placement::Placement;
use crate::process::options_of;
use crate::waiting::{Watch, blocking};

/// Up to these, a sort on one core takes about as long as starting a GPU, and needs no way to be cancelled.
const MAX_SMALL_ROWS: usize = 2 << 20;
const MAX_SMALL_BYTES: usize = 256 << 20;
/// Each batch costs some microseconds a column on its way to Python.
pub const BATCH_ROWS: usize = 1 << 16;

/// A column's index, whether it descends, and whether its nulls come last.
pub type Key = (usize, bool, bool);

type Table = (SchemaRef, Vec<RecordBatch>);

/// What a column of the table that is sorted is made of.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Values(usize),
    Codes(usize),
    PlainFloats(usize),
    RowNumber,
}

pub struct Sort {
    data: Data,
    /// The output's columns, and then the keys that are not among them.
    sources: Vec<Source>,
    /// By output column.
    categories: Vec<Option<Categories>>,
    keys: Vec<(usize, SortOptions)>,
    limit: Option<usize>,
    output: SchemaRef,
}

impl Sort {
    pub fn new(data: &Data, keys: &[Key], limit: Option<usize>, returns_indices: bool) -> PyResult<Self> {
        let (output, categories): (_, Vec<_>) = match returns_indices {
            true => (Arc::new(Schema::new(vec![Field::new("index", DataType::UInt64, false)])), vec![None]),
            false => (
                Arc::clone(&data.schema),
                (0..data.schema.fields().len()).map(|column| Categories::of(data, column)).collect(),
            ),
        };
        let sources = categories.iter().enumerate().map(|(column, categories)| match categories {
            _ if returns_indices => Source::RowNumber,
            Some(_) => Source::Codes(column),
            None => Source::Values(column),
        });
        let mut sort =
            Self { data: data.clone(), sources: sources.collect(), categories, keys: Vec::new(), limit, output };
        for &(column, descending, nulls_last) in keys {
            let source = match is_ordered(data, column)? {
                true => Source::Codes(column),
                false if has_odd_values(data.batches.iter().map(|batch| batch.column(column))) => {
                    Source::PlainFloats(column)
                }
                false => Source::Values(column),
            };
            sort.add_key(source, SortOptions { descending, nulls_first: !nulls_last });
        }
        Ok(sort)
    }

    fn add_key(&mut self, source: Source, options: SortOptions) {
        let column = self.sources.iter().position(|known| *known == source).unwrap_or(self.sources.len());
        if column == self.sources.len() {
            self.sources.push(source);
        }
        self.keys.push((column, options));
    }

    pub async fn run(mut self, session: SessionContext, watch: Watch) -> Result<Data> {
        let mut options = options_of(&session);
        let is_forced = options.enabled && options.min_rows == Some(0);
        if self.data.rows() == 0 || self.limit == Some(0) {
            // An empty batch carries the categories.
            let empty = self.table()?.1.first().map(|batch| batch.slice(0, 0));
            return self.finish(Vec::from_iter(empty), Placement::default());
        }
        if !is_forced && self.is_small() {
            return blocking(move || self.run_at_once(options)).await?;
        }

        let state = session.state();
        let partitions = state.config().target_partitions();
        if self.limit.is_none() {
            let table = self.table()?;
            if self.chooses_gpu(options.clone(), table.1.clone(), partitions).await? {
                let mut forced = state.clone();
                options.min_rows = Some(0);
                forced.config_mut().options_mut().extensions.insert(options);
                let (_, batches) = watch.collect(self.query(forced, table, 1)?).await?;
                // After a fault on the GPU the stock sort has taken over, which does not keep ties in order.
                if watch.placement().gpu_rows == self.data.rows() {
                    return self.finish(batches, watch.placement());
                }
            }
        }
        self.add_key(Source::RowNumber, SortOptions::default());
        let (_, batches) = watch.collect(self.query(state, self.table()?, partitions)?).await?;
        self.finish(batches, watch.placement())
    }

    fn is_small(&self) -> bool {
        let columns = || self.data.batches.iter().flat_map(RecordBatch::columns);
        let bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(MAX_SMALL_BYTES);
        // Dictionaries that differ may not fit one array.
        let may_overflow = |source: &Source| matches!(*source, Source::Values(column) | Source::PlainFloats(column) if has_dictionary(self.data.schema.field(column).data_type()));
        self.data.rows() <= MAX_SMALL_ROWS
            && (self.data.batches.len() == 1 || !self.sources.iter().any(may_overflow))
            && columns().map(bytes).sum::<usize>() <= MAX_SMALL_BYTES
    }

    fn run_at_once(&self, options: GpuSortOptions) -> Result<Data> {
        let (schema, mut batches) = self.table()?;
        let whole = if batches.len() == 1 { batches.remove(0) } else { concat_batches(&schema, &batches)? };
        let key = |&(column, options): &(usize, _)| SortColumn {
            values: Arc::clone(whole.column(column)),
            options: Some(options),
        };
        let keys: Vec<_> = self.keys.iter().map(key).collect();
        let returned: Vec<_> = (0..self.categories.len()).collect();
        let sorter = Sorter::new(options);
        let sorted = sorter.sort_batch(&whole.project(&returned)?, &keys, self.limit)?;
        let cpu_reason = sorter.cpu_reason();
        self.finish(
            vec![sorted],
            Placement { gpu_rows: if cpu_reason.is_some() { 0 } else { whole.num_rows() }, cpu_reason },
        )
    }

    /// It runs on a blocking thread, since it may start the GPU.
    async fn chooses_gpu(&self, options: GpuSortOptions, batches: Vec<RecordBatch>, partitions: usize) -> Result<bool> {
        let keys: Vec<_> = self.keys.iter().map(|&(column, _)| column).collect();
        Ok(blocking(move || Sorter::new(options).chooses_gpu(&batches, &keys, partitions)).await??)
    }

    /// Its columns are named by their numbers, so that the user's names may be anything.
    fn table(&self) -> Result<Table> {
        let data_type = |source: &Source| match (
            source,
            source.column().map(|column| self.data.schema.field(column).data_type()),
        ) {
            (Source::Codes(_), Some(DataType::Dictionary(codes, _))) => codes.as_ref().clone(),
            (_, of_column) => of_column.cloned().unwrap_or(DataType::UInt64),
        };
        let fields = self
            .sources
            .iter()
            .enumerate()
            .map(|(index, source)| Field::new(index.to_string(), data_type(source), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut first_row = 0;
        let batches = self.data.batches.iter().map(|batch| {
            let rows = first_row..first_row + batch.num_rows() as u64;
            first_row = rows.end;
            let columns = self.sources.iter().map(|source| match *source {
                Source::Values(column) => Ok(Arc::clone(batch.column(column))),
                Source::Codes(column) => codes(batch.column(column)),
                Source::PlainFloats(column) => Ok(plain_copy(batch.column(column))),
                Source::RowNumber => Ok(Arc::new(UInt64Array::from_iter_values(rows.clone())) as _),
            });
            Ok(batch_of(&schema, columns.collect::<Result<_, _>>()?, batch.num_rows())?)
        });
        let batches = batches.collect::<Result<_>>()?;
        Ok((schema, batches))
    }

    fn query(&self, mut state: SessionState, (schema, batches): Table, partitions: usize) -> Result<DataFrame> {
        *state.config_mut() = state.config().clone().with_target_partitions(partitions).with_batch_size(BATCH_ROWS);
        let session = SessionContext::new_with_state(state);
        let name = |column: usize| ident(column.to_string());
        let keys =
            self.keys.iter().map(|&(column, options)| name(column).sort(!options.descending, options.nulls_first));
        let sorted = session.read_table(Arc::new(MemTable::try_new(schema, vec![batches])?))?.sort(keys.collect())?;
        let limited = if self.limit.is_some() { sorted.limit(0, self.limit)? } else { sorted };
        limited.select((0..self.categories.len()).map(name))
    }

    fn finish(&self, batches: Vec<RecordBatch>, placement: Placement) -> Result<Data> {
        let restore = |batch: RecordBatch| {
            let columns = batch.columns().iter().zip(&self.categories).zip(self.output.fields());
            let columns = columns.map(|((column, categories), field)| match categories {
                Some(categories) => categories.attach(column, field),
                None => Arc::clone(column),
            });
            batch_of(&self.output, columns.collect(), batch.num_rows())
        };
        let batches = batches.into_iter().map(restore).collect::<Result<_, _>>()?;
        let is_array = self.data.is_array || self.sources[0] == Source::RowNumber;
        Ok(Data { is_array, placement, ..Data::table(Arc::clone(&self.output), batches) })
    }
}

impl Source {
    fn column(self) -> Option<usize> {
        match self {
            Self::Values(column) | Self::Codes(column) | Self::PlainFloats(column) => Some(column),
            Self::RowNumber => None,
        }
    }
}

fn has_dictionary(data_type: &DataType) -> bool {
    let whole = Schema::new(vec![Field::new("", data_type.clone(), true)]);
    whole
        .flattened_fields()
        .iter()
        .any(|field| matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..)))
}
