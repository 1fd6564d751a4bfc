//! Makes an operator's table from columns that are on the device, and from what the host computes for this query.
//!
//! 1. A plain column is borrowed, if the [`Lender`] has it in the form that the operator needs. The device also casts numbers to 64 bits.
//! 2. The host evaluates all others, and any mask, over just the columns that they name. They go up as one table.
//! 3. Both become one table, without a copy.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use parking_lot::Mutex;

use super::request::TableRequest;
use super::snapshot::pick_columns;
use super::view::{Expr, View, mask_of};
use crate::device::Workspace;
use crate::exec::execution::{ExecError, ExecResult, GpuExecution};
use crate::exec::memory::Charge;
use crate::table::{
    Borrowed, Columns, DeviceTable, InputSize, Side, SortKey, TableBuilder, TableError, TableResult, can_widen,
    is_flat_or_dictionary, with_placeholders,
};

/// The table that a [`View`] is over.
#[async_trait]
pub trait Lender: Sync {
    fn schema(&self) -> &SchemaRef;

    /// Whether the host's arrays of a column exist only for this query, so that keeping them has to be charged.
    fn makes_new_arrays(&self, column: usize) -> bool;

    /// A table whose column 0 is this one. `None` if it has to pass through the host.
    async fn lend(&self, gpu: &GpuExecution, column: usize, side: Side) -> ExecResult<Option<Arc<DeviceTable>>>;

    /// Gives all rows to `evaluator`, and what that returns to `builder`.
    async fn upload(
        &self,
        gpu: &GpuExecution,
        builder: TableBuilder,
        evaluator: Evaluator,
    ) -> ExecResult<Arc<DeviceTable>>;
}

/// The requested table, with the columns `on_host` left there. `None` if no row passes the view's conditions.
pub async fn compose(
    gpu: &GpuExecution,
    lender: &dyn Lender,
    view: &View,
    request: &TableRequest,
    on_host: &[usize],
) -> ExecResult<Option<Arc<DeviceTable>>> {
    let mut computed = request.columns_behind(view)?;
    let mut parts = Vec::new();
    for (to, expr) in computed.iter_mut().enumerate() {
        if let Some(table) = widen(gpu, lender, expr.as_ref().filter(|_| !on_host.contains(&to))).await? {
            parts.push(Borrowed { table, from: 0, to });
            *expr = None;
        }
        let Some(column) = expr.as_ref().and_then(|expr| expr.downcast_ref::<Column>()) else { continue };
        let keys: Vec<_> = request.keys_on(to).map(|key| SortKey { column: 0, ..key.clone() }).collect();
        if let Some(tables) = borrow(gpu, lender, column.index(), &keys, on_host.contains(&to)).await? {
            parts.extend(tables.into_iter().map(|table| Borrowed { table, from: 0, to }));
            *expr = None;
        }
    }

    let mask = (!view.conditions.is_empty()).then_some(computed.len());
    let columns: Vec<_> = (0..computed.len()).filter(|&column| computed[column].is_some()).chain(mask).collect();
    if !columns.is_empty() {
        let own_keys = request.keys.iter().filter(|key| columns.contains(&key.column)).cloned();
        let keys: Vec<_> = own_keys.chain(mask.map(mask_key)).collect();
        let payload = with_placeholders(&request.payload, |column| columns.contains(&column));
        let builder = TableBuilder::new(Workspace::open_ended(&gpu.client), &payload, &keys)?;
        let builder = builder.keeping_on_host(on_host.iter().copied().filter(|column| columns.contains(column)));
        let uploaded = evaluate_and_upload(gpu, lender, builder, computed, view.conditions.clone()).await?;
        parts.extend(columns.into_iter().map(|to| Borrowed { table: Arc::clone(&uploaded), from: to, to }));
    }
    if parts.is_empty() {
        return Err(ExecError::Declined("it reads no column".into()));
    }

    let table = Arc::new(DeviceTable::of_columns(parts)?);
    match mask {
        Some(mask) => gpu.with_stream(move |stream| table.filter(&stream, mask)).await,
        None => Ok(Some(table)),
    }
}

/// A table whose one column says which rows pass `conditions`.
pub async fn upload_mask(
    gpu: &GpuExecution,
    lender: &dyn Lender,
    conditions: Vec<Expr>,
) -> ExecResult<Arc<DeviceTable>> {
    let no_payload = with_placeholders(lender.schema(), |_| false);
    let builder = TableBuilder::new(Workspace::open_ended(&gpu.client), &no_payload, &[mask_key(0)])?;
    evaluate_and_upload(gpu, lender, builder, Vec::new(), conditions).await
}

fn mask_key(column: usize) -> SortKey {
    SortKey::new(column, DataType::Boolean, Default::default())
}

/// The table of `expr`, if that is a cast of one of the lender's columns which the device does itself.
async fn widen(gpu: &GpuExecution, lender: &dyn Lender, expr: Option<&Expr>) -> ExecResult<Option<Arc<DeviceTable>>> {
    let Some(cast) = expr.and_then(|expr| expr.downcast_ref::<CastExpr>()) else { return Ok(None) };
    let to = cast.cast_type().clone();
    let column = cast.expr().downcast_ref().map(Column::index);
    let Some(column) = column.filter(|&column| can_widen(lender.schema().field(column).data_type(), &to)) else {
        return Ok(None);
    };
    let Some(table) = lender.lend(gpu, column, Side::Device).await? else { return Ok(None) };
    gpu.with_stream(move |stream| table.widened(&stream, &to)).await.map(Some)
}

