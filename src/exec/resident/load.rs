//! Makes an operator's table of resident columns, and of what the host computes for this query.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use parking_lot::Mutex;

use super::view::{Expr, View, mask_of};
use crate::device::{Stream, Workspace};
use crate::exec::error::{ExecError, ExecResult};
use crate::exec::gpu::GpuExecution;
use crate::exec::memory::Charge;
use crate::exec::snapshot::pick_columns;
use crate::table::{
    Borrowed, Columns, DeviceTable, InputSize, Side, SortKey, TableBuilder, TableError, Uploader,
    is_flat_or_dictionary, with_placeholders,
};

/// The table that an operator would build from its input.
pub struct TableRequest<'a> {
    /// By column, what it is in terms of that input. `None` for one that the device will add.
    pub columns: Vec<Option<Expr>>,
    /// These three are as for a [`TableBuilder`].
    pub payload: &'a SchemaRef,
    pub keys: &'a [SortKey],
    pub on_host: Vec<usize>,
}

/// `None` if no row passes.
///
/// If it declines or finds no room, the operator can still read its input.
pub async fn load(gpu: &GpuExecution, view: &View, request: TableRequest<'_>) -> ExecResult<Option<Arc<DeviceTable>>> {
    let _timer = gpu.metrics.upload_time.timer();
    let mut uploader =
        Uploader { client: &gpu.client, threads: &gpu.threads, pinned_bytes: gpu.transfer_bytes(), uploaded_bytes: 0 };
    let charge = Arc::new(Mutex::new(gpu.account.charge()));
    let parts = upload_parts(&mut uploader, view, &request, &charge).await;
    gpu.metrics.uploaded_bytes.add(uploader.uploaded_bytes);

    let table = Arc::new(DeviceTable::of_columns(parts?)?.holding(charge));
    if !view.has_conditions() {
        return Ok(Some(table));
    }
    let (workspace, mask) = (Workspace::open_ended(&gpu.client), request.columns.len());
    Ok(gpu.threads.run(move || table.filter(&Stream::new(&workspace)?, mask)).await?)
}

/// Any mask comes after the requested columns. `charge` grows by the computed columns that may stay on the host.
async fn upload_parts(
    uploader: &mut Uploader<'_>,
    view: &View,
    request: &TableRequest<'_>,
    charge: &Arc<Mutex<Charge>>,
) -> ExecResult<Vec<Borrowed>> {
    let declined = || ExecError::Declined("its input has a volatile expression or a lambda".into());
    let resident = view.snapshot.resident().ok_or_else(declined)?;
    TableBuilder::check_row_count(view.snapshot.rows())?;
    let (mut parts, mut computed) = (Vec::new(), vec![None; request.columns.len()]);
    for (to, expr) in request.columns.iter().enumerate() {
        let keys: Vec<_> = request
            .keys
            .iter()
            .filter(|key| key.column == to)
            .map(|key| SortKey { column: 0, ..key.clone() })
            .collect();
        let is_payload = request.payload.fields().get(to).is_some_and(|field| !field.data_type().is_null());
        let Some(expr) = expr.as_ref().filter(|_| is_payload || !keys.is_empty()) else { continue };
        let expr = view.resolve(expr).ok_or_else(declined)?;
        let column =
            expr.downcast_ref::<Column>().filter(|_| keys.iter().all(|key| is_flat_or_dictionary(&key.data_type)));
        let Some(column) = column.map(Column::index) else {
            computed[to] = Some(expr);
            continue;
        };

        let is_on_host = request.on_host.contains(&to);
        if !is_on_host || !keys.is_empty() {
            let table = resident.column(uploader, column, Side::Device).await?;
            // Long strings stay on the host, and go up each time that they are a key.
            if !keys.iter().all(|key| table.can_order_by(key)) {
                computed[to] = Some(expr);
                continue;
            }
            parts.push(Borrowed { table, from: 0, to });
        }
        if is_on_host {
            parts.push(Borrowed { table: resident.column(uploader, column, Side::Host).await?, from: 0, to });
        }
    }

    let mask = view.has_conditions().then_some(computed.len());
    let columns: Vec<_> = (0..computed.len()).filter(|&column| computed[column].is_some()).chain(mask).collect();
    if !columns.is_empty() {
        let of_mask = mask.map(|column| SortKey::new(column, DataType::Boolean, Default::default()));
        let keys: Vec<_> =
            request.keys.iter().filter(|key| columns.contains(&key.column)).cloned().chain(of_mask).collect();
        let payload = with_placeholders(request.payload, |column| columns.contains(&column));
        let builder = TableBuilder::new(Workspace::open_ended(uploader.client), &payload, &keys)?;
        let builder =
            builder.keeping_on_host(request.on_host.iter().copied().filter(|column| columns.contains(column)));
        let evaluator =
            Evaluator::new(&view.snapshot.schema, view.conditions.clone(), computed, builder.kept_columns(), charge)?;
        // The stock nodes may never meet the row on which an expression fails, so they get to decide whether the query does.
        let to_columns =
            move |batch: &_| evaluator.evaluate(batch).map_err(|error| TableError::LeftToCpu(error.strip_backtrace()));
        let table = resident.upload(uploader, builder, to_columns).await?;
        parts.extend(columns.into_iter().map(|column| Borrowed {
            table: Arc::clone(&table),
            from: column,
            to: column,
        }));
    }
    if parts.is_empty() { Err(ExecError::Declined("it reads no column".into())) } else { Ok(parts) }
}

