//! What the footers of all files say: the row groups to read, and where each column is decoded and kept.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::file::metadata::ColumnChunkMetaData;

use super::file::OpenFile;
use super::scan::Scan;
use crate::exec::source::refusal::{Refusal, Translated};
use crate::table::decode::device_width;
use crate::table::{ArraySize, HOST_ROW_BYTES, InputSize, is_flat_or_dictionary, is_string, with_placeholders};

/// Requests to a store that are on their way at a time.
const FILES_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct RowGroup {
    pub file: Arc<OpenFile>,
    pub index: usize,
    /// At least one.
    pub rows: usize,
    /// The scan's partition that would read it.
    pub partition: usize,
}

impl RowGroup {
    /// `None` unless the device can decode this column of it.
    pub fn chunk(&self, column: usize) -> Option<&ColumnChunkMetaData> {
        let (leaf, _) = self.file.columns[&column].pages()?;
        Some(self.file.metadata.metadata().row_group(self.index).column(leaf))
    }
}

/// How a column becomes part of the table.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The device decodes its pages. The host stands in for single chunks that it cannot decode.
    Pages,
    /// The host decodes it, and it goes up as any batch does.
    Upload,
    /// The host decodes it and keeps it.
    Host,
}

#[derive(Clone)]
pub struct SurveyedColumn {
    pub index: usize,
    pub field: FieldRef,
    pub route: Route,
    pub size: InputSize,
}

impl SurveyedColumn {
    /// As a [`Decoding`](crate::table::decode::Decoding) of these row groups takes it.
    pub fn for_decoding(&self, groups: &[RowGroup]) -> (usize, FieldRef, bool) {
        let is_required =
            |group: &RowGroup| group.chunk(self.index).is_some_and(|it| it.column_descr().max_def_level() == 0);
        (self.index, Arc::clone(&self.field), !groups.iter().all(is_required))
    }
}

pub struct Survey {
    /// In the order in which the scan's partitions would return them, one partition after another.
    pub groups: Vec<RowGroup>,
    pub columns: Vec<SurveyedColumn>,
}

impl Survey {
    /// For these `columns` of the scan's table.
    pub async fn of(scan: &Arc<Scan>, columns: &[usize]) -> Translated<Self> {
        let needed: Arc<[usize]> = columns.into();
        let mut opening = Vec::new();
        for (partition, group) in scan.config.file_groups.iter().enumerate() {
            for listed in group.iter().cloned() {
                let (scan, needed) = (Arc::clone(scan), Arc::clone(&needed));
                opening.push(async move {
                    let task = SpawnedTask::spawn(async move { OpenFile::open(scan, listed, &needed).await });
                    let file = task.join().await.map_err(|panic| Refusal(panic.to_string()))??;
                    Ok::<_, Refusal>(file.map(|file| (partition, Arc::new(file))))
                });
            }
        }
        let opened: Vec<_> = stream::iter(opening).buffered(FILES_AT_ONCE).try_collect().await?;

        let mut groups = Vec::new();
        for (partition, file) in opened.into_iter().flatten() {
            let rows = |index| file.metadata.metadata().row_group(index).num_rows() as usize;
            let filled = file.row_groups.iter().filter(|&&index| rows(index) > 0);
            groups.extend(filled.map(|&index| RowGroup {
                file: Arc::clone(&file),
                index,
                rows: rows(index),
                partition,
            }));
        }
        let columns =
            columns.iter().map(|&index| survey_column(index, &scan.schema().fields()[index], &groups)).collect();
        Ok(Self { groups, columns })
    }

    pub fn columns_by(&self, route: Route) -> impl Iterator<Item = &SurveyedColumn> {
        self.columns.iter().filter(move |column| column.route == route)
    }

    pub fn size(&self) -> InputSize {
        let mut total = InputSize::default();
        self.columns.iter().for_each(|column| total += column.size);
        InputSize { rows: self.groups.iter().map(|group| group.rows).sum(), ..total }
    }

    /// The table's columns, with a placeholder for each that is not read.
    pub fn schema(&self, scan: &Scan) -> SchemaRef {
        with_placeholders(scan.schema(), |index| self.has_column(index))
    }

    pub fn has_column(&self, index: usize) -> bool {
        self.columns.iter().any(|column| column.index == index)
    }
}

/// Rows that were read from a file while it changed may be of no version of it.
pub async fn check_unchanged(groups: &[RowGroup]) -> Result<()> {
    let check = |file: Arc<OpenFile>| async move {
        match file.has_changed().await? {
            true => exec_err!("{} has changed while the query was reading it", file.listed.object_meta.location),
            false => Ok(()),
        }
    };
    let checks: Vec<_> = by_file(groups).map(|of_file| check(Arc::clone(&of_file[0].file))).collect();
    stream::iter(checks).buffer_unordered(FILES_AT_ONCE).try_collect().await
}

pub fn by_file(groups: &[RowGroup]) -> impl Iterator<Item = &[RowGroup]> {
    groups.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file))
}

fn survey_column(index: usize, field: &FieldRef, groups: &[RowGroup]) -> SurveyedColumn {
    let data_type = field.data_type();
    let rows: usize = groups.iter().map(|group| group.rows).sum();
    let strings = is_string(data_type).then(|| size_of_strings(data_type, index, groups));
    let has_pages =
        groups.iter().any(|group| group.chunk(index).is_some() || group.file.columns[&index].constant().is_some());
    let route = match device_width(data_type) {
        _ if strings.is_some_and(|size| size.is_better_on_host()) => Route::Host,
        Some(_) if has_pages => Route::Pages,
        _ if is_flat_or_dictionary(data_type) => Route::Upload,
        _ => Route::Host,
    };

    let fixed_bytes = rows.saturating_mul(device_width(data_type).unwrap_or(size_of::<u32>()));
    let (bytes, copied_bytes) = strings.map_or((fixed_bytes, fixed_bytes), |size| (size.bytes(), size.copied));
    let (uploaded_bytes, host_bytes) = if route == Route::Host { (0, rows * HOST_ROW_BYTES) } else { (bytes, 0) };
    let size = InputSize { rows, bytes, copied_bytes, uploaded_bytes, host_bytes };
    SurveyedColumn { index, field: Arc::clone(field), route, size }
}

fn size_of_strings(data_type: &DataType, column: usize, groups: &[RowGroup]) -> ArraySize {
    let (mut strings, mut bytes, mut held) = (0, 0usize, 0);
    for group in groups {
        strings += group.rows;
        let Some(chunk) = group.chunk(column) else {
            let constant = group.file.columns[&column].constant().and_then(|value| value.try_as_str().flatten());
            bytes = bytes.saturating_add(group.rows * constant.map_or(0, str::len));
            continue;
        };
        // Where a writer does not state the bytes behind a dictionary, its bounds are a sample of the values.
        let bounds = chunk.statistics().and_then(|it| Some(it.min_bytes_opt()?.len().min(it.max_bytes_opt()?.len())));
        let stored = chunk.uncompressed_size() as usize;
        let stated = chunk.unencoded_byte_array_data_bytes().and_then(|bytes| u32::try_from(bytes).ok());
        bytes =
            bytes.saturating_add(stated.map_or(stored.max(group.rows * bounds.unwrap_or(0)), |bytes| bytes as usize));
        held += stored;
    }
    ArraySize::of_strings(data_type, strings, bytes.min(usize::MAX / 4), held)
}
