//! A DataFusion session with the plugin.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{MemTable, MemorySchemaProvider, TableProvider};
use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::prelude::{DataFrame, ParquetReadOptions, SessionConfig, SessionContext};
use datafusion_gpu_sort::{GpuSortOptions, GpuSortSessionExt, GpuTable};
use pyo3::prelude::*;

use crate::arrow_data::Data;
use crate::error::OrRaise;
use crate::hive::session_over_folders;
use crate::process::{NotInherited, owns_the_plugin};
use crate::sort::{Key, Sort};
use crate::stream::Stream;
use crate::waiting::{Watch, wait};
use crate::write::Ordered;

#[pyclass(frozen, module = "datafusion_gpu_sort._native")]
pub struct Session(NotInherited<SessionContext>);

impl Session {
    fn context(&self) -> PyResult<SessionContext> {
        self.0.get("Session").cloned()
    }

    /// Runs `work` on the runtime, under the progress bar.
    fn watched<T: Send + 'static, Work>(
        &self,
        progress: &Bound<'_, PyAny>,
        work: impl FnOnce(Watch) -> Work,
    ) -> PyResult<T>
    where
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let watch = Watch::new(&self.context()?);
        wait(progress.py(), Some(&watch), Some(progress), work(watch.clone()))
    }
}

fn create_gpu_schema(context: &SessionContext) -> Result<()> {
    let catalog = context.catalog("datafusion").filter(|catalog| catalog.schema("gpu").is_none());
    catalog.map_or(Ok(()), |catalog| catalog.register_schema("gpu", Arc::new(MemorySchemaProvider::new())).map(drop))
}

async fn read_parquet(context: &SessionContext, url: &str) -> Result<DataFrame> {
    // A file that is named need not have the usual ending.
    context
        .read_parquet(url, ParquetReadOptions::new().file_extension(if url.ends_with('/') { ".parquet" } else { "" }))
        .await
}

#[pymethods]
impl Session {
    #[new]
    fn new() -> PyResult<Self> {
        let config =
            SessionConfig::new().with_information_schema(true).with_option_extension(GpuSortOptions::default());
        let builder = SessionStateBuilder::new().with_config(config).with_default_features();
        let context = session_over_folders(if owns_the_plugin() { builder.with_gpu_sort() } else { builder }.build());
        if !owns_the_plugin() {
            create_gpu_schema(&context).or_raise()?;
        }
        Ok(Self(NotInherited::new(context)))
    }

    /// As `SET`, with no text to parse.
    fn set(&self, py: Python<'_>, variable: String, value: String) -> PyResult<()> {
        let (context, statement) = (self.context()?, Statement::SetVariable(SetVariable { variable, value }));
        wait(
            py,
            None,
            None,
            async move { context.execute_logical_plan(LogicalPlan::Statement(statement)).await.map(drop) },
        )
    }

    /// It replaces a table of that name.
    fn register(&self, name: &str, data: &Data, on_gpu: bool) -> PyResult<()> {
        let table = MemTable::try_new(Arc::clone(&data.schema), vec![data.batches.to_vec()]).or_raise()?;
        let table: Arc<dyn TableProvider> =
            if on_gpu && owns_the_plugin() { Arc::new(GpuTable::from(table)) } else { Arc::new(table) };
        self.deregister(name)?;
        self.context()?.register_table(name, table).map(drop).or_raise()
    }

    /// Returns whether there was such a table.
    fn deregister(&self, name: &str) -> PyResult<bool> {
        let context = self.context()?;
        if TableReference::from(name).schema() == Some("gpu") {
            create_gpu_schema(&context).or_raise()?;
        }
        Ok(context.deregister_table(name).or_raise()?.is_some())
    }

    /// `name` as SQL that means what it does to [`Self::register`].
    #[staticmethod]
    fn quoted_name(name: &str) -> String {
        TableReference::from(name).to_quoted_string()
    }

    fn sql(&self, query: String, progress: &Bound<'_, PyAny>) -> PyResult<Data> {
        let context = self.context()?;
        self.watched(progress, async move |watch| {
            let (schema, batches) = watch.collect(context.sql(&query).await?).await?;
            Ok(Data { gpu_rows: watch.gpu_rows(), ..Data::table(schema, batches) })
        })
    }

    fn stream(&self, query: String, progress: &Bound<'_, PyAny>) -> PyResult<Stream> {
        let context = self.context()?;
        self.watched(progress, async move |watch| {
            Ok(Stream::new(watch.stream(context.sql(&query).await?).await?, watch))
        })
    }

    fn sort(
        &self,
        data: &Data,
        keys: Vec<Key>,
        limit: Option<usize>,
        returns_indices: bool,
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<Data> {
        let (sort, context) =
            (progress.py().detach(|| Sort::new(data, &keys, limit, returns_indices))?, self.context()?);
        self.watched(progress, |watch| sort.run(context, watch))
    }

    fn parquet_columns(&self, py: Python<'_>, url: String) -> PyResult<Vec<String>> {
        let context = self.context()?;
        wait(py, None, None, async move {
            Ok(read_parquet(&context, &url).await?.schema().fields().iter().map(|field| field.name().clone()).collect())
        })
    }

    /// `source` is data, or the URL of Parquet.
    fn write_parquet(
        &self,
        source: &Bound<'_, PyAny>,
        url: String,
        keys: Vec<Key>,
        partition_by: Vec<String>,
        options: HashMap<String, String>,
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<u64> {
        let context = self.context()?;
        let ordered = match source.cast::<Data>() {
            Ok(data) => Ordered::of(&context, data.get(), keys)?,
            Err(_) => {
                let source: String = source.extract()?;
                let rows = wait(progress.py(), None, None, async move { read_parquet(&context, &source).await })?;
                Ordered { columns: rows.schema().fields().len(), rows, keys }
            }
        };
        self.watched(progress, |watch| ordered.write(url, partition_by, options, watch))
    }
}
