//! What all files of one write have in common.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::physical_plan::parquet::ParquetSink;
use datafusion::physical_expr::PhysicalSortRequirement;
use datafusion::physical_expr::expressions::Column;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::file::metadata::SortingColumn;
use parquet::file::properties::{DEFAULT_MAX_ROW_GROUP_ROW_COUNT, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

pub struct Format {
    /// Without the partition columns, unless they are kept.
    pub schema: SchemaRef,
    pub columns: Vec<FileColumn>,
    pub leaves: SchemaDescriptor,
    pub properties: Arc<WriterProperties>,
    skip_arrow_metadata: bool,
    factory: ArrowRowGroupWriterFactory,
}

/// One field of the files' schema.
pub struct FileColumn {
    /// Its index among the columns of the sink's input.
    pub input: usize,
    /// Parquet's columns, of which a nested field has several.
    pub leaves: Range<usize>,
}

impl Format {
    pub fn new(sink: &ParquetSink, order: &[PhysicalSortRequirement]) -> Result<Self> {
        let (config, mut options) = (sink.config(), sink.parquet_options().clone());
        let (schema, skip_arrow_metadata) = (get_writer_schema(config), options.global.skip_arrow_metadata);
        if !skip_arrow_metadata {
            options.arrow_schema(config.output_schema());
        }
        let leaves = ArrowSchemaConverter::new().convert(&schema)?;
        let is_dropped = |name: &String| config.table_partition_cols.iter().any(|(partition, _)| partition == name);
        let inputs = config.output_schema().fields().iter().enumerate();
        let inputs = inputs.filter(|(_, field)| config.keep_partition_by_columns || !is_dropped(field.name()));
        let roots: Vec<_> = (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let first_leaf = |field: usize| roots.partition_point(|&root| root < field);
        let columns = inputs
            .enumerate()
            .map(|(field, (input, _))| FileColumn { input, leaves: first_leaf(field)..first_leaf(field + 1) });
        let columns: Vec<_> = columns.collect();

        let sorting_columns = sorting_columns(order, &columns, &leaves);
        let properties = WriterPropertiesBuilder::try_from(&options)?.set_sorting_columns(sorting_columns).build();
        let (_, factory) = open(&schema, &properties, skip_arrow_metadata)?;
        Ok(Self { schema, columns, leaves, properties: Arc::new(properties), skip_arrow_metadata, factory })
    }

    pub fn rows_per_group(&self) -> usize {
        self.properties.max_row_group_row_count().unwrap_or(DEFAULT_MAX_ROW_GROUP_ROW_COUNT)
    }

    /// It writes to a buffer, which the caller empties.
    pub fn file_writer(&self) -> Result<SerializedFileWriter<Vec<u8>>> {
        Ok(open(&self.schema, &self.properties, self.skip_arrow_metadata)?.0)
    }

    /// For each field, the writers of its leaves.
    pub fn column_writers(&self) -> Result<Vec<Vec<ArrowColumnWriter>>> {
        // The row group's number matters only to encryption.
        let mut writers = self.factory.create_column_writers(0)?.into_iter();
        Ok(self.columns.iter().map(|column| writers.by_ref().take(column.leaves.len()).collect()).collect())
    }
}

fn open(
    schema: &SchemaRef,
    properties: &WriterProperties,
    skip_arrow_metadata: bool,
) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
    let options =
        ArrowWriterOptions::new().with_properties(properties.clone()).with_skip_arrow_metadata(skip_arrow_metadata);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(schema), options)?.into_serialized_writer()?)
}

/// As the stock sink states them, but by Parquet's own numbers, which count leaves.
fn sorting_columns(
    order: &[PhysicalSortRequirement],
    columns: &[FileColumn],
    leaves: &SchemaDescriptor,
) -> Option<Vec<SortingColumn>> {
    let keys = order.iter().map(|key| Some((key.expr.downcast_ref::<Column>()?.index(), key.options?)));
    let keys = keys.collect::<Option<Vec<_>>>()?.into_iter();
    // A partition column is constant within a file.
    let in_file =
        keys.filter_map(|(input, options)| Some((columns.iter().find(|column| column.input == input)?, options)));
    // No leaf of a nested key is in order by itself, and so no later key is.
    let flat = in_file.take_while(|(column, _)| {
        column.leaves.len() == 1 && leaves.get_column_root(column.leaves.start).is_primitive()
    });
    let sorted = flat.map(|(column, options)| SortingColumn {
        column_idx: column.leaves.start as i32,
        descending: options.descending,
        nulls_first: options.nulls_first,
    });
    Some(sorted.collect::<Vec<_>>()).filter(|sorted| !sorted.is_empty())
}
