//! A DataFusion session with the plugin.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{MemTable, MemorySchemaProvider, TableProvider};
use datafusion::common::{ParamValues, Result, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_gpu_sort::{GpuSortOptions, GpuSortSessionExt, GpuTable};
use pyo3::prelude::*;
use tokio::sync::RwLock;

use crate::arrow_data::Data;
use crate::as_of::{Arguments, Join};
use crate::as_of_syntax;
use crate::error::OrRaise;
use crate::files::{describe_csv_files, execute_over_files, session_over_files};
use crate::parameters::{Parameter, values_of};
use crate::paths::Files;
use crate::process::{NotInherited, options_of, owns_the_plugin};
use crate::sort::{Key, Sort};
use crate::stores::Stores;
use crate::stream::Stream;
use crate::waiting::{Watch, blocking, wait};
use crate::write::{Ordered, Target};

#[pyclass(frozen, module = "datafusion_gpu_sort._native")]
pub struct Session {
    context: NotInherited<SessionContext>,
    /// DataFusion replaces a table in two steps. Statements look their tables up under this, so that none comes in between.
    tables: Arc<RwLock<()>>,
}

impl Session {
    fn context(&self) -> PyResult<SessionContext> {
        self.context.get("Session").cloned()
    }

    /// Runs `work` on the runtime, under the progress bar.
    fn watched<T: Send + 'static, Work>(
        &self,
        py: Python<'_>,
        shows_progress: bool,
        work: impl FnOnce(Watch) -> Work,
    ) -> PyResult<T>
    where
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let watch = Watch::new(&self.context()?);
        wait(py, Some(&watch), shows_progress, work(watch.clone()))
    }

    fn statement(
        &self,
        py: Python<'_>,
        query: String,
        parameters: HashMap<String, Parameter>,
    ) -> PyResult<impl Future<Output = Result<DataFrame>> + use<>> {
        Ok(plan(self.context()?, Arc::clone(&self.tables), query, values_of(py, parameters).or_raise()?))
    }

    /// Returns whether there was a table of that name.
    fn replace(&self, py: Python<'_>, name: String, table: Option<Arc<dyn TableProvider>>) -> PyResult<bool> {
        let context = self.context()?;
        let tables = Arc::clone(&self.tables);
        wait(py, None, false, async move {
            let name = TableReference::from(name);
            let _alone = tables.write().await;
            if name.schema() == Some("gpu") {
                create_gpu_schema(&context)?;
            }
            let old = context.deregister_table(name.clone())?;
            table.map(|table| context.register_table(name, table)).transpose()?;
            Ok(old.is_some())
        })
    }
}

async fn plan(
    context: SessionContext,
    tables: Arc<RwLock<()>>,
    query: String,
    values: Option<ParamValues>,
) -> Result<DataFrame> {
    let mut plan = {
        let _unchanging = tables.read().await;
        let state = context.state();
        state.statement_to_plan(as_of_syntax::parse(&state, &query)?.0).await?
    };
    if let Some(values) = values {
        plan = plan.with_param_values(values)?;
    }
    execute_over_files(&context, plan).await
}

fn create_gpu_schema(context: &SessionContext) -> Result<()> {
    let catalog = context.catalog("datafusion").filter(|catalog| catalog.schema("gpu").is_none());
    catalog.map_or(Ok(()), |catalog| catalog.register_schema("gpu", Arc::new(MemorySchemaProvider::new())).map(drop))
}

