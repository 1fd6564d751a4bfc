//! The table of the columns that the host decodes whole.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};

use super::jobs::left_to_stock;
use super::survey::{Route, SurveyedColumn};
use crate::device::{Stream, Workspace};
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::table::{Columns, DeviceTable, InputSize, Position, TableBuilder, Upload, with_placeholders};

pub struct HostColumns {
    /// Of only those.
    schema: SchemaRef,
    upload: Upload,
    /// The positions of those whose arrays outlive their upload.
    kept: Vec<usize>,
    charge: Charge,
}

impl HostColumns {
    pub fn new(gpu: &GpuExecution, table: &SchemaRef, columns: &[&SurveyedColumn]) -> ExecResult<Self> {
        let indices: Vec<_> = columns.iter().map(|column| column.index).collect();
        let payload = with_placeholders(table, |column| indices.contains(&column));
        let on_host = columns.iter().filter(|column| column.route == Route::Host).map(|column| column.index);
        let builder = TableBuilder::new(Workspace::open_ended(&gpu.client), &payload, &[])?.keeping_on_host(on_host);
        let kept =
            builder.kept_columns().into_iter().filter_map(|column| indices.binary_search(&column).ok()).collect();

        let width = table.fields().len();
        let in_table = move |batch: &RecordBatch| {
            let mut all = vec![Arc::new(NullArray::new(batch.num_rows())) as ArrayRef; width];
            indices.iter().zip(batch.columns()).for_each(|(&index, array)| all[index] = Arc::clone(array));
            Ok(all)
        };
        Ok(Self {
            schema: Arc::new(Schema::new(columns.iter().map(|column| Arc::clone(&column.field)).collect::<Vec<_>>())),
            upload: Upload::new(builder, gpu.threads.clone(), gpu.transfer_bytes(), in_table),
            kept,
            charge: gpu.account.charge(),
        })
    }

    pub fn count(&self) -> usize {
        self.schema.fields().len()
    }

    pub fn push(&mut self, batches: Vec<Columns>, first_row: usize) -> ExecResult<()> {
        let kept: Columns =
            batches.iter().flat_map(|batch| self.kept.iter().map(|&at| Arc::clone(&batch[at]))).collect();
        self.charge.try_resize(self.charge.bytes() + InputSize::bytes_of(&kept)).map_err(ExecError::PoolExhausted)?;
        let bytes = batches.iter().map(|batch| InputSize::bytes_of(batch)).sum();
        let batches = batches.into_iter().map(|columns| RecordBatch::try_new(Arc::clone(&self.schema), columns));
        let batches = batches.collect::<Result<_, _>>().map_err(left_to_stock)?;
        Ok(self.upload.push(Position { source: 0, row: first_row }, batches, bytes)?)
    }

    /// `None` if there are no such columns. It waits for its threads also if the `outcome` of the jobs is an error.
    pub async fn finish(mut self, gpu: &GpuExecution, outcome: ExecResult<()>) -> ExecResult<Option<Arc<DeviceTable>>> {
        let builder = match outcome {
            Ok(()) => self.upload.finish().await.map_err(ExecError::from),
            Err(error) => Err(error),
        };
        gpu.metrics.uploaded_bytes.add(self.upload.close().await);
        let builder = builder?;
        if self.schema.fields().is_empty() {
            return Ok(None);
        }
        let table = gpu.threads.run(move || builder.finish(&Stream::new(builder.workspace())?)).await?;
        Ok(Some(Arc::new(Arc::unwrap_or_clone(table).holding(Arc::new(self.charge)))))
    }
}
