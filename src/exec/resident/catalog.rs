//! The schema `gpu`, whose tables are kept on the GPU.
//!
//! It is made by `CREATE SCHEMA gpu`, which fails if it is there already, or else by the first `CREATE TABLE gpu.t`.
//! No extension is shown those statements. But the second one looks for the schema, and then has its query analyzed.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemTable, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::TableFactor;
use parking_lot::Mutex;

use super::provider::{GpuTable, ResidentColumn};

const SCHEMA: &str = "gpu";
/// The table in that schema which says what is on the device.
const RESIDENT_COLUMNS: &str = "resident_columns";

/// Offers the schema in the default catalog. Lists and catalogs of the user's own types are left alone.
pub fn with_gpu_schema(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let default = builder.config().get_or_insert_default().options().catalog.default_catalog.clone();
    let demand = Arc::new(SchemaOnDemand::default());
    match builder.catalog_list() {
        Some(list) => _ = list.catalog(&default).map(|catalog| list.register_catalog(default, demand.serve(catalog))),
        none => {
            let inner = MemoryCatalogProviderList::new();
            *none = Some(Arc::new(Catalogs { inner, default, demand: Arc::clone(&demand) }));
        }
    }
    builder.relation_planners().get_or_insert_default().push(Arc::clone(&demand) as _);
    builder.with_analyzer_rule(demand)
}

#[derive(Debug, Default)]
struct SchemaOnDemand {
    /// The catalog in which the schema has been looked for in vain.
    missed_in: Mutex<Option<Arc<dyn CatalogProvider>>>,
}

impl SchemaOnDemand {
    fn serve(self: &Arc<Self>, catalog: Arc<dyn CatalogProvider>) -> Arc<dyn CatalogProvider> {
        match (catalog.as_ref() as &dyn Any).is::<MemoryCatalogProvider>() {
            true => Arc::new(Catalog { inner: catalog, demand: Arc::clone(self) }),
            false => catalog,
        }
    }
}

impl AnalyzerRule for SchemaOnDemand {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        // The lock is held until the schema is there, so that another thread's statement finds it too.
        let mut missed_in = self.missed_in.lock();
        // A plan without columns is the result of a statement such as `DROP TABLE IF EXISTS gpu.t`.
        let is_query = !plan.schema().fields().is_empty();
        if let Some(catalog) = missed_in.take().filter(|catalog| is_query && catalog.schema(SCHEMA).is_none()) {
            catalog.register_schema(SCHEMA, Arc::new(GpuSchema { tables: Arc::new(MemorySchemaProvider::new()) }))?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "gpu_schema_on_demand"
    }
}

/// Until the schema is there, the list of resident columns is empty.
impl RelationPlanner for SchemaOnDemand {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, args: None, .. } = &relation
            && let Ok(name) = context.object_name_to_table_reference(name.clone())
            && name.resolved_eq(&TableReference::partial(SCHEMA, RESIDENT_COLUMNS))
            && name.schema().is_some()
            && context.context_provider().get_table_source(name.clone()).is_err()
        {
            let plan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(list_of(&[])?)), None)?.build()?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// A session makes its default catalog only when it is built, so this waits for that.
#[derive(Debug)]
struct Catalogs {
    inner: MemoryCatalogProviderList,
    default: String,
    demand: Arc<SchemaOnDemand>,
}

impl CatalogProviderList for Catalogs {
    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        let catalog = if name == self.default { self.demand.serve(catalog) } else { catalog };
        self.inner.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.catalog(name)
    }
}

#[derive(Debug)]
struct Catalog {
    inner: Arc<dyn CatalogProvider>,
    demand: Arc<SchemaOnDemand>,
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let schema = self.inner.schema(name);
        if schema.is_none() && name == SCHEMA {
            *self.demand.missed_in.lock() = Some(Arc::clone(&self.inner));
        }
        schema
    }

    fn register_schema(&self, name: &str, schema: Arc<dyn SchemaProvider>) -> Result<Option<Arc<dyn SchemaProvider>>> {
        // This is what `CREATE SCHEMA` makes. Any other schema is the user's own.
        let is_new = (schema.as_ref() as &dyn Any).is::<MemorySchemaProvider>() && schema.table_names().is_empty();
        self.inner.register_schema(
            name,
            if name == SCHEMA && is_new { Arc::new(GpuSchema { tables: schema }) } else { schema },
        )
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.demand.missed_in.lock().take_if(|_| name == SCHEMA);
        self.inner.deregister_schema(name, cascade)
    }
}

/// The table [`RESIDENT_COLUMNS`], from each column and its table's name.
fn list_of(rows: &[(&String, ResidentColumn)]) -> Result<MemTable> {
    let batch = RecordBatch::try_from_iter([
        ("table_name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef),
        ("column_name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1.name)))),
        ("device_bytes", Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| row.1.device_bytes as u64)))),
    ])?;
    MemTable::try_new(batch.schema(), vec![vec![batch]])
}

/// Makes a [`GpuTable`] of each `MemTable` that it is given, as by `CREATE TABLE`.
#[derive(Debug)]
struct GpuSchema {
    tables: Arc<dyn SchemaProvider>,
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
        list_of(&rows)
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
