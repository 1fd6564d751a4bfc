//! The as-of join. Only keys and row numbers are matched, by a plan on the GPU or by `AsOf::match_rows`. The host then gathers the right side's columns.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::catalog::MemTable;
use datafusion::common::{DataFusionError, Result};
use datafusion::prelude::{SessionContext, ident};
use datafusion_gpu_sort::as_of::{AsOf, AsOfJoinExt, Strategy};
use datafusion_gpu_sort::compute::Sorter;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::arrow_data::{Data, batch_of};
use crate::categoricals::{Categories, codes};
use crate::error::OrRaise;
use crate::parameters::Parameter;
use crate::placement::Placement;
use crate::process::options_of;
use crate::sort::BATCH_ROWS;
use crate::waiting::{Watch, blocking};

/// No name of Arrow's C interface has this character.
const ROW_NUMBERS: [&str; 2] = ["\0left", "\0right"];
const NO_MATCH: u64 = u64::MAX;

/// What the Python layer has checked. Pairs are of a left column and a right one, by their indices.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Arguments {
    on: [usize; 2],
    by: Vec<[usize; 2]>,
    strategy: String,
    tolerance: Option<Parameter>,
    allow_exact_matches: bool,
    /// The right side's columns that the result has, with their names there.
    returned: Vec<(usize, String)>,
}

pub struct Join {
    sides: [Side; 2],
    how: AsOf,
    returned: Vec<(usize, String)>,
}

struct Side {
    /// It has a batch, and none that is long.
    data: Data,
    /// The columns that decide a match.
    keys: Vec<RecordBatch>,
    /// The first row of each batch.
    starts: Vec<usize>,
}

impl Side {
    fn new(data: &Data, mut keys: Vec<usize>) -> Result<Self> {
        let slices = data.batches.iter().flat_map(|batch| {
            (0..batch.num_rows())
                .step_by(BATCH_ROWS)
                .map(|first| batch.slice(first, BATCH_ROWS.min(batch.num_rows() - first)))
        });
        let mut batches: Vec<_> = slices.collect();
        if batches.is_empty() {
            batches.push(
                data.batches.first().cloned().unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(&data.schema))),
            );
        }
        keys.sort();
        keys.dedup();
        Ok(Self {
            keys: batches.iter().map(|batch| batch.project(&keys)).collect::<Result<_, _>>()?,
            starts: batches
                .iter()
                .scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.num_rows())))
                .collect(),
            data: Data::table(Arc::clone(&data.schema), batches),
        })
    }

    fn rows_of(&self, batch: usize) -> Range<usize> {
        self.starts[batch]..self.starts[batch] + self.keys[batch].num_rows()
    }

    fn numbered(&self, name: &str) -> Result<MemTable> {
        let number = Arc::new(Field::new(name, DataType::UInt64, false));
        let schema = Arc::new(Schema::new([&self.keys[0].schema().fields()[..], &[number]].concat()));
        let batches = self.keys.par_iter().enumerate().map(|(index, batch)| {
            let numbers = Arc::new(UInt64Array::from_iter_values(self.rows_of(index).map(|row| row as u64)));
            RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[numbers]].concat())
        });
        let batches: Vec<_> = batches.collect::<Result<_, _>>()?;
        MemTable::try_new(
            schema,
            batches.chunks(batches.len().div_ceil(rayon::current_num_threads())).map(<[_]>::to_vec).collect(),
        )
    }
}

impl Join {
    pub fn new(py: Python<'_>, data: [&Data; 2], arguments: Arguments) -> PyResult<Self> {
        let Arguments { on, by, strategy, tolerance, allow_exact_matches, returned } = arguments;
        let name = |side: usize, pair: &[usize; 2]| data[side].schema.field(pair[side]).name().as_str();
        let strategy = match strategy.as_str() {
            "forward" => Strategy::Forward,
            "nearest" => Strategy::Nearest,
            _ => Strategy::Backward,
        };
        let mut how =
            AsOf::on_columns(name(0, &on), name(1, &on)).strategy(strategy).allow_exact_matches(allow_exact_matches);
        for pair in &by {
            how = how.by_columns(name(0, pair), name(1, pair));
        }
        if let Some(tolerance) = tolerance {
            how = how.tolerance(tolerance.value(py).or_raise()?);
        }
        let side =
            |side: usize| Side::new(data[side], by.iter().chain([&on]).map(|pair| pair[side]).collect()).or_raise();
        let sides = [side(0)?, side(1)?];
        let [left, right] = sides.each_ref().map(|side| [side.keys[0].slice(0, 0)]);
        let checked = threads(1).or_raise()?.install(|| how.match_rows(&left, &right));
        checked.map_err(|error| PyTypeError::new_err(error.message().into_owned()))?;
        Ok(Self { sides, how, returned })
    }

