//! Breaks keys and payload of any Arrow type down into flat columns, called leaves.
//!
//! | Type | As a key | As payload |
//! |---|---|---|
//! | Flat | itself | itself |
//! | Struct | its validity, then its fields | its validity and its fields |
//! | Dictionary | the rank of each row's value | the same rank |
//! | Run-end encoded | the rank of each row's value | stays on the host |
//! | Anything else | its `arrow-row` bytes | stays on the host |

use std::slice;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::row::{RowConverter, SortField};

use super::dictionary::Dictionary;
use crate::sort::column::Storage;
use crate::sort::{Columns, SortKey, SortResult};

/// Whether the device can order rows by a key of this type.
pub fn is_sortable(data_type: &DataType) -> bool {
    // Arrow's comparator and its row format disagree on unions, so there is no one order to match.
    !holds(data_type, &|part| matches!(part, DataType::Union(..)))
        && (is_native_key(data_type) || row_converter(data_type, SortOptions::default()).is_ok())
}

/// Whether the type, or any type within it, is `wanted`.
pub fn holds(data_type: &DataType, wanted: &dyn Fn(&DataType) -> bool) -> bool {
    use DataType::*;
    let in_field = |field: &FieldRef| holds(field.data_type(), wanted);
    wanted(data_type)
        || match data_type {
            Struct(fields) => fields.iter().any(in_field),
            Union(fields, _) => fields.iter().any(|(_, field)| in_field(field)),
            Dictionary(_, values) => holds(values, wanted),
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => in_field(item),
            FixedSizeList(item, _) | Map(item, _) | RunEndEncoded(_, item) => in_field(item),
            _ => false,
        }
}

fn is_native_key(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_native_key(field.data_type())),
        DataType::Dictionary(_, values) => is_sortable(values),
        DataType::RunEndEncoded(_, values) => is_sortable(values.data_type()),
        flat => Storage::of(flat).is_some(),
    }
}

fn is_device_payload(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_device_payload(field.data_type())),
        DataType::Dictionary(_, values) => is_sortable(values),
        flat => Storage::of(flat).is_some(),
    }
}

fn row_converter(data_type: &DataType, options: SortOptions) -> Result<RowConverter, ArrowError> {
    RowConverter::new(vec![SortField::new_with_options(data_type.clone(), options)])
}

/// Where in the input a leaf comes from.
#[derive(Clone, PartialEq)]
struct Source {
    column: usize,
    /// The struct fields to descend through.
    path: Vec<usize>,
    /// Whether a null struct makes its fields null. It does for a key, whose hidden fields must tie.
    inherits_nulls: bool,
}

impl Source {
    fn column(column: usize) -> Self {
        Self { column, path: Vec::new(), inherits_nulls: false }
    }

    fn field(&self, index: usize, inherits_nulls: bool) -> Self {
        Self { column: self.column, path: [&self.path[..], &[index]].concat(), inherits_nulls }
    }

    fn find<'a>(&self, columns: &'a Columns) -> (&'a ArrayRef, Option<NullBuffer>) {
        let mut array = &columns[self.column];
        let mut nulls = array.nulls().cloned();
        for &field in &self.path {
            array = array.as_struct().column(field);
            nulls = NullBuffer::union(nulls.as_ref().filter(|_| self.inherits_nulls), array.nulls());
        }
        (array, nulls.filter(|nulls| nulls.null_count() > 0))
    }
}

pub(super) enum Conversion {
    None,
    /// To the place of each row's value among all dictionaries.
    Dictionary(Box<Dictionary>),
    RowFormat(RowConverter),
}

pub(super) struct Leaf {
    source: Source,
    pub conversion: Conversion,
    /// After the conversion.
    pub data_type: DataType,
    pub storage: Storage,
}

/// One batch's rows of a leaf. The nulls stand apart because they may be a parent's.
pub(super) struct Flat {
    pub data: ArrayData,
    pub nulls: Option<NullBuffer>,
}

impl Leaf {
    /// `upload_values` gets the dictionaries that no earlier batch has used.
    pub fn extract(
        &self,
        batches: &[Columns],
        upload_values: impl FnOnce(&Dictionary, usize, &[Columns]) -> SortResult<()>,
    ) -> SortResult<Vec<Flat>> {
        let arrays = batches.iter().map(|columns| self.source.find(columns));
        match &self.conversion {
            Conversion::None => Ok(arrays.map(|(array, nulls)| Flat { data: array.to_data(), nulls }).collect()),
            Conversion::Dictionary(dictionary) => dictionary.encode(arrays.collect(), upload_values),
            Conversion::RowFormat(converter) => arrays
                .map(|(array, _)| {
                    let rows = converter.convert_columns(slice::from_ref(array))?;
                    Ok(Flat { data: rows.try_into_binary()?.into_data(), nulls: None })
                })
                .collect(),
        }
    }
}

/// A leaf to order by.
#[derive(Clone, Copy)]
pub struct Key {
    pub leaf: usize,
    pub options: SortOptions,
    /// False where the values already say where nulls go.
    pub uses_validity: bool,
}

/// How an output column is put together from gathered leaves.
#[derive(Clone)]
pub enum Shape {
    Leaf(usize),
    Struct {
        fields: Fields,
        validity: usize,
        children: Vec<Shape>,
    },
    Dictionary {
        ranks: usize,
        key_type: DataType,
    },
    /// The column with this index among those that stay on the host.
    Host(usize),
}