#[pymethods]
impl Session {
    #[new]
    fn new() -> PyResult<Self> {
        let config =
            SessionConfig::new().with_information_schema(true).with_option_extension(GpuSortOptions::default());
        let runtime =
            RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Stores::default())).build_arc().or_raise()?;
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let context = session_over_files(if owns_the_plugin() { builder.with_gpu_sort() } else { builder }.build());
        if !owns_the_plugin() {
            create_gpu_schema(&context).or_raise()?;
        }
        Ok(Self { context: NotInherited::new(context), tables: Arc::default() })
    }

    /// As `SET`, with no text to parse.
    fn set(&self, py: Python<'_>, variable: String, value: String) -> PyResult<()> {
        let context = self.context()?;
        let statement = Statement::SetVariable(SetVariable { variable, value });
        wait(
            py,
            None,
            false,
            async move { context.execute_logical_plan(LogicalPlan::Statement(statement)).await.map(drop) },
        )
    }

    fn open(
        &self,
        py: Python<'_>,
        paths: Vec<String>,
        format: Option<String>,
        options: HashMap<String, String>,
        needs_ending: bool,
    ) -> PyResult<Files> {
        wait(py, None, false, Files::open(self.context()?, paths, format, options, needs_ending))
    }

    fn read(&self, py: Python<'_>, files: &Files) -> PyResult<Data> {
        wait(py, None, false, Files::read(Arc::clone(&files.0), self.context()?))
    }

    /// It replaces a table of that name.
    fn register(&self, py: Python<'_>, name: String, data: &Data, on_gpu: bool) -> PyResult<()> {
        let table = MemTable::try_new(Arc::clone(&data.schema), vec![data.batches.to_vec()]).or_raise()?;
        let table: Arc<dyn TableProvider> =
            if on_gpu && owns_the_plugin() { Arc::new(GpuTable::from(table)) } else { Arc::new(table) };
        self.replace(py, name, Some(table)).map(drop)
    }

    fn register_files(&self, py: Python<'_>, name: String, files: &Files) -> PyResult<()> {
        self.replace(py, name, Some(Arc::clone(&files.0) as _)).map(drop)
    }

    /// Returns whether there was such a table.
    fn deregister(&self, py: Python<'_>, name: String) -> PyResult<bool> {
        self.replace(py, name, None)
    }

    fn sql(
        &self,
        py: Python<'_>,
        query: String,
        parameters: HashMap<String, Parameter>,
        shows_progress: bool,
    ) -> PyResult<Data> {
        let statement = self.statement(py, query, parameters)?;
        self.watched(py, shows_progress, async move |watch| {
            let (schema, batches) = watch.collect(statement.await?).await?;
            Ok(Data { placement: watch.placement(), ..Data::table(schema, batches) })
        })
    }

    fn stream(
        &self,
        py: Python<'_>,
        query: String,
        parameters: HashMap<String, Parameter>,
        shows_progress: bool,
    ) -> PyResult<Stream> {
        let statement = self.statement(py, query, parameters)?;
        self.watched(py, shows_progress, async move |watch| {
            Ok(Stream::new(watch.stream(statement.await?).await?, watch))
        })
    }

    /// A paragraph for each CSV file that the query reads.
    fn describe_csv_files(&self, py: Python<'_>, query: String) -> PyResult<Vec<String>> {
        let remedy = |_: &str| r#"For another delimiter, call register_file with options={"delimiter": ";"}."#.into();
        let context = self.context()?;
        wait(py, None, false, async move { Ok(describe_csv_files(&context, &query, remedy).await) })
    }

    fn sort(
        &self,
        py: Python<'_>,
        data: &Data,
        keys: Vec<Key>,
        limit: Option<usize>,
        returns_indices: bool,
        shows_progress: bool,
    ) -> PyResult<Data> {
        let sort = py.detach(|| Sort::new(data, &keys, limit, returns_indices))?;
        let context = self.context()?;
        self.watched(py, shows_progress, |watch| sort.run(context, watch))
    }

    fn join_asof(
        &self,
        py: Python<'_>,
        left: &Data,
        right: &Data,
        arguments: Arguments,
        shows_progress: bool,
    ) -> PyResult<Data> {
        let (join, context) = (Join::new(py, left, right, arguments)?, self.context()?);
        let (options, threads) = (options_of(&context), context.copied_config().target_partitions());
        self.watched(py, shows_progress, async move |_| blocking(move || join.run(options, threads)).await?)
    }

    /// `source` is [`Data`] or [`Files`].
    fn write_parquet(
        &self,
        py: Python<'_>,
        source: &Bound<'_, PyAny>,
        keys: Vec<Key>,
        target: Target,
        shows_progress: bool,
    ) -> PyResult<u64> {
        let context = self.context()?;
        let ordered = match source.cast::<Data>() {
            Ok(data) => Ordered::of(&context, data.get(), keys)?,
            Err(_) => {
                let rows = context.read_table(Arc::clone(&source.cast::<Files>()?.get().0) as _).or_raise()?;
                Ordered { columns: rows.schema().fields().len(), rows, keys }
            }
        };
        self.watched(py, shows_progress, |watch| ordered.write(target, watch))
    }
}
