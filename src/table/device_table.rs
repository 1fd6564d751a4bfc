//! A finished table.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;

use super::column::DeviceColumn;
use super::error::{TableResult, invalid};
use super::key::SortKey;
use super::layout::{Layout, is_device_payload};
use super::size::ArraySize;
use crate::device::DeviceBuffer;

/// Immutable columns, most of them on the device. Any number of threads and queries may use it at once.
/// A table with a further column shares the others with it.
///
/// A stream that reads it must [keep it alive](crate::device::Stream::keep_alive).
#[derive(Clone)]
pub struct DeviceTable {
    pub(super) rows: usize,
    pub(super) layout: Layout,
    /// By leaf. The leaves of a host column are missing, unless they are keys.
    pub(super) leaves: BTreeMap<usize, Arc<DeviceColumn>>,
    /// For each leaf that holds ranks, what they stand for.
    pub(super) dictionaries: BTreeMap<usize, Arc<DeviceDictionary>>,
    /// By column.
    pub(super) host_columns: BTreeMap<usize, HostColumn>,
    /// The row at which each array of a host column starts, and then the number of rows. A column with sources may have others.
    pub(super) host_starts: Arc<[usize]>,
    /// What the leaves' strings point into.
    pub(super) heaps: Arc<[DeviceBuffer]>,
    /// The tables whose columns it has borrowed, and whatever else must last as long as it does.
    pub(super) lenders: Vec<Arc<dyn Any + Send + Sync>>,
}

