//! `write_parquet`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::catalog::MemTable;
use datafusion::common::Result;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlanBuilder, Volatility, create_udf};
use datafusion::prelude::{DataFrame, SessionContext, ident};
use futures::{TryStreamExt, future};
use pyo3::prelude::*;

use crate::arrow_data::{Data, batch_of};
use crate::categoricals::{codes, is_ordered};
use crate::error::OrRaise;
use crate::float_keys::{has_floats, has_odd_values, plain_copy};
use crate::old_files::OldFiles;
use crate::sort::Key;
use crate::waiting::Watch;

/// Rows, and the keys to write them by.
pub struct Ordered {
    pub rows: DataFrame,
    pub keys: Vec<Key>,
    /// Those after so many are only keys.
    pub columns: usize,
}

impl Ordered {
    /// An ordered categorical key gets a column of its codes.
    pub fn of(session: &SessionContext, data: &Data, mut keys: Vec<Key>) -> PyResult<Self> {
        // A file has its own dictionaries, in the order of first use, which a reader must not take for that of the categories.
        let mut fields: Vec<_> =
            data.schema.fields().iter().map(|field| field.as_ref().clone().with_dict_is_ordered(false)).collect();
        let (columns, mut coded) = (fields.len(), Vec::new());
        for (column, ..) in &mut keys {
            if let (true, DataType::Dictionary(codes, _)) =
                (is_ordered(data, *column)?, data.schema.field(*column).data_type())
            {
                // It is longer than any name so far.
                let name = fields
                    .iter()
                    .map(Field::name)
                    .max_by_key(|name| name.len())
                    .map(|longest| format!("{longest}_codes"));
                coded.push(std::mem::replace(column, fields.len()));
                fields.push(Field::new(name.unwrap_or_default(), codes.as_ref().clone(), true));
            }
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, data.schema.metadata().clone()));
        let batches = data.batches.iter().map(|batch| {
            let added = coded.iter().map(|&column| codes(batch.column(column)));
            batch_of(
                &schema,
                batch.columns().iter().cloned().map(Ok).chain(added).collect::<Result<_, _>>()?,
                batch.num_rows(),
            )
        });
        let batches = batches.collect::<Result<_, _>>().or_raise()?;
        let table = MemTable::try_new(schema, vec![batches]).or_raise()?;
        Ok(Self { rows: session.read_table(Arc::new(table)).or_raise()?, keys, columns })
    }

    /// Returns the number of rows.
    pub async fn write(self, target: Target, watch: Watch) -> Result<u64> {
        let old_files = OldFiles::find(&target.url, target.mode.parse()?, &watch.runtime()).await?;
        let names: Vec<_> = self.rows.schema().fields().iter().map(|field| ident(field.name())).collect();
        let mut keys = Vec::new();
        for &(column, descending, nulls_last) in &self.keys {
            keys.push(self.key(column).await?.sort(!descending, !nulls_last));
        }
        let (state, sorted) = self.rows.sort(keys)?.select(names[..self.columns].to_vec())?.into_parts();
        let format = format_as_file_type(Arc::new(ParquetFormatFactory::new()));
        let copy =
            LogicalPlanBuilder::copy_to(sorted, target.url, format, target.options, target.partition_by)?.build()?;
        let (_, counts) = watch.collect(DataFrame::new(state, copy)).await?;
        old_files.remove(watch.runtime()).await?;
        Ok(counts.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values()).sum())
    }

    /// The column itself where that will do, since only then can a file declare its order.
    async fn key(&self, column: usize) -> Result<Expr> {
        let field = self.rows.schema().field(column);
        let (values, data_type) = (ident(field.name()), field.data_type().clone());
        if !has_floats(&data_type) {
            return Ok(values);
        }
        let batches = self.rows.clone().select([values.clone()])?.execute_stream().await?;
        if !batches.try_any(|batch| future::ready(has_odd_values(batch.columns().iter()))).await? {
            return Ok(values);
        }
        let copy = |arguments: &[ColumnarValue]| Ok(plain_copy(&ColumnarValue::values_to_arrays(arguments)?[0]).into());
        Ok(create_udf("plain_floats", vec![data_type.clone()], data_type, Volatility::Immutable, Arc::new(copy))
            .call(vec![values]))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Target {
    url: String,
    partition_by: Vec<String>,
    /// Those of `COPY`.
    options: HashMap<String, String>,
    mode: String,
}
