//! The files of a table and their columns, as they are now.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::table_schema::{TableSchema, TableSchemaBuilder};
use datafusion::execution::SessionState;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::endings::Ending;
use super::locations::Location;
use super::partitions::Depth;
use super::widening::{Types, common_schema};

/// What the user has said about the files. The rest is inferred.
#[derive(Debug, Default)]
pub struct Reading {
    pub format: Option<String>,
    /// For files whose ending says nothing.
    pub usual_format: Option<&'static str>,
    /// Their names start with `format.`.
    pub options: HashMap<String, String>,
    /// The partition columns are among them.
    pub columns: Option<SchemaRef>,
    pub partition_columns: Vec<String>,
}

#[derive(Debug)]
pub struct FileSet {
    /// Invariant: there is one at least, and all are in one store.
    pub locations: Vec<Location>,
    reading: Reading,
    /// Files that have not changed since are not opened again.
    latest: Mutex<Option<Arc<Survey>>>,
}

#[derive(Debug)]
pub struct Survey {
    pub format: Arc<dyn FileFormat>,
    /// In the order of their paths.
    pub files: Vec<ObjectMeta>,
    /// Those of the files. Empty if the columns are declared, but for CSV.
    schemas: Vec<SchemaRef>,
    pub schema: TableSchema,
    pub depth: Depth,
}

impl FileSet {
    pub fn new(locations: &[String], reading: Reading) -> Result<Arc<Self>> {
        let locations = locations.iter().map(|text| Location::parse(text)).collect::<Result<Vec<_>>>()?;
        let Some(first) = locations.first() else { return plan_err!("a table needs at least one path") };
        if let Some(other) = locations.iter().find(|other| other.url.object_store() != first.url.object_store()) {
            return plan_err!("{} and {} are in different stores, and cannot be one table", first.text, other.text);
        }
        Ok(Arc::new(Self { locations, reading, latest: Mutex::default() }))
    }

    pub async fn survey(&self, session: &dyn Session) -> Result<Arc<Survey>> {
        let state = session
            .as_any()
            .downcast_ref::<SessionState>()
            .ok_or_else(|| internal_datafusion_err!("no SessionState"))?;
        let store = state.runtime_env().object_store(&self.locations[0].url)?;
        let (format_name, files, depth) = self.list(store.as_ref()).await?;
        let earlier = self.latest.lock().clone();
        if let Some(same) = earlier.as_ref().filter(|earlier| earlier.files == files) {
            return Ok(Arc::clone(same));
        }
        let format = self.format(state, &format_name, &files)?;
        let (schemas, schema) = match &self.reading.columns {
            Some(declared) if format_name != "csv" => (Vec::new(), self.declared_schema(declared)?),
            Some(declared) => {
                let schemas = schemas_of(&files, earlier.as_deref(), &format, state, &store).await?;
                // This refuses headers that differ.
                self.inferred_schema(&files, &schemas, &format_name, depth)?;
                (schemas, self.declared_schema(declared)?)
            }
            None => {
                let schemas = schemas_of(&files, earlier.as_deref(), &format, state, &store).await?;
                let schema = self.inferred_schema(&files, &schemas, &format_name, depth)?;
                (schemas, schema)
            }
        };
        Ok(Arc::clone(self.latest.lock().insert(Arc::new(Survey { format, files, schemas, schema, depth }))))
    }

