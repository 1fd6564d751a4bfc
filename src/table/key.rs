//! Sort keys, and the types that can be one.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use super::column::Storage;

/// A column to order by.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: usize,
    /// Must be [`is_sortable`].
    pub data_type: DataType,
    pub options: SortOptions,
    /// Whether `-0.0` ties with `0.0`. Only a flat column of floats may have this.
    pub merges_zeros: bool,
}

impl SortKey {
    pub fn new(column: usize, data_type: DataType, options: SortOptions) -> Self {
        Self { column, data_type, options, merges_zeros: false }
    }
}

/// Whether the device can order rows by a key of this type.
pub fn is_sortable(data_type: &DataType) -> bool {
    // Arrow's comparator and its row format disagree on unions, so there is no one order to match.
    !contains_type(data_type, &|part| matches!(part, DataType::Union(..)))
        && (is_native_key(data_type) || row_converter(data_type, SortOptions::default()).is_ok())
}

/// Whether the type, or any type within it, is `wanted`.
pub fn contains_type(data_type: &DataType, wanted: &dyn Fn(&DataType) -> bool) -> bool {
    use DataType::*;
    let in_field = |field: &FieldRef| contains_type(field.data_type(), wanted);
    wanted(data_type)
        || match data_type {
            Struct(fields) => fields.iter().any(in_field),
            Union(fields, _) => fields.iter().any(|(_, field)| in_field(field)),
            Dictionary(_, values) => contains_type(values, wanted),
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => in_field(item),
            FixedSizeList(item, _) | Map(item, _) | RunEndEncoded(_, item) => in_field(item),
            _ => false,
        }
}

/// Whether the kernels order the type themselves. Other keys are converted to `arrow-row` bytes first.
pub fn is_native_key(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_native_key(field.data_type())),
        DataType::Dictionary(_, values) => is_sortable(values),
        DataType::RunEndEncoded(_, values) => is_sortable(values.data_type()),
        flat => Storage::of(flat).is_some(),
    }
}

pub fn row_converter(data_type: &DataType, options: SortOptions) -> Result<RowConverter, ArrowError> {
    RowConverter::new(vec![SortField::new_with_options(data_type.clone(), options)])
}
