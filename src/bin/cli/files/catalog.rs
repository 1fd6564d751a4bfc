//! Makes a [`FileTable`] of each path that SQL names, and refreshes the tables that a statement looks up.

use std::path::Path;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, SchemaProvider, Session, TableProvider, TableProviderFactory,
};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, LogicalPlan, TableType};
use datafusion::prelude::{DataFrame, SessionContext};
use parking_lot::RwLock;

use super::endings::Ending;
use super::file_set::{FileSet, Reading};
use super::table::FileTable;

pub fn session_over_files(mut state: SessionState) -> SessionContext {
    for factory in state.table_factories_mut().values_mut() {
        *factory = Arc::new(FileTableFactory(Arc::clone(factory)));
    }
    let inner = Arc::clone(state.catalog_list());
    let session = SessionContext::new_with_state(state);
    session.register_catalog_list(Arc::new(OverFiles { inner, state: session.state_weak_ref() }));
    session
}

tokio::task_local! {
    /// Set while a table is created or dropped. DataFusion looks its name up, and must not find a folder of that name.
    static NAMES_ARE_NOT_PATHS: bool;
}

/// As `execute_logical_plan`. The tables that `plan` reads have been found already.
pub async fn execute_over_files(session: &SessionContext, plan: LogicalPlan) -> Result<DataFrame> {
    NAMES_ARE_NOT_PATHS.scope(matches!(plan, LogicalPlan::Ddl(_)), session.execute_logical_plan(plan)).await
}

/// It leaves streams to the stock factory within it.
#[derive(Debug)]
struct FileTableFactory(Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for FileTableFactory {
    async fn create(&self, state: &dyn Session, statement: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        if statement.unbounded || statement.locations.iter().any(|location| location.starts_with("stdin:")) {
            return self.0.create(state, statement).await;
        }
        let reading = Reading {
            format: Some(statement.file_type.to_lowercase()),
            usual_format: None,
            options: statement.options.clone(),
            columns: Some(Arc::clone(statement.schema.inner())).filter(|declared| !declared.fields().is_empty()),
            partition_columns: statement.table_partition_cols.clone(),
        };
        Ok(Arc::new(FileTable::open(FileSet::new(&statement.locations, reading)?, Some(statement), state).await?))
    }
}

/// A list of catalogs, a catalog or a schema.
#[derive(Debug)]
struct OverFiles<Inner: ?Sized> {
    inner: Arc<Inner>,
    state: Weak<RwLock<SessionState>>,
}

impl<Inner: ?Sized> OverFiles<Inner> {
    fn around<Part: ?Sized>(&self, inner: Arc<Part>) -> Arc<OverFiles<Part>> {
        Arc::new(OverFiles { inner, state: Weak::clone(&self.state) })
    }

    fn state(&self) -> Result<SessionState> {
        Ok(self.state.upgrade().ok_or_else(|| internal_datafusion_err!("the session has ended"))?.read().clone())
    }

    async fn open_path(&self, path: &str) -> Result<Arc<dyn TableProvider>> {
        let reading = Reading { usual_format: path.ends_with('/').then_some("parquet"), ..Reading::default() };
        Ok(Arc::new(FileTable::open(FileSet::new(&[path.into()], reading)?, None, &self.state()?).await?))
    }
}

#[async_trait]
impl SchemaProvider for OverFiles<dyn SchemaProvider> {
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(table) = self.inner.table(name).await? else {
            // Any other name may be that of a table which is about to be created.
            let is_path = name.contains('/') || Ending::of(name).format().is_some();
            return match is_path {
                _ if NAMES_ARE_NOT_PATHS.try_get() == Ok(true) => Ok(None),
                true => self.open_path(name).await.map(Some),
                false if Path::new(name).is_dir() => Ok(self.open_path(name).await.ok()),
                false => Ok(None),
            };
        };
        let Some(files) = table.downcast_ref::<FileTable>() else { return Ok(Some(table)) };
        // A table whose files are spoilt can still be described or replaced. Its scan gives the error.
        Ok(Some(files.refreshed(&self.state()?).await.map_or_else(|_| Arc::clone(&table), |now| Arc::new(now))))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        self.inner.table_type(name).await
    }

    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.inner.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.inner.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}

impl CatalogProvider for OverFiles<dyn CatalogProvider> {
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(self.around(self.inner.schema(name)?))
    }

    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn register_schema(&self, name: &str, schema: Arc<dyn SchemaProvider>) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.deregister_schema(name, cascade)
    }
}

impl CatalogProviderList for OverFiles<dyn CatalogProviderList> {
    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(self.around(self.inner.catalog(name)?))
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }
}
