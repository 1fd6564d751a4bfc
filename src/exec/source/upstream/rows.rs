//! Rows on the device, such as an operator's result, and how their columns reach the next operator.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;

use crate::device::Stream;
use crate::exec::download::{Chunks, Output};
use crate::exec::execution::{ExecResult, GpuExecution};
use crate::exec::source::compose::{Evaluator, Lender, compose, upload_mask};
use crate::exec::source::request::TableRequest;
use crate::exec::source::view::{Expr, View};
use crate::table::{
    DeviceTable, InputSize, Position, RowOrder, Side, SortKey, TableBuilder, Upload, with_placeholders,
};

/// There is at least one row.
#[derive(Clone)]
pub struct DeviceRows {
    /// That of the operator which has computed or read them.
    pub gpu: GpuExecution,
    pub order: Arc<RowOrder>,
    /// The table's columns. Those that no output needs are placeholders.
    pub schema: SchemaRef,
    /// Estimated from the operator's input.
    pub size: InputSize,
}

impl DeviceRows {
    /// Those that pass `conditions`, which may be none. Only the columns that these name come down.
    pub async fn passing(self, gpu: &GpuExecution, conditions: Vec<Expr>) -> ExecResult<Self> {
        if conditions.is_empty() {
            return Ok(self);
        }
        let mask = upload_mask(gpu, &self, conditions).await?;
        let order = Arc::new(gpu.with_stream(move |stream| self.order.filter(&stream, &mask)).await?);
        Ok(Self { gpu: self.gpu, size: self.size.with_rows(order.rows()), order, schema: self.schema })
    }

    /// What the device has is borrowed. The rest goes up now, unless few of its rows will be needed.
    ///
    /// The host gathers a column that it has for a pick, such as `first_value`, only once: after a sort, and not also before.
    pub async fn table_for(
        &self,
        gpu: &GpuExecution,
        view: &View,
        request: &TableRequest,
    ) -> ExecResult<Option<Arc<DeviceTable>>> {
        let table = self.order.table();
        let mut on_host = request.must_stay_on_host.clone();
        let mut taken = Vec::new();
        for (to, expr) in request.columns_behind(view)?.iter().enumerate() {
            let column = expr.as_ref().and_then(|expr| expr.downcast_ref::<Column>()).map(Column::index);
            let is_moved = request.only_reorders && request.is_payload(to);
            let can_wait = is_moved && view.conditions.is_empty() && request.keys_on(to).next().is_none();
            let may_stay = request.may_stay_on_host.contains(&to) || (is_moved && request.limit.is_some());
            match column {
                Some(from) if can_wait && table.is_taken_on_host(from) => taken.push((from, to)),
                Some(from) if table.is_on_device(from) => {}
                _ if may_stay => on_host.push(to),
                _ => {}
            }
        }
        if taken.is_empty() {
            return compose(gpu, self, view, request, &on_host).await;
        }

        let is_left = |column| taken.iter().all(|&(_, to)| to != column);
        let rest = TableRequest { payload: with_placeholders(&request.payload, is_left), ..request.clone() };
        let Some(composed) = compose(gpu, self, view, &rest, &on_host).await? else { return Ok(None) };
        let order = Arc::clone(&self.order);
        let with_taken = gpu.with_stream(move |stream| {
            let mut table = Arc::unwrap_or_clone(composed);
            taken.into_iter().try_for_each(|column| order.lend_taken_column(&stream, column, &mut table))?;
            Ok(Some(Arc::new(table)))
        });
        with_taken.await
    }
}

/// Such rows, and where the columns and the keys of a request are in their table.
pub struct OrderedColumns {
    rows: DeviceRows,
    /// `None` for a column without values.
    pub columns: Vec<Option<usize>>,
    pub keys: Vec<SortKey>,
}

impl OrderedColumns {
    /// `keys` are the request's.
    pub(super) fn new(rows: DeviceRows, columns: Vec<Option<usize>>, keys: &[SortKey]) -> Self {
        let keys =
            keys.iter().filter_map(|key| Some(SortKey { column: columns[key.column]?, ..key.clone() })).collect();
        Self { rows, columns, keys }
    }
}

impl Deref for OrderedColumns {
    type Target = DeviceRows;

    fn deref(&self) -> &DeviceRows {
        &self.rows
    }
}

#[async_trait]
impl Lender for DeviceRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A host column whose rows have not moved comes back as the input's own arrays.
    fn makes_new_arrays(&self, column: usize) -> bool {
        !(self.order.is_unsorted() && self.order.table().has_input_arrays(column))
    }

    /// Unless the rows are all of the table's in their own order, the column is copied on the device.
    async fn lend(&self, gpu: &GpuExecution, column: usize, side: Side) -> ExecResult<Option<Arc<DeviceTable>>> {
        if side == Side::Host || !self.order.table().is_on_device(column) {
            return Ok(None);
        }
        let order = Arc::clone(&self.order);
        gpu.with_stream(move |stream| order.to_table(&stream, &[(column, 0)])).await.map(Some)
    }

    async fn upload(
        &self,
        gpu: &GpuExecution,
        builder: TableBuilder,
        evaluator: Evaluator,
    ) -> ExecResult<Arc<DeviceTable>> {
        let read = Output::plain(with_placeholders(&self.schema, |column| evaluator.read.contains(&column)));
        let mut charge = gpu.account.charge();
        let mut chunks = Chunks::open(gpu, &self.order, &read, &mut charge).await?;
        let mut upload =
            Upload::new(builder, gpu.threads.clone(), gpu.transfer_bytes(), move |batch| evaluator.evaluate(batch));
        let builder = relay(&mut chunks, &mut upload, gpu.threads.count()).await;
        chunks.close().await;
        gpu.metrics.uploaded_bytes.add(upload.close().await);
        let builder = builder?;
        Ok(gpu.threads.run(move || builder.finish(&Stream::new(builder.workspace())?)).await?)
    }
}

/// Sends each chunk up again as it comes down. It waits after each `wave` of chunks, so that few are on the host at once.
async fn relay(chunks: &mut Chunks, upload: &mut Upload, wave: usize) -> ExecResult<Arc<TableBuilder>> {
    let mut position = Position::default();
    loop {
        for _ in 0..wave {
            let Some(batches) = chunks.next().await? else { return Ok(upload.finish().await?) };
            let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
            let bytes = batches.iter().map(|batch| InputSize::bytes_of(batch.columns())).sum();
            upload.push(position, batches.into(), bytes)?;
            position.row += rows;
        }
        upload.finish().await?;
    }
}
