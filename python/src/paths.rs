//! Files that a call has been given by their paths.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::physical_plan::collect_partitioned;
use datafusion::prelude::SessionContext;
use pyo3::prelude::*;

use crate::arrow_data::Data;
use crate::files::{FileSet, FileTable, Reading};

#[pyclass(frozen, module = "datafusion_gpu_sort._native")]
pub struct Files(pub Arc<FileTable>);

impl Files {
    /// Without `needs_ending`, files whose ending says nothing are Parquet.
    pub async fn open(
        session: SessionContext,
        paths: Vec<String>,
        format: Option<String>,
        options: HashMap<String, String>,
        needs_ending: bool,
    ) -> Result<Self> {
        let reading =
            Reading { format, usual_format: (!needs_ending).then_some("parquet"), options, ..Reading::default() };
        Ok(Self(Arc::new(FileTable::open(FileSet::new(&paths, reading)?, None, &session.state()).await?)))
    }

    /// In the order of the files' paths, and of each file.
    pub async fn read(table: Arc<FileTable>, session: SessionContext) -> Result<Data> {
        let mut state = session.state();
        state.config_mut().options_mut().execution.enable_file_stream_work_stealing = false;
        let scan = table.scan_in_order(&state).await?;
        Ok(Data::table(table.schema(), collect_partitioned(scan, state.task_ctx()).await?.concat()))
    }
}

#[pymethods]
impl Files {
    fn column_names(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    #[getter]
    fn format(&self) -> String {
        self.0.survey.format.get_ext()
    }
}