    pub async fn run(self, session: SessionContext, watch: Watch) -> Result<Data> {
        let (sorter, partitions) = (Sorter::new(options_of(&session)), session.copied_config().target_partitions());
        let batches = self.sides.iter().map(|side| side.keys.len()).max().unwrap_or(1);
        let (join, threads) = (Arc::new(self), Arc::new(threads(partitions.min(batches))?));

        let asked = sorter.clone();
        let tables = join.on(&threads, move |join| {
            let [left, right] = &join.sides;
            let larger = if left.data.rows() > right.data.rows() { left } else { right };
            let keys: Vec<_> = (0..larger.keys[0].num_columns()).collect();
            let is_for_gpu = left.data.rows() > 0 && asked.chooses_gpu(&larger.keys, &keys, partitions)?;
            is_for_gpu.then(|| Ok([left.numbered(ROW_NUMBERS[0])?, right.numbered(ROW_NUMBERS[1])?])).transpose()
        });
        let Some([left, right]) = tables.await? else {
            let placement = Placement { gpu_rows: 0, cpu_reason: sorter.cpu_reason() };
            let match_rows = |join: &Self| join.how.match_rows(&join.sides[0].keys, &join.sides[1].keys);
            return join.on(&threads, move |join| join.gather(&match_rows(join)?, placement)).await;
        };
        let mut state = session.state();
        *state.config_mut() = state.config().clone().with_batch_size(BATCH_ROWS);
        let session = SessionContext::new_with_state(state);
        let right = session.read_table(Arc::new(right))?.sort_by(vec![ident(ROW_NUMBERS[1])])?;
        let pairs = session.read_table(Arc::new(left))?.join_asof(right, &join.how.clone().suffix("\0"))?;
        let (_, pairs) = watch.collect(pairs.select(ROW_NUMBERS.map(ident))?).await?;
        let placement = watch.placement();
        join.on(&threads, move |join| join.gather(&join.in_left_order(pairs), placement)).await
    }

    fn on<T: Send + 'static, Work: FnOnce(&Self) -> Result<T> + Send + 'static>(
        self: &Arc<Self>,
        threads: &Arc<ThreadPool>,
        work: Work,
    ) -> impl Future<Output = Result<T>> + use<T, Work> {
        let (join, threads) = (Arc::clone(self), Arc::clone(threads));
        async move { blocking(move || threads.install(|| work(&join))).await? }
    }

    /// `pairs` has each left row's number and that of its match.
    fn in_left_order(&self, pairs: Vec<RecordBatch>) -> Vec<UInt64Array> {
        let left = &self.sides[0];
        let matches: Vec<_> = (0..left.data.rows()).into_par_iter().map(|_| AtomicU64::new(NO_MATCH)).collect();
        pairs.into_par_iter().for_each(|batch| {
            let [rows, found] = [0, 1].map(|column| batch.column(column).as_primitive::<UInt64Type>());
            for (&row, found) in rows.values().iter().zip(found) {
                matches[row as usize].store(found.unwrap_or(NO_MATCH), Relaxed);
            }
        });
        let of_batch =
            |batch| matches[left.rows_of(batch)].iter().map(|it| Some(it.load(Relaxed)).filter(|&row| row != NO_MATCH));
        (0..left.keys.len()).into_par_iter().map(|batch| of_batch(batch).collect()).collect()
    }

    /// The left side's own arrays, and the right side's values at the `matches`.
    fn gather(&self, matches: &[UInt64Array], placement: Placement) -> Result<Data> {
        let [left, right] = &self.sides;
        let field = |(column, name): &(usize, String)| {
            Arc::new(right.data.schema.field(*column).clone().with_name(name).with_nullable(true))
        };
        let added: Vec<_> = self.returned.iter().map(field).collect();
        let fields = [&left.data.schema.fields()[..], &added].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, left.data.schema.metadata().clone()));
        let columns = self.returned.iter().map(|&(column, _)| RightColumn::new(&right.data, column));
        let columns = columns.collect::<Result<Vec<_>>>()?;

        let batches = left.data.batches.par_iter().zip(matches).map(|(batch, matches)| {
            let place = |row: u64| {
                let batch = right.starts.partition_point(|&start| start <= row as usize) - 1;
                (batch, row as usize - right.starts[batch])
            };
            let places: Vec<_> = matches.iter().map(|row| row.map_or((right.starts.len(), 0), place)).collect();
            let found =
                columns.iter().zip(&added).map(|(column, field)| column.at(&places, matches.null_count() > 0, field));
            let columns = batch.columns().iter().cloned().map(Ok).chain(found).collect::<Result<_>>()?;
            Ok(batch_of(&schema, columns, batch.num_rows())?)
        });
        Ok(Data { placement, ..Data::table(Arc::clone(&schema), batches.collect::<Result<_>>()?) })
    }
}

/// A child of `fork` has none of its parent's threads, so each join starts its own.
fn threads(count: usize) -> Result<ThreadPool> {
    rayon::ThreadPoolBuilder::new().num_threads(count).build().map_err(|error| DataFusionError::External(error.into()))
}

struct RightColumn {
    /// One for each batch, and then a null. Those of a categorical are its codes.
    chunks: Vec<ArrayRef>,
    categories: Option<Categories>,
}

impl RightColumn {
    fn new(data: &Data, column: usize) -> Result<Self> {
        let categories = Categories::of(data, column);
        let chunks = data.batches.iter().map(|batch| batch.column(column));
        let chunks = chunks.map(|chunk| if categories.is_some() { codes(chunk) } else { Ok(Arc::clone(chunk)) });
        let mut chunks = chunks.collect::<Result<Vec<_>, _>>()?;
        chunks.push(new_null_array(chunks[0].data_type(), 1));
        Ok(Self { chunks, categories })
    }

    /// Arrow is much faster if it sees no chunk with a null.
    fn at(&self, places: &[(usize, usize)], needs_null: bool, field: &Field) -> Result<ArrayRef> {
        let chunks = &self.chunks[..self.chunks.len() - usize::from(!needs_null)];
        let values = interleave(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>(), places)?;
        Ok(self.categories.as_ref().map_or(Arc::clone(&values), |categories| categories.attach(&values, field)))
    }
}
