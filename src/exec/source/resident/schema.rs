//! The schema `gpu`, whose tables are kept on the GPU.

use std::any::Any;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{CatalogProvider, MemTable, MemorySchemaProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::provider::GpuTable;

pub const SCHEMA: &str = "gpu";
/// The table in that schema which says what is on the device.
pub const RESIDENT_COLUMNS: &str = "resident_columns";

/// Makes a [`GpuTable`] of each `MemTable` that it is given, as by `CREATE TABLE`.
#[derive(Debug)]
pub struct GpuSchema {
    tables: Arc<dyn SchemaProvider>,
    catalog: Weak<dyn CatalogProvider>,
}

impl GpuSchema {
    pub fn over(tables: Arc<dyn SchemaProvider>, catalog: &Arc<dyn CatalogProvider>) -> Arc<dyn SchemaProvider> {
        Arc::new(Self { tables, catalog: Arc::downgrade(catalog) })
    }
}

#[async_trait]
impl SchemaProvider for GpuSchema {
    fn table_names(&self) -> Vec<String> {
        self.tables.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match name {
            RESIDENT_COLUMNS => Ok(Some(Arc::new(ResidentColumns(Weak::clone(&self.catalog))))),
            _ => self.tables.table(name).await,
        }
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        if name == RESIDENT_COLUMNS {
            return plan_err!("{SCHEMA}.{name} lists what is on the GPU, so a table needs another name");
        }
        let in_memory = (Arc::clone(&table) as Arc<dyn Any + Send + Sync>).downcast::<MemTable>();
        self.tables.register_table(name, in_memory.map_or(table, |host| Arc::new(GpuTable::over(host))))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.tables.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        name == RESIDENT_COLUMNS || self.tables.table_exist(name)
    }
}

/// Lists the columns of each [`GpuTable`] in a catalog.
#[derive(Debug)]
pub struct ResidentColumns(pub Weak<dyn CatalogProvider>);

impl ResidentColumns {
    /// A schema of the user's own type may have to fetch its tables, so it is not asked.
    fn schemas(&self) -> Vec<Arc<dyn SchemaProvider>> {
        let Some(catalog) = self.0.upgrade() else { return Vec::new() };
        let is_in_memory = |schema: &dyn Any| schema.is::<GpuSchema>() || schema.is::<MemorySchemaProvider>();
        let schemas = catalog.schema_names().into_iter().filter_map(|name| catalog.schema(&name));
        schemas.filter(|schema| is_in_memory(schema.as_ref())).collect()
    }
}

#[async_trait]
impl TableProvider for ResidentColumns {
    fn schema(&self) -> SchemaRef {
        let columns =
            [("table_name", DataType::Utf8), ("column_name", DataType::Utf8), ("device_bytes", DataType::UInt64)];
        Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rows = Vec::new();
        for schema in self.schemas() {
            for name in schema.table_names() {
                let table = schema.table(&name).await?;
                let table = table.as_deref().and_then(|table| (table as &dyn Any).downcast_ref::<GpuTable>());
                rows.extend(
                    table.into_iter().flat_map(GpuTable::resident_columns).map(|column| (name.clone(), column)),
                );
            }
        }
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.0))),
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1.name))),
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.1.device_bytes as u64))),
        ];
        let list = MemTable::try_new(self.schema(), vec![vec![RecordBatch::try_new(self.schema(), columns)?]])?;
        list.scan(state, projection, filters, limit).await
    }
}