/// Computes columns and the mask for all rows of a batch. Rows that do not pass get nulls.
struct Evaluator {
    /// The snapshot's columns that the expressions read. Only those are filtered, and the expressions are over only those.
    read: Vec<usize>,
    schema: SchemaRef,
    conditions: Vec<Expr>,
    columns: Vec<Option<Expr>>,
    /// The columns whose arrays outlive their upload, and so are charged.
    kept: Vec<usize>,
    charge: Arc<Mutex<Charge>>,
}

impl Evaluator {
    fn new(
        schema: &Schema,
        conditions: Vec<Expr>,
        columns: Vec<Option<Expr>>,
        kept: Vec<usize>,
        charge: &Arc<Mutex<Charge>>,
    ) -> Result<Self> {
        let read =
            conditions.iter().chain(columns.iter().flatten()).flat_map(collect_columns).map(|column| column.index());
        let read = Vec::from_iter(read.collect::<BTreeSet<_>>());
        let renumber = |part: Expr| match part.downcast_ref::<Column>() {
            Some(old) => Ok(Transformed::yes(Arc::new(Column::new(
                old.name(),
                read.partition_point(|&index| index < old.index()),
            )) as _)),
            None => Ok(Transformed::no(part)),
        };
        let narrow = |expr: Expr| expr.transform_up(renumber).data();
        Ok(Self {
            schema: Arc::new(schema.project(&read)?),
            conditions: conditions.into_iter().map(narrow).collect::<Result<_>>()?,
            columns: columns.into_iter().map(|expr| expr.map(narrow).transpose()).collect::<Result<_>>()?,
            read,
            kept,
            charge: Arc::clone(charge),
        })
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<Columns> {
        let (batch, placeholder) =
            (pick_columns(batch, &self.read, &self.schema)?, Arc::new(NullArray::new(batch.num_rows())));
        let (mask, mut kept_bytes) = (mask_of(&self.conditions, &batch)?, 0);
        let columns = self.columns.iter().enumerate().map(|(column, expr)| {
            let Some(expr) = expr else { return Ok(Arc::clone(&placeholder) as ArrayRef) };
            let values = match mask.as_ref().filter(|_| !expr.is::<Column>()) {
                Some(mask) => expr.evaluate_selection(&batch, mask),
                None => expr.evaluate(&batch),
            };
            let values = values?.into_array_of_size(batch.num_rows())?;
            if self.kept.contains(&column) && !expr.is::<Column>() {
                kept_bytes += InputSize::bytes_of(std::slice::from_ref(&values));
            }
            Ok(values)
        });
        let mut columns = columns.collect::<Result<Columns>>()?;
        columns.extend(mask.map(|mask| Arc::new(mask) as _));
        if kept_bytes > 0 {
            let charge = &mut self.charge.lock();
            let bytes = charge.bytes() + kept_bytes;
            charge.try_resize(bytes)?;
        }
        Ok(columns)
    }
}
