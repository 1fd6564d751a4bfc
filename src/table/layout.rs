//! Breaks columns of any Arrow type down into flat columns, called leaves.
//!
//! | Type | As a key | As payload |
//! |---|---|---|
//! | Flat | itself | itself |
//! | Struct | its validity, then its fields | its validity and its fields |
//! | Dictionary | the rank of each row's value | the same rank |
//! | Run-end encoded | the rank of each row's value | stays on the host |
//! | Anything else | its `arrow-row` bytes | stays on the host |

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;

use super::column::Storage;
use super::key::{SortKey, is_native_key, is_sortable};

/// The same consecutive rows of each of a table's columns.
pub type Columns = Vec<ArrayRef>;

/// `schema`, with a placeholder for each column that is not `needed`.
///
/// A placeholder is a field of type Null. It is neither uploaded nor downloaded, and the columns
/// after it keep their indices.
pub fn with_placeholders(schema: &SchemaRef, needed: impl Fn(usize) -> bool) -> SchemaRef {
    let fields = schema.fields().iter().enumerate().map(|(index, field)| match needed(index) {
        true => Arc::clone(field),
        false => Arc::new(Field::new(field.name(), DataType::Null, true)),
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Fields>(), schema.metadata().clone()))
}

/// Whether the device can gather a column of this type.
pub fn is_device_payload(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_device_payload(field.data_type())),
        DataType::Dictionary(_, values) => is_sortable(values),
        flat => Storage::of(flat).is_some(),
    }
}

/// Where in the input a leaf comes from.
#[derive(Clone, PartialEq)]
pub struct Source {
    pub column: usize,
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

    pub fn find<'a>(&self, columns: &'a Columns) -> (&'a ArrayRef, Option<NullBuffer>) {
        let mut array = &columns[self.column];
        let mut nulls = array.nulls().cloned();
        for &field in &self.path {
            array = array.as_struct().column(field);
            nulls = NullBuffer::union(nulls.as_ref().filter(|_| self.inherits_nulls), array.nulls());
        }
        (array, nulls.filter(|nulls| nulls.null_count() > 0))
    }
}

/// What happens to a leaf's values on their way to the device.
#[derive(Clone, PartialEq)]
pub enum Conversion {
    None,
    /// Each row becomes the rank of its value, which has this type.
    Dictionary(DataType),
    /// Each row of this type becomes its `arrow-row` bytes, which hold only for these options.
    RowFormat(DataType, SortOptions),
}

/// One flat column of a table.
#[derive(Clone)]
pub struct Leaf {
    pub source: Source,
    pub conversion: Conversion,
    /// The type after the conversion.
    pub data_type: DataType,
    /// The options of each key that the leaf was declared for. Empty if it is only payload.
    pub key_options: Vec<SortOptions>,
}

impl Leaf {
    /// Of a struct, the leaf is only the validity.
    fn new(source: Source, data_type: &DataType) -> Self {
        let (conversion, data_type) = match data_type {
            DataType::Dictionary(_, values) => (Conversion::Dictionary(values.as_ref().clone()), DataType::UInt32),
            DataType::RunEndEncoded(_, values) => {
                (Conversion::Dictionary(values.data_type().clone()), DataType::UInt32)
            }
            DataType::Struct(_) => (Conversion::None, DataType::Struct(Fields::empty())),
            flat => (Conversion::None, flat.clone()),
        };
        Self { source, conversion, data_type, key_options: Vec::new() }
    }

    /// The leaves that order rows by `key`, most significant first.
    fn of_key(key: &SortKey) -> Vec<Self> {
        fn descend(source: Source, data_type: &DataType, leaves: &mut Vec<Leaf>) {
            leaves.push(Leaf::new(source.clone(), data_type));
            if let DataType::Struct(fields) = data_type {
                for (index, field) in fields.iter().enumerate() {
                    descend(source.field(index, true), field.data_type(), leaves);
                }
            }
        }
        let (source, mut leaves) = (Source::column(key.column), Vec::new());
        if is_native_key(&key.data_type) {
            descend(source, &key.data_type, &mut leaves);
        } else {
            let conversion = Conversion::RowFormat(key.data_type.clone(), key.options);
            leaves.push(Self { conversion, ..Self::new(source, &DataType::Binary) });
        }
        leaves
    }

    pub fn is_key(&self) -> bool {
        !self.key_options.is_empty()
    }

    /// The order of a dictionary's ranks. It is that of its first key, which then needs no further ranking.
    pub fn ranked_by(&self) -> SortOptions {
        self.key_options.first().copied().unwrap_or_default()
    }

    pub fn storage(&self) -> Result<Storage, ArrowError> {
        let not_flat = || ArrowError::NotYetImplemented(format!("a column of type {}", self.data_type));
        Storage::of(&self.data_type).ok_or_else(not_flat)
    }
}

/// How a column is put together again from its gathered leaves.
#[derive(Clone)]
pub enum Shape {
    Leaf(usize),
    Struct { fields: Fields, validity: usize, children: Vec<Shape> },
    Dictionary { ranks: usize, key_type: DataType },
}

impl Shape {
    /// `None` unless each leaf has a new index.
    fn renumbered(&self, new: &BTreeMap<usize, usize>) -> Option<Self> {
        Some(match self {
            Self::Leaf(leaf) => Self::Leaf(*new.get(leaf)?),
            Self::Dictionary { ranks, key_type } => {
                Self::Dictionary { ranks: *new.get(ranks)?, key_type: key_type.clone() }
            }
            Self::Struct { fields, validity, children } => Self::Struct {
                fields: fields.clone(),
                validity: *new.get(validity)?,
                children: children.iter().map(|child| child.renumbered(new)).collect::<Option<_>>()?,
            },
        })
    }