impl DeviceTable {
    pub(super) fn without_columns(rows: usize, lenders: Vec<Arc<dyn Any + Send + Sync>>) -> Self {
        Self {
            rows,
            layout: Layout::default(),
            leaves: BTreeMap::new(),
            dictionaries: BTreeMap::new(),
            host_columns: BTreeMap::new(),
            host_starts: Arc::new([0]),
            heaps: Arc::default(),
            lenders,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Without the strings of borrowed columns.
    pub fn device_bytes(&self) -> usize {
        let leaves = self.leaves.values().flat_map(|leaf| leaf.validity.iter().chain([&leaf.values]));
        let dictionaries =
            self.dictionaries.values().map(|values| values.table.device_bytes() + values.examples.bytes());
        leaves.chain(self.heaps.iter()).map(DeviceBuffer::bytes).chain(dictionaries).sum()
    }

    /// `guard` is dropped with the last table that is made of this one.
    pub fn holding(mut self, guard: Arc<dyn Any + Send + Sync>) -> Self {
        self.lenders.push(guard);
        self
    }

    /// Whether the table still points into the arrays that it was built from.
    pub fn keeps_input(&self) -> bool {
        !self.host_columns.is_empty()
            || self
                .layout
                .shapes
                .values()
                .any(|shape| shape.leaves().iter().any(|leaf| self.dictionaries.contains_key(leaf)))
    }

    /// Whether the device has all of a column's values. The host may have them too.
    pub fn is_on_device(&self, column: usize) -> bool {
        let shape = self.layout.shapes.get(&column);
        shape.is_some_and(|shape| shape.leaves().iter().all(|leaf| self.leaves.contains_key(leaf)))
    }

    /// Whether a column is on the host only to spare the link, and not because of its type or its long values.
    pub fn is_on_host_by_choice(&self, column: usize) -> bool {
        let suits_device =
            |it: &HostColumn| is_device_payload(it.arrays[0].data_type()) && !it.size.is_better_on_host();
        self.host_columns.get(&column).is_some_and(suits_device)
    }

    /// Whether the host has a column as it came in, with a row for each of the table's.
    pub fn has_input_arrays(&self, column: usize) -> bool {
        self.host_columns.get(&column).is_some_and(|on_host| on_host.sources.is_none())
    }

    /// Whether only the host has a column's values, and the device says which of them each row has.
    pub fn is_taken_on_host(&self, column: usize) -> bool {
        self.host_columns.get(&column).is_some_and(|on_host| on_host.sources.is_some()) && !self.is_on_device(column)
    }

    /// False unless the column is flat, on the device, and has no null.
    pub fn is_known_to_be_valid(&self, column: usize) -> bool {
        self.flat_column(column).is_ok_and(|values| values.validity.is_none() && !values.data_type.is_null())
    }

    pub fn can_order_by(&self, key: &SortKey) -> bool {
        self.key_leaves(key).is_ok()
    }

    /// The leaves that order rows by `key`, most significant first, each with its index.
    pub(super) fn key_leaves(&self, key: &SortKey) -> TableResult<Vec<(usize, &DeviceColumn)>> {
        self.present(key.column, self.layout.leaves_of_key(key))
    }

    pub(super) fn flat_column(&self, column: usize) -> TableResult<&DeviceColumn> {
        Ok(self.present(column, self.layout.flat_leaf(column).map(|leaf| vec![leaf]))?[0].1)
    }

    fn present(&self, column: usize, leaves: Option<Vec<usize>>) -> TableResult<Vec<(usize, &DeviceColumn)>> {
        let find = |leaf| Some((leaf, self.leaves.get(&leaf)?.as_ref()));
        let found = leaves.and_then(|leaves| leaves.into_iter().map(find).collect());
        found.ok_or_else(|| invalid(format!("column {column} is not on the device in that form")))
    }

    /// `values` has all rows.
    pub(super) fn with_flat_column(&self, column: usize, values: DeviceColumn) -> Self {
        let mut table = self.clone();
        let leaves = table.layout.add_column(column, &values.data_type);
        table.leaves.extend(leaves.into_iter().zip([Arc::new(values)]));
        table
    }

    /// Adds a column of the type and the dictionaries of column `model` of `other`. `make` turns each of its leaves into a new one.
    /// It also gets the leaf's dictionary, if that holds ranks.
    pub(super) fn with_column_like(
        &self,
        column: usize,
        other: &Self,
        model: usize,
        make: impl Fn(&DeviceColumn, Option<&DeviceDictionary>) -> TableResult<Arc<DeviceColumn>>,
    ) -> TableResult<Self> {
        let mut table = self.clone();
        let models = other.present(model, other.layout.leaves_of_values(model))?;
        let leaves = other.layout.type_of(model).map(|data_type| table.layout.add_column(column, data_type));
        for (leaf, (model, values)) in leaves.into_iter().flatten().zip(models) {
            let dictionary = other.dictionaries.get(&model);
            table.leaves.insert(leaf, make(values, dictionary.map(Arc::as_ref))?);
            if let Some(dictionary) = dictionary {
                table.dictionaries.insert(leaf, Arc::clone(dictionary));
            }
        }
        Ok(table)
    }

    /// Adds a column whose rows have the values that the host column `model` has in the rows `sources`.
    /// `default` stands in the row after the last.
    pub(super) fn with_host_column_taken(
        &self,
        column: usize,
        model: &HostColumn,
        sources: DeviceColumn,
        default: ArrayRef,
    ) -> Self {
        let mut table = self.clone();
        let leaf = table.layout.add_row_indices(column);
        let arrays = model.arrays.iter().cloned().chain([default]);
        table.leaves.insert(leaf, Arc::new(sources));
        table
            .host_columns
            .insert(column, HostColumn { arrays: arrays.collect(), size: model.size, sources: Some(leaf) });
        table
    }
}

/// A column that is gathered on the host, by the indices that come down.
#[derive(Clone)]
pub struct HostColumn {
    pub arrays: Arc<[ArrayRef]>,
    pub size: ArraySize,
    /// The leaf that says which row of the arrays each of the table's rows has, unless that is its own.
    /// That of a filtered table goes on with the number of rows in the arrays.
    pub sources: Option<usize>,
}

/// The values of a dictionary column. Equal values have one rank, whichever batches they came from.
pub struct DeviceDictionary {
    pub values: DictionaryValues,
    /// The same values on the device, as the one column of a table.
    pub table: Arc<DeviceTable>,
    /// The order that the ranks follow.
    pub ranked_by: SortOptions,
    /// By rank, the id of a value that has it, as a u32.
    pub examples: DeviceBuffer,
    pub distinct: usize,
}

impl DeviceDictionary {
    /// The rank that every null row has. Sorts and the Parquet encoder look at the rank alone.
    pub fn rank_of_null(&self) -> u32 {
        if self.ranked_by.nulls_first { 0 } else { self.distinct as u32 - 1 }
    }
}

/// The value arrays of one column, end to end. A value's *id* is its index there.
#[derive(Clone, Default)]
pub struct DictionaryValues {
    /// The first array is a single null, for null keys to point at.
    pub arrays: Vec<ArrayRef>,
    /// The id of each array's first value.
    pub starts: Vec<usize>,
}

impl DictionaryValues {
    pub const NULL_ID: u32 = 0;

    pub fn len(&self) -> usize {
        self.starts.last().zip(self.arrays.last()).map_or(0, |(start, array)| start + array.len())
    }

    pub fn push(&mut self, array: ArrayRef) -> usize {
        let start = self.len();
        self.starts.push(start);
        self.arrays.push(array);
        start
    }
}