    /// The format's name, the files, and the depth of the folder that holds all locations.
    async fn list(&self, store: &dyn ObjectStore) -> Result<(String, Vec<ObjectMeta>, Depth)> {
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        let mut format =
            self.reading.format.as_deref().map(|name| Ending::of(&format!(".{name}")).format().unwrap_or(name));
        for location in &self.locations {
            let named = location.file(store).await?;
            let prefix = location.url.prefix();
            folders.push(if named.is_some() { prefix.parent().unwrap_or_default() } else { prefix.clone() });
            let mut found = if let Some(file) = named { vec![file] } else { location.files_below(store).await? };
            // A table whose columns are declared may start empty, and takes any name.
            if self.reading.columns.is_none() {
                if found.is_empty() {
                    return Err(location.missing().into());
                }
                format = format.or_else(|| Ending::format_among(found.iter().map(|file| &file.location)));
                let has_ending = |file: &ObjectMeta| Ending::of(file.location.as_ref()).format() == format;
                if found.iter().any(has_ending) {
                    found.retain(has_ending);
                }
            }
            files.append(&mut found);
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        files.dedup_by(|a, b| a.location == b.location);
        let Some(format) = format.or(self.reading.usual_format) else {
            let problem = format!("format must be 'parquet', 'csv', 'json' or 'arrow' for {}", self.locations[0].text);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem).into());
        };
        let shared = |folder: &Path| folder.parts().zip(folders[0].parts()).take_while(|(a, b)| a == b).count();
        Ok((format.to_owned(), files, Depth(folders.iter().map(shared).min().unwrap_or(0))))
    }

    fn format(&self, state: &SessionState, name: &str, files: &[ObjectMeta]) -> Result<Arc<dyn FileFormat>> {
        let mut options = self.reading.options.clone();
        let ending = |file: &ObjectMeta| Ending::of(file.location.as_ref());
        if let ("csv" | "json", Some(first)) = (name, files.first()) {
            if !options.contains_key("format.compression") {
                if let Some(other) = files.iter().find(|file| ending(file).compression != ending(first).compression) {
                    return plan_err!("{} and {} are compressed differently", first.location, other.location);
                }
                options.extend(ending(first).compression.map(|codec| ("format.compression".into(), codec.into())));
            }
            if name == "csv" && ending(first).has_tabs() {
                options.entry("format.delimiter".into()).or_insert("\t".into());
            }
        }
        if name == "json" {
            // Its reader would silently drop a field, or a fraction, that the first rows do not have.
            options.entry("format.schema_infer_max_rec".into()).or_insert(usize::MAX.to_string());
        }
        match state.get_file_format_factory(name) {
            Some(factory) => factory.create(state, &options),
            None => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("format must be one that is known, and not {name:?}"),
            )
            .into()),
        }
    }

    fn declared_schema(&self, declared: &Schema) -> Result<TableSchema> {
        let partitions = self.reading.partition_columns.iter().map(|name| declared.field_with_name(name).cloned());
        Ok(table_schema(declared, partitions.collect::<Result<_, _>>()?))
    }

    fn inferred_schema(
        &self,
        files: &[ObjectMeta],
        schemas: &[SchemaRef],
        format: &str,
        depth: Depth,
    ) -> Result<TableSchema> {
        let types = match format {
            "csv" => Types::Csv,
            "json" => Types::Json,
            _ => Types::Stored,
        };
        let paths = || files.iter().map(|file| &file.location);
        let common = common_schema(&paths().zip(schemas).collect::<Vec<_>>(), types)?;
        let mut names = Some(self.reading.partition_columns.clone())
            .filter(|names| !names.is_empty())
            .unwrap_or_else(|| depth.names(paths()));
        names.retain(|name| !schemas.iter().all(|schema| schema.column_with_name(name).is_some()));
        let field = |name: &String| match common.field_with_name(name) {
            Ok(in_some_files) => in_some_files.clone(),
            Err(_) => Field::new(name, depth.infer_type(paths(), name), true),
        };
        Ok(table_schema(&common, names.iter().map(field).collect()))
    }
}

impl Survey {
    /// Whether a file stores a column as another type than the table's. Its statistics are then in other units.
    pub fn is_widened(&self, file: usize) -> bool {
        let differs = |field: &FieldRef| {
            self.schema
                .file_schema()
                .field_with_name(field.name())
                .is_ok_and(|wide| wide.data_type() != field.data_type())
        };
        self.schemas.get(file).is_some_and(|own| own != self.schema.file_schema() && own.fields().iter().any(differs))
    }
}

/// The partition columns come last.
fn table_schema(all: &Schema, partitions: Vec<Field>) -> TableSchema {
    let in_files = all.fields().iter().filter(|field| !partitions.iter().any(|it| it.name() == field.name()));
    let in_files = Schema::new_with_metadata(in_files.cloned().collect::<Vec<_>>(), all.metadata().clone());
    let partitions: Vec<_> = partitions.into_iter().map(|field| Arc::new(field.with_nullable(true))).collect();
    TableSchemaBuilder::new(Arc::new(in_files)).with_table_partition_cols(partitions).build()
}

async fn schemas_of(
    files: &[ObjectMeta],
    earlier: Option<&Survey>,
    format: &Arc<dyn FileFormat>,
    state: &SessionState,
    store: &Arc<dyn ObjectStore>,
) -> Result<Vec<SchemaRef>> {
    let known = |file: &ObjectMeta| {
        let earlier = earlier?;
        let index = earlier.files.binary_search_by(|other| other.location.cmp(&file.location)).ok()?;
        (earlier.files[index] == *file).then(|| Arc::clone(&earlier.schemas[index]))
    };
    let files: Vec<_> = files.iter().map(|file| (file.clone(), known(file))).collect();
    let shared = Arc::new((Arc::clone(format), state.clone(), Arc::clone(store)));
    let schemas = stream::iter(files).map(move |(file, known)| {
        let shared = Arc::clone(&shared);
        async move {
            let Some(schema) = known else {
                // JSON is parsed whole, so each file gets a task.
                let infer = async move {
                    let (format, state, store) = shared.as_ref();
                    let schema = format.infer_schema(state, store, std::slice::from_ref(&file)).await;
                    schema.map_err(|error| {
                        error.context(format!("cannot read {} as {}", file.location, format.get_ext()))
                    })
                };
                return SpawnedTask::spawn(infer)
                    .join_unwind()
                    .await
                    .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
            };
            Ok(schema)
        }
    });
    schemas.buffered(state.config_options().execution.meta_fetch_concurrency.get()).try_collect().await
}
