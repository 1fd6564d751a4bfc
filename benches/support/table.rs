//! Tables in memory, and TPC-H's `lineitem` as one.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use tpchgen::distribution::Distributions;
use tpchgen::generators::LineItemGenerator;
use tpchgen::text::TextPool;
use tpchgen_arrow::{LineItemArrow, RecordBatchIterator};

use super::{cores, in_parallel};

pub const BATCH_ROWS: usize = 8192;

pub struct Table {
    pub name: &'static str,
    pub schema: SchemaRef,
    /// One a core.
    pub partitions: Vec<Vec<RecordBatch>>,
}

impl Table {
    /// About 6 million rows a unit of `scale`, in `l_orderkey` order.
    pub fn lineitem(scale: f64) -> Self {
        Self::with_comments_from(TextPool::get_or_init_default(), scale)
    }

    fn with_comments_from(text: &'static TextPool, scale: f64) -> Self {
        let (parts, distributions) = (cores(), Distributions::static_default());
        let part = |index: usize| {
            let (part, parts) = (index as i32 + 1, parts as i32);
            let rows = LineItemGenerator::new_with_distributions_and_text_pool(scale, part, parts, distributions, text);
            LineItemArrow::new(rows).with_batch_size(BATCH_ROWS)
        };
        Self {
            name: "lineitem",
            schema: Arc::clone(part(0).schema()),
            partitions: in_parallel(parts, |index| part(index).collect()),
        }
    }

    /// Exactly `rows` rows, or all of scale factor 10 if that is fewer. The comments come from a
    /// small text, because TPC-H's own takes over a second to make.
    pub fn lineitem_of_rows(rows: usize) -> Self {
        let text = Box::leak(Box::new(TextPool::new(1 << 20, Distributions::static_default())));
        let Self { name, partitions, .. } = Self::with_comments_from(text, (rows as f64 / 5.9e6).clamp(0.01, 10.0));
        let mut missing = rows;
        let batches = partitions.into_iter().flatten().map_while(|batch| {
            let taken = batch.num_rows().min(missing);
            missing -= taken;
            (taken > 0).then(|| batch.slice(0, taken))
        });
        Self::of_batches(name, batches.collect())
    }

    /// There is at least one batch.
    pub fn of_batches(name: &'static str, batches: Vec<RecordBatch>) -> Self {
        let partitions = batches.chunks(batches.len().div_ceil(cores())).map(<[_]>::to_vec).collect();
        Self { name, schema: batches[0].schema(), partitions }
    }

    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.partitions.iter().flatten()
    }

    pub fn rows(&self) -> usize {
        self.batches().map(RecordBatch::num_rows).sum()
    }

    pub fn select(&self, columns: &[&str]) -> Result<Vec<RecordBatch>> {
        let indices = columns.iter().map(|name| self.schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        Ok(self.batches().map(|batch| batch.project(&indices)).collect::<Result<_, _>>()?)
    }

    /// Writes the rows in their order, which for `lineitem` is that of `l_orderkey`.
    pub async fn write_parquet(&self, file: &Path) -> Result<()> {
        let session = SessionContext::new();
        session.register_table(
            "t",
            Arc::new(MemTable::try_new(Arc::clone(&self.schema), vec![self.batches().cloned().collect()])?),
        )?;
        session
            .sql(&format!("COPY t TO {} OPTIONS ('format.max_row_group_size' 131072)", sql_string(file)))
            .await?
            .collect()
            .await
            .map(drop)
    }

    pub fn provider(&self) -> Result<MemTable> {
        MemTable::try_new(Arc::clone(&self.schema), self.partitions.clone())
    }
}

/// The bytes that the rows use, which is less than their buffers' capacity.
pub fn used_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(strings) => size_of_val(&strings.views()[..]) + strings.total_buffer_bytes_used(),
        None => column.len() * column.data_type().primitive_width().unwrap_or(0),
    };
    batch.columns().iter().map(bytes).sum()
}

pub fn sql_string(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', "''"))
}
