//! The schema `gpu`, whose tables are kept on the GPU.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemTable, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::{Result, plan_err};

use super::provider::GpuTable;

const SCHEMA: &str = "gpu";
/// The table in that schema which says what is on the device.
const RESIDENT_COLUMNS: &str = "resident_columns";

/// A list whose catalog `default` has the schema. Lists and catalogs of the user's own types are left alone.
pub fn with_gpu_schema(list: Option<Arc<dyn CatalogProviderList>>, default: String) -> Arc<dyn CatalogProviderList> {
    let Some(list) = list else { return Arc::new(Catalogs { inner: MemoryCatalogProviderList::new(), default }) };
    if let Some(catalog) = list.catalog(&default).filter(is_stock) {
        list.register_catalog(default, Arc::new(Catalog { inner: catalog, gpu: Arc::default() }));
    }
    list
}

fn is_stock(catalog: &Arc<dyn CatalogProvider>) -> bool {
    (catalog.as_ref() as &dyn Any).is::<MemoryCatalogProvider>()
}

/// A session makes its default catalog only when it is built, so this waits for that.
#[derive(Debug)]
struct Catalogs {
    inner: MemoryCatalogProviderList,
    default: String,
}

impl CatalogProviderList for Catalogs {
    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        match name == self.default && is_stock(&catalog) {
            true => self.inner.register_catalog(name, Arc::new(Catalog { inner: catalog, gpu: Arc::default() })),
            false => self.inner.register_catalog(name, catalog),
        }
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.catalog(name)
    }
}

/// The schema is listed only while it has tables, and gives way to a schema of that name which the user registers.
#[derive(Debug)]
struct Catalog {
    inner: Arc<dyn CatalogProvider>,
    gpu: Arc<GpuSchema>,
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        let is_listed = self.inner.schema(SCHEMA).is_none() && !self.gpu.table_names().is_empty();
        self.inner.schema_names().into_iter().chain(is_listed.then(|| SCHEMA.into())).collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        self.inner.schema(name).or_else(|| (name == SCHEMA).then(|| Arc::clone(&self.gpu) as _))
    }

    fn register_schema(&self, name: &str, schema: Arc<dyn SchemaProvider>) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        if name != SCHEMA || self.inner.schema(name).is_some() {
            return self.inner.deregister_schema(name, cascade);
        }
        let tables = self.gpu.table_names();
        if !cascade && !tables.is_empty() {
            return plan_err!("the schema {SCHEMA} still has the tables {}", tables.join(", "));
        }
        tables.iter().try_for_each(|table| self.gpu.deregister_table(table).map(drop))?;
        Ok(Some(Arc::clone(&self.gpu) as _))
    }
}

/// Makes a [`GpuTable`] of each `MemTable` that it is given, as by `CREATE TABLE`.
#[derive(Debug, Default)]
struct GpuSchema {
    tables: MemorySchemaProvider,
}

impl GpuSchema {
    async fn resident_columns(&self) -> Result<MemTable> {
        let (mut names, mut rows) = (self.table_names(), Vec::new());
        names.sort();
        for name in &names {
            let table = self.tables.table(name).await?;
            let table = table.as_deref().and_then(|table| (table as &dyn Any).downcast_ref::<GpuTable>());
            rows.extend(table.into_iter().flat_map(GpuTable::resident_columns).map(|column| (name, column)));
        }
        let batch = RecordBatch::try_from_iter([
            ("table_name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef),
            ("column_name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1.name)))),
            ("device_bytes", Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.1.device_bytes as u64)))),
        ])?;
        MemTable::try_new(batch.schema(), vec![vec![batch]])
    }
}

#[async_trait]
impl SchemaProvider for GpuSchema {
    fn table_names(&self) -> Vec<String> {
        self.tables.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match name {
            RESIDENT_COLUMNS => Ok(Some(Arc::new(self.resident_columns().await?))),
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