    pub fn leaves(&self) -> Vec<usize> {
        match self {
            Self::Leaf(leaf) | Self::Dictionary { ranks: leaf, .. } => vec![*leaf],
            Self::Struct { validity, children, .. } => {
                children.iter().flat_map(Self::leaves).chain([*validity]).collect()
            }
        }
    }
}

/// The leaves of one table. A column that is both key and payload is one leaf.
#[derive(Clone, Default)]
pub struct Layout {
    pub leaves: Vec<Leaf>,
    /// By column, for the payload that the device can gather.
    pub shapes: BTreeMap<usize, Shape>,
    /// The type of each column in use.
    types: BTreeMap<usize, DataType>,
}

impl Layout {
    /// Field `i` of `payload` is column `i`. Keys may be later columns.
    pub fn new(payload: &Schema, keys: &[SortKey]) -> Self {
        let mut layout = Self::default();
        for key in keys {
            layout.types.insert(key.column, key.data_type.clone());
            for leaf in Leaf::of_key(key) {
                let index = layout.add(leaf);
                layout.leaves[index].key_options.push(key.options);
            }
        }
        let types = payload.fields().iter().map(|field| field.data_type()).enumerate();
        for (column, data_type) in types.filter(|(_, data_type)| !data_type.is_null()) {
            layout.add_column(column, data_type);
        }
        layout
    }

    /// Adds a column that can be gathered, and returns its leaves. It has none if it must stay on the host.
    pub fn add_column(&mut self, column: usize, data_type: &DataType) -> Vec<usize> {
        self.types.insert(column, data_type.clone());
        if is_device_payload(data_type) {
            let shape = self.add_payload(Source::column(column), data_type);
            self.shapes.insert(column, shape);
        }
        self.shapes.get(&column).map(Shape::leaves).unwrap_or_default()
    }

    /// Adds column `from` of `other` as column `to`, with those leaves that are `present`. Returns their new indices by their old.
    pub fn adopt(
        &mut self,
        other: &Self,
        from: usize,
        to: usize,
        present: impl Fn(usize) -> bool,
    ) -> BTreeMap<usize, usize> {
        let leaves =
            other.leaves.iter().enumerate().filter(|(index, leaf)| leaf.source.column == from && present(*index));
        let moved = |leaf: &Leaf| Leaf { source: Source { column: to, ..leaf.source.clone() }, ..leaf.clone() };
        let new = leaves.map(|(index, leaf)| (index, self.add(moved(leaf)))).collect();
        self.types.extend(other.types.get(&from).map(|data_type| (to, data_type.clone())));
        self.shapes.extend(other.shapes.get(&from).and_then(|shape| Some((to, shape.renumbered(&new)?))));
        new
    }

    /// Adds a leaf of u32 that belongs to `column`, and is none of its values.
    pub fn add_row_indices(&mut self, column: usize) -> usize {
        self.leaves.push(Leaf::new(Source::column(column).field(usize::MAX, false), &DataType::UInt32));
        self.leaves.len() - 1
    }

    /// The leaves that a column is put together from. A flat key has them even if it is no payload.
    pub fn leaves_of_values(&self, column: usize) -> Option<Vec<usize>> {
        self.shapes.get(&column).map(Shape::leaves).or_else(|| Some(vec![self.flat_leaf(column)?]))
    }

    /// The one leaf of a flat column.
    pub fn flat_leaf(&self, column: usize) -> Option<usize> {
        let data_type = self.types.get(&column).filter(|data_type| Storage::of(data_type).is_some())?;
        self.find(&Leaf::new(Source::column(column), data_type))
    }

    fn add_payload(&mut self, source: Source, data_type: &DataType) -> Shape {
        let leaf = self.add(Leaf::new(source.clone(), data_type));
        match data_type {
            DataType::Dictionary(key_type, _) => Shape::Dictionary { ranks: leaf, key_type: key_type.as_ref().clone() },
            DataType::Struct(fields) => {
                let children = fields.iter().enumerate();
                let children =
                    children.map(|(index, field)| self.add_payload(source.field(index, false), field.data_type()));
                Shape::Struct { fields: fields.clone(), validity: leaf, children: children.collect() }
            }
            _ => Shape::Leaf(leaf),
        }
    }

    fn add(&mut self, leaf: Leaf) -> usize {
        self.find(&leaf).unwrap_or_else(|| {
            self.leaves.push(leaf);
            self.leaves.len() - 1
        })
    }

    fn find(&self, leaf: &Leaf) -> Option<usize> {
        self.leaves.iter().position(|known| {
            known.source == leaf.source && known.conversion == leaf.conversion && known.data_type == leaf.data_type
        })
    }

    /// The leaves that order rows by `key`, most significant first. `None` if the table lacks one.
    pub fn leaves_of_key(&self, key: &SortKey) -> Option<Vec<usize>> {
        Leaf::of_key(key).iter().map(|leaf| self.find(leaf)).collect()
    }

    pub fn type_of(&self, column: usize) -> Option<&DataType> {
        self.types.get(&column)
    }

    /// Buffers are read by their planned types, so an array of another type must not get there.
    pub fn check_types(&self, columns: &Columns) -> Result<(), ArrowError> {
        for (column, expected) in &self.types {
            let actual = columns.get(*column).map(|array| array.data_type());
            if actual != Some(expected) {
                let message = format!("column {column} was planned as {expected}, but arrived as {actual:?}");
                return Err(ArrowError::SchemaError(message));
            }
        }
        Ok(())
    }
}
