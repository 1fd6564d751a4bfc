//! Reads partitioned folders as Hive's other readers do. The Python module uses this file too.
//!
//! DataFusion takes the folder of a NULL for text, or fails on it. Its filters also miss a value with an escaped `=`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{DynamicFileCatalog, Session, TableProvider, TableProviderFactory, UrlTableFactory};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Constraints, DFSchema, Result, project_schema};
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::{SessionContext, cast, ident, lit};
use futures::{TryStreamExt, future};

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// A session in which `CREATE EXTERNAL TABLE` and `FROM 'folder/'` read in this way.
pub fn session_over_folders(mut state: SessionState) -> SessionContext {
    for factory in state.table_factories_mut().values_mut() {
        *factory = Arc::new(HiveFactory(Arc::clone(factory)));
    }
    let paths = Arc::new(HiveFactory(DynamicListTableFactory::default()));
    let catalogs = DynamicFileCatalog::new(Arc::clone(state.catalog_list()), Arc::clone(&paths) as _);
    let state = SessionStateBuilder::new_from_existing(state).with_catalog_list(Arc::new(catalogs));
    let session = SessionContext::new_with_state(state.build());
    paths.0.session_store().with_state(session.state_weak_ref());
    session
}

#[derive(Debug)]
struct HiveFactory<Stock>(Stock);

#[async_trait]
impl TableProviderFactory for HiveFactory<Arc<dyn TableProviderFactory>> {
    async fn create(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        self.0.create(state, command).await.map(HiveTable::over)
    }
}

#[async_trait]
impl UrlTableFactory for HiveFactory<DynamicListTableFactory> {
    async fn try_new(&self, url: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.try_new(url).await?.map(HiveTable::over))
    }
}

#[derive(Debug)]
pub struct HiveTable {
    pub stock: ListingTable,
    /// Its partition columns are nullable.
    schema: SchemaRef,
    /// So many columns come from the files.
    file_columns: usize,
}

impl HiveTable {
    fn over(table: Arc<dyn TableProvider>) -> Arc<dyn TableProvider> {
        let stock = table.downcast_ref::<ListingTable>();
        let Some(stock) = stock.filter(|stock| !stock.options().table_partition_cols.is_empty()) else { return table };
        let schema = stock.schema();
        let file_columns = schema.fields().len() - stock.options().table_partition_cols.len();
        let fields = schema.fields().iter().enumerate();
        let fields =
            fields.map(|(index, it)| it.as_ref().clone().with_nullable(it.is_nullable() || index >= file_columns));
        let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()));
        Arc::new(Self { stock: stock.clone(), schema, file_columns })
    }

    /// Files may come at any time, so each statement asks again.
    async fn would_be_misread(&self, state: &dyn Session) -> Result<bool> {
        for folder in self.stock.table_paths() {
            let store = state.runtime_env().object_store(folder)?;
            let files = folder.list_all_files(state, &store, &self.stock.options().file_extension).await?;
            let is_special = |path: &str| path.contains(NULL_FOLDER) || path.contains("%3D");
            if files.try_any(|file| future::ready(is_special(file.location.as_ref()))).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn with_options(&self, change: impl FnOnce(&mut ListingOptions)) -> Result<ListingTable> {
        let mut options = self.stock.options().clone();
        change(&mut options);
        let file_schema = self.schema.project(&(0..self.file_columns).collect::<Vec<_>>())?;
        let config = ListingTableConfig::new_with_multi_paths(self.stock.table_paths().clone());
        ListingTable::try_new(config.with_listing_options(options).with_schema(Arc::new(file_schema)))
    }

    /// A column's value, from a table whose partition columns are text.
    fn value_of(&self, name: &str) -> Expr {
        match self.stock.options().table_partition_cols.iter().find(|(partition, _)| partition == name) {
            Some((_, declared)) => cast(nullif(ident(name), lit(NULL_FOLDER)), declared.clone()),
            None => ident(name),
        }
    }

    fn filter_of_text(&self, filter: &Expr) -> Result<Expr> {
        let of_text = filter.clone().transform_up(|expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(self.value_of(column.name()))),
            other => Ok(Transformed::no(other)),
        });
        // DataFusion may keep a folder for which the filter is NULL.
        Ok(of_text?.data.is_true())
    }
}

#[async_trait]
impl TableProvider for HiveTable {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.would_be_misread(state).await? {
            return self.stock.scan(state, projection, filters, limit).await;
        }
        let as_text = self.with_options(|options| {
            options.table_partition_cols.iter_mut().for_each(|(_, declared)| *declared = DataType::Utf8);
        })?;
        let filters = filters.iter().map(|filter| self.filter_of_text(filter)).collect::<Result<Vec<_>>>()?;
        let scan = as_text.scan(state, projection, &filters, limit).await?;
        let (texts, wanted) = (DFSchema::try_from(scan.schema())?, project_schema(&self.schema, projection)?);
        let columns = wanted
            .fields()
            .iter()
            .map(|field| Ok((state.create_physical_expr(self.value_of(field.name()), &texts)?, field.name().clone())));
        Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, scan)?))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.would_be_misread(state).await? {
            return self.stock.insert_into(state, input, operation).await;
        }
        // An insert parses the names of the table's files, and has no use for them. No file ends like this.
        self.with_options(|options| options.file_extension = "/".into())?.insert_into(state, input, operation).await
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.stock.supports_filters_pushdown(filters)
    }

    fn table_type(&self) -> TableType {
        self.stock.table_type()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.stock.constraints()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.stock.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.stock.get_column_default(column)
    }
}
