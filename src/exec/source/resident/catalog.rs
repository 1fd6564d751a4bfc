//! Brings the schema `gpu` into a session.
//!
//! It is made by `CREATE SCHEMA gpu`, which fails if it is there already, or else by the first `CREATE TABLE gpu.t`.
//! No extension is shown those statements. But the second one looks for the schema, and then has its query analyzed.

use std::any::Any;
use std::sync::{Arc, Weak};

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::TableFactor;
use parking_lot::Mutex;

use super::schema::{GpuSchema, RESIDENT_COLUMNS, ResidentColumns, SCHEMA};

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
    served: Mutex<Option<Weak<dyn CatalogProvider>>>,
}

impl SchemaOnDemand {
    fn serve(self: &Arc<Self>, catalog: Arc<dyn CatalogProvider>) -> Arc<dyn CatalogProvider> {
        match (catalog.as_ref() as &dyn Any).is::<MemoryCatalogProvider>() {
            true => {
                *self.served.lock() = Some(Arc::downgrade(&catalog));
                Arc::new(Catalog { inner: catalog, demand: Arc::clone(self) })
            }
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
            catalog.register_schema(SCHEMA, GpuSchema::over(Arc::new(MemorySchemaProvider::new()), &catalog))?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "gpu_schema_on_demand"
    }
}

/// The list of resident columns can be read before the schema is there.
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
            && let Some(catalog) = self.served.lock().clone()
        {
            let plan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(ResidentColumns(catalog))), None)?
                .build()?;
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
        self.inner
            .register_schema(name, if name == SCHEMA && is_new { GpuSchema::over(schema, &self.inner) } else { schema })
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.demand.missed_in.lock().take_if(|_| name == SCHEMA);
        self.inner.deregister_schema(name, cascade)
    }
}