/// The lender's tables that make up a column: the device's for keys or the payload, and the host's if it `is_on_host`.
async fn borrow(
    gpu: &GpuExecution,
    lender: &dyn Lender,
    column: usize,
    keys: &[SortKey],
    is_on_host: bool,
) -> ExecResult<Option<Vec<Arc<DeviceTable>>>> {
    if !keys.iter().all(|key| is_flat_or_dictionary(&key.data_type)) {
        return Ok(None);
    }
    let mut tables = Vec::new();
    if !is_on_host || !keys.is_empty() {
        // Long strings stay on the host, and go up each time that they are a key.
        match lender.lend(gpu, column, Side::Device).await? {
            Some(table) if keys.iter().all(|key| table.can_order_by(key)) => tables.push(table),
            _ => return Ok(None),
        }
    }
    if is_on_host {
        let Some(table) = lender.lend(gpu, column, Side::Host).await? else { return Ok(None) };
        tables.push(table);
    }
    Ok(Some(tables))
}

async fn evaluate_and_upload(
    gpu: &GpuExecution,
    lender: &dyn Lender,
    builder: TableBuilder,
    columns: Vec<Option<Expr>>,
    conditions: Vec<Expr>,
) -> ExecResult<Arc<DeviceTable>> {
    let is_new = |expr: &Expr| expr.downcast_ref::<Column>().is_none_or(|it| lender.makes_new_arrays(it.index()));
    let mut charged = builder.kept_columns();
    charged.retain(|&column| columns[column].as_ref().is_some_and(is_new));
    let charge = Arc::new(Mutex::new(gpu.account.charge()));

    let read = conditions.iter().chain(columns.iter().flatten()).flat_map(collect_columns);
    let read = Vec::from_iter(read.map(|column| column.index()).collect::<BTreeSet<_>>());
    let evaluator = Evaluator {
        schema: Arc::new(lender.schema().project(&read).map_err(TableError::from)?),
        conditions: conditions.into_iter().map(|expr| renumber(expr, &read)).collect::<Result<_>>()?,
        columns: columns
            .into_iter()
            .map(|it| it.map(|expr| renumber(expr, &read)).transpose())
            .collect::<Result<_>>()?,
        read,
        charged,
        charge: Arc::clone(&charge),
    };
    let table = lender.upload(gpu, builder, evaluator).await?;
    Ok(Arc::new(Arc::unwrap_or_clone(table).holding(charge)))
}

/// `expr`, over only the columns `read`.
fn renumber(expr: Expr, read: &[usize]) -> Result<Expr> {
    let renumbered = expr.transform_up(|part| {
        let Some(old) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let index = read.partition_point(|&index| index < old.index());
        Ok(Transformed::yes(Arc::new(Column::new(old.name(), index)) as _))
    });
    renumbered.data()
}

/// Computes columns, and then the mask, for all rows of a batch. Rows that do not pass get nulls.
pub struct Evaluator {
    /// The lender's columns that the expressions name. They are over only those, so that only those are filtered.
    pub read: Vec<usize>,
    schema: SchemaRef,
    conditions: Vec<Expr>,
    columns: Vec<Option<Expr>>,
    /// The columns whose arrays are new, and outlive their upload.
    charged: Vec<usize>,
    charge: Arc<Mutex<Charge>>,
}

impl Evaluator {
    /// The stock nodes may never meet the row on which an expression fails. So they get to decide whether the query does.
    pub fn evaluate(&self, batch: &RecordBatch) -> TableResult<Columns> {
        self.try_evaluate(batch).map_err(|error| TableError::LeftToCpu(error.strip_backtrace()))
    }

    fn try_evaluate(&self, batch: &RecordBatch) -> Result<Columns> {
        let batch = pick_columns(batch, &self.read, &self.schema)?;
        let placeholder: ArrayRef = Arc::new(NullArray::new(batch.num_rows()));
        let mask = mask_of(&self.conditions, &batch)?;
        let columns = self.columns.iter().map(|expr| match (expr, &mask) {
            (None, _) => Ok(Arc::clone(&placeholder)),
            (Some(expr), Some(mask)) if !expr.is::<Column>() => {
                expr.evaluate_selection(&batch, mask)?.into_array_of_size(batch.num_rows())
            }
            (Some(expr), _) => expr.evaluate(&batch)?.into_array_of_size(batch.num_rows()),
        });
        let mut columns = columns.collect::<Result<Columns>>()?;

        let kept: Columns = self.charged.iter().map(|&column| Arc::clone(&columns[column])).collect();
        if !kept.is_empty() {
            let mut charge = self.charge.lock();
            let bytes = charge.bytes() + InputSize::bytes_of(&kept);
            charge.try_resize(bytes)?;
        }
        if let Some(mask) = mask {
            columns.push(Arc::new(mask));
        }
        Ok(columns)
    }
}
