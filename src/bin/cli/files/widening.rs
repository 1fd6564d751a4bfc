//! One schema for files whose columns differ, in which no value is lost.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::object_store::path::Path;

/// How the types of a format's files were found.
#[derive(Clone, Copy, PartialEq)]
pub enum Types {
    Stored,
    /// Guessed from numbers' text. A whole number may as well be read as a float.
    Json,
    /// The same, and any value may be read as text. Columns are found by their places.
    Csv,
}

pub fn common_schema(files: &[(&Path, &SchemaRef)], types: Types) -> Result<Schema> {
    let Some(&(first_file, first)) = files.first() else { return Ok(Schema::empty()) };
    // Each with the file that has given it its type, and the number of files that have it.
    let mut columns: Vec<(FieldRef, &Path, usize)> = Vec::new();
    let mut places = HashMap::new();
    for &(file, schema) in files {
        let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        if types == Types::Csv && names(schema) != names(first) {
            return plan_err!("{file} has the header {:?}, but {first_file} has {:?}", names(schema), names(first));
        }
        for (index, field) in schema.fields().iter().enumerate() {
            let place = if types == Types::Csv { index } else { *places.entry(field.name()).or_insert(columns.len()) };
            let Some((known, typed_by, count)) = columns.get_mut(place) else {
                columns.push((Arc::clone(field), file, 1));
                continue;
            };
            let Some(wider) = wider_field(known, field, types) else {
                let (name, one, other) = (field.name(), known.data_type(), field.data_type());
                return plan_err!(
                    "the column {name} is {one} in {typed_by} and {other} in {file}, and no type holds both"
                );
            };
            if wider.data_type() != known.data_type() {
                *typed_by = file;
            }
            (*known, *count) = (wider, *count + 1);
        }
    }
    let fields = columns.into_iter().map(|(field, _, count)| match field.data_type() {
        // Values after the rows that were looked at would be dropped.
        Null if types == Types::Csv => Arc::new(field.as_ref().clone().with_data_type(Utf8)),
        _ if count < files.len() => nullable(&field),
        _ => field,
    });
    Ok(Schema::new_with_metadata(fields.collect::<Fields>(), first.metadata().clone()))
}

fn nullable(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_nullable(true))
}

fn wider_field(one: &FieldRef, other: &FieldRef, types: Types) -> Option<FieldRef> {
    if one == other {
        return Some(Arc::clone(one));
    }
    let (a, b) = (one.data_type(), other.data_type());
    let wider = wider_type(a, b, types).or_else(|| wider_type(b, a, types)).or((types == Types::Csv).then_some(Utf8))?;
    Some(Arc::new(one.as_ref().clone().with_data_type(wider).with_nullable(one.is_nullable() || other.is_nullable())))
}

/// Each pair of types stands here in only one of its two orders.
fn wider_type(a: &DataType, b: &DataType, types: Types) -> Option<DataType> {
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    Some(match (a, b) {
        _ if a == b => b.clone(),
        (Null, _) | (Date32, Date64) => b.clone(),
        (Dictionary(_, values), _) => wider_type(values, b, types).or_else(|| wider_type(b, values, types))?,
        (Utf8, LargeUtf8) | (Utf8 | LargeUtf8, Utf8View) => b.clone(),
        (Binary, LargeBinary) | (Binary | LargeBinary, BinaryView) => b.clone(),
        _ if a.is_integer()
            && b.is_integer()
            && width(a) < width(b)
            && (a.is_unsigned_integer() || b.is_signed_integer()) =>
        {
            b.clone()
        }
        (Int8 | Int16 | Int32, UInt8 | UInt16 | UInt32) => Int64,
        _ if a.is_floating() && b.is_floating() && width(a) < width(b) => b.clone(),
        _ if a.is_integer() && b.is_floating() && (width(a) < 8 || types != Types::Stored) => Float64,
        (Decimal128(a_digits, a_scale), Decimal128(b_digits, b_scale)) => {
            let whole = (i16::from(*a_digits) - i16::from(*a_scale)).max(i16::from(*b_digits) - i16::from(*b_scale));
            let scale = *a_scale.max(b_scale);
            Decimal128(
                u8::try_from(whole + i16::from(scale)).ok().filter(|&digits| digits <= DECIMAL128_MAX_PRECISION)?,
                scale,
            )
        }
        // An instant is the same in any zone, but a time without a zone is no instant.
        (Timestamp(a_unit, zone), Timestamp(b_unit, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a_unit.max(b_unit), zone.clone())
        }
        (Duration(a_unit), Duration(b_unit)) => Duration(*a_unit.max(b_unit)),
        (Time32(a_unit) | Time64(a_unit), Time32(b_unit) | Time64(b_unit)) if a_unit < b_unit => b.clone(),
        (List(a), List(b)) => List(wider_field(a, b, types)?),
        (List(a) | LargeList(a), LargeList(b)) => LargeList(wider_field(a, b, types)?),
        (Struct(a), Struct(b)) => {
            let shared = a.iter().map(|field| match b.find(field.name()) {
                Some((_, other)) => wider_field(field, other, types),
                None => Some(nullable(field)),
            });
            let added = b.iter().filter(|field| a.find(field.name()).is_none()).map(|field| Some(nullable(field)));
            Struct(shared.chain(added).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