impl Shape {
    pub fn needs_host(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::Struct { children, .. } => children.iter().any(Self::needs_host),
            Self::Dictionary { .. } | Self::Host(_) => true,
        }
    }

    pub fn visit_leaves(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Leaf(leaf) | Self::Dictionary { ranks: leaf, .. } => visit(*leaf),
            Self::Struct { validity, children, .. } => {
                visit(*validity);
                children.iter().for_each(|child| child.visit_leaves(visit));
            }
            Self::Host(_) => {}
        }
    }
}

/// The leaves of one table. A column that is both key and payload is one leaf.
#[derive(Default)]
pub(super) struct Lowering {
    pub leaves: Vec<Leaf>,
    pub keys: Vec<Key>,
    /// The type that each input column in use must have.
    expected: Vec<(usize, DataType)>,
}

impl Lowering {
    /// All keys must be added before any payload.
    pub fn add_key(&mut self, key: &SortKey) -> SortResult<()> {
        // A second key on the same column has no ties to break.
        if self.expected.iter().any(|(column, _)| *column == key.column) {
            return Ok(());
        }
        self.expected.push((key.column, key.data_type.clone()));
        let source = Source::column(key.column);
        if is_native_key(&key.data_type) {
            return self.add_native_key(source, &key.data_type, key.options);
        }
        let converter = row_converter(&key.data_type, key.options)?;
        let leaf = self.add_leaf(source, Conversion::RowFormat(converter), &DataType::Binary)?;
        self.keys.push(Key { leaf, options: SortOptions::default(), uses_validity: false });
        Ok(())
    }

    fn add_native_key(&mut self, source: Source, data_type: &DataType, options: SortOptions) -> SortResult<()> {
        let ranked = |this: &mut Self, source, values| {
            let leaf = this.dictionary_leaf(source, values, options)?;
            this.keys.push(Key { leaf, options: SortOptions::default(), uses_validity: false });
            Ok(())
        };
        match data_type {
            DataType::Dictionary(_, values) => ranked(self, source, values),
            DataType::RunEndEncoded(_, values) => ranked(self, source, values.data_type()),
            _ => {
                let leaf = self.plain_leaf(source.clone(), data_type)?;
                self.keys.push(Key { leaf, options, uses_validity: true });
                let DataType::Struct(fields) = data_type else { return Ok(()) };
                let mut fields = fields.iter().enumerate();
                fields.try_for_each(|(index, field)| {
                    self.add_native_key(source.field(index, true), field.data_type(), options)
                })
            }
        }
    }

    /// `None` if the device cannot gather the type.
    pub fn add_payload(&mut self, column: usize, data_type: &DataType) -> SortResult<Option<Shape>> {
        self.expected.push((column, data_type.clone()));
        is_device_payload(data_type).then(|| self.shape(Source::column(column), data_type)).transpose()
    }

    fn shape(&mut self, source: Source, data_type: &DataType) -> SortResult<Shape> {
        Ok(match data_type {
            DataType::Dictionary(key_type, values) => Shape::Dictionary {
                ranks: self.dictionary_leaf(source, values, SortOptions::default())?,
                key_type: key_type.as_ref().clone(),
            },
            DataType::Struct(fields) => {
                let children = fields.iter().enumerate();
                let children = children.map(|(index, field)| self.shape(source.field(index, false), field.data_type()));
                Shape::Struct {
                    children: children.collect::<SortResult<_>>()?,
                    validity: self.plain_leaf(source, data_type)?,
                    fields: fields.clone(),
                }
            }
            _ => Shape::Leaf(self.plain_leaf(source, data_type)?),
        })
    }

    /// Of a struct, the leaf is only the validity.
    fn plain_leaf(&mut self, source: Source, data_type: &DataType) -> SortResult<usize> {
        let no_fields = DataType::Struct(Fields::empty());
        let data_type = if matches!(data_type, DataType::Struct(_)) { &no_fields } else { data_type };
        self.existing(&source).map_or_else(|| self.add_leaf(source, Conversion::None, data_type), Ok)
    }

    fn dictionary_leaf(&mut self, source: Source, values: &DataType, options: SortOptions) -> SortResult<usize> {
        if let Some(leaf) = self.existing(&source) {
            return Ok(leaf);
        }
        let dictionary = Box::new(Dictionary::new(values, options)?);
        self.add_leaf(source, Conversion::Dictionary(dictionary), &DataType::UInt32)
    }

    fn existing(&self, source: &Source) -> Option<usize> {
        let reusable = |leaf: &Leaf| leaf.source == *source && !matches!(leaf.conversion, Conversion::RowFormat(_));
        self.leaves.iter().position(reusable)
    }

    fn add_leaf(&mut self, source: Source, conversion: Conversion, data_type: &DataType) -> SortResult<usize> {
        let not_flat = || ArrowError::NotYetImplemented(format!("a sort key of type {data_type}"));
        let storage = Storage::of(data_type).ok_or_else(not_flat)?;
        self.leaves.push(Leaf { source, conversion, data_type: data_type.clone(), storage });
        Ok(self.leaves.len() - 1)
    }

    /// Buffers are read by their planned types, so an array of another type must not get there.
    pub fn check_types(&self, columns: &Columns) -> SortResult<()> {
        for (column, expected) in &self.expected {
            let actual = columns.get(*column).map(|array| array.data_type());
            if actual != Some(expected) {
                let message = format!("column {column} was planned as {expected}, but arrived as {actual:?}");
                return Err(ArrowError::SchemaError(message).into());
            }
        }
        Ok(())
    }
}
