//! The columns of the table that a chain of windows or an aggregate works on.
//!
//! The input's columns come first, under their own indices. After them come expressions that are evaluated on the
//! way up, and the results that the device adds. All expressions of the stock nodes are rewritten to refer to these.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::{Column, Literal, case, is_not_null, lit};
use datafusion::physical_expr::utils::collect_columns;

use crate::corrections::before_merging_zeros;
use crate::exec::{Expr, Translated, View, refuse};
use crate::table::{SortKey, is_scalar, is_sortable};

#[derive(Clone)]
enum Origin {
    Input,
    /// An expression over the input's columns.
    Computed(Expr),
    Result,
}

#[derive(Clone)]
pub struct TableColumns {
    fields: Vec<FieldRef>,
    origins: Vec<Origin>,
    /// The output of the chain's top node. Its conditions are what the device leaves of the filters.
    pub view: View,
    /// All that must be on the device as a key, or as a scalar argument.
    pub keys: Vec<SortKey>,
    /// The other columns from which a function takes values, and whether it needs them on the host.
    pub taken: Vec<(usize, bool)>,
}

impl TableColumns {
    pub fn new(input: &Schema) -> Self {
        let fields = input.fields().to_vec();
        Self {
            origins: vec![Origin::Input; fields.len()],
            view: View::of_all(input),
            fields,
            keys: vec![],
            taken: vec![],
        }
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    pub fn is_result(&self, column: usize) -> bool {
        matches!(self.origins[column], Origin::Result)
    }

    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        match expr.downcast_ref::<Column>() {
            Some(column) => Ok(self.fields[column.index()].data_type().clone()),
            None => expr.data_type(&self.schema()),
        }
    }

    /// A column for the device to fill, as an expression and by its index.
    pub fn add_result(&mut self, name: &str, data_type: &DataType) -> (Expr, usize) {
        let index = self.add(name, data_type.clone(), Origin::Result);
        (Arc::new(Column::new(name, index)), index)
    }

    /// The keys that can tell rows apart. Constants cannot.
    pub fn sort_keys<'a>(&mut self, keys: impl IntoIterator<Item = &'a PhysicalSortExpr>) -> Translated<Vec<SortKey>> {
        self.resolved_sort_keys(&self.resolve_keys(keys)?)
    }

    pub fn resolve_keys<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a PhysicalSortExpr>,
    ) -> Translated<Vec<PhysicalSortExpr>> {
        keys.into_iter().map(|key| Ok(PhysicalSortExpr::new(self.view.resolve(&key.expr)?, key.options))).collect()
    }

    /// As [`Self::sort_keys`]. From here on, expressions are over the table.
    pub fn resolved_sort_keys(&mut self, keys: &[PhysicalSortExpr]) -> Translated<Vec<SortKey>> {
        let mut telling = Vec::new();
        for key in keys {
            if !key.expr.is::<Literal>() && !self.type_of(&key.expr)?.is_null() {
                telling.push(self.key(&key.expr, key.options)?);
            }
        }
        Ok(telling)
    }

    pub fn is_key(&self, expr: &Expr) -> bool {
        self.find(expr).is_some_and(|column| self.keys.iter().any(|key| key.column == column))
    }

    /// The key's column may still have both zeros.
    pub fn key(&mut self, expr: &Expr, options: SortOptions) -> Translated<SortKey> {
        match before_merging_zeros(expr) {
            Some(floats) if self.type_of(floats)?.is_floating() => {
                Ok(SortKey { merges_zeros: true, ..self.exact_key(floats, options)? })
            }
            _ => self.exact_key(expr, options),
        }
    }

    /// A key whose column has the very values of `expr`.
    pub fn exact_key(&mut self, expr: &Expr, options: SortOptions) -> Translated<SortKey> {
        let column = self.column_of(expr)?;
        let key = SortKey::new(column, self.fields[column].data_type().clone(), options);
        if !is_sortable(&key.data_type) {
            return refuse(format!("the device cannot order keys of type {}", key.data_type));
        }
        if !self.is_result(column) && !self.keys.contains(&key) {
            self.keys.push(key.clone());
        }
        Ok(key)
    }

    /// A column whose values a function reads. The device can fill in a default only if its type is scalar.
    pub fn value(&mut self, expr: &Expr, has_default: bool) -> Translated<usize> {
        if is_scalar(&self.type_of(expr)?) {
            return Ok(self.exact_key(expr, SortOptions::default())?.column);
        }
        self.payload(expr, has_default)
    }

    /// A column that is gathered. If it is no key, it may stay on the host, and with `must_stay_on_host` it does.
    pub fn payload(&mut self, expr: &Expr, must_stay_on_host: bool) -> Translated<usize> {
        let column = self.column_of(expr)?;
        self.taken.push((column, must_stay_on_host));
        Ok(column)
    }

    /// A column that is null where `expr` is, unless that is nowhere. It takes a bit a row, whatever the type.
    pub fn nulls_of(&mut self, expr: &Expr) -> Translated<Option<usize>> {
        if expr.downcast_ref::<Literal>().is_some_and(|constant| !constant.value().is_null()) {
            return Ok(None);
        }
        if expr.downcast_ref::<Column>().is_some_and(|column| self.is_result(column.index())) {
            return self.column_of(expr).map(Some);
        }
        self.value(&case(None, vec![(is_not_null(Arc::clone(expr))?, lit(true))], None)?, false).map(Some)
    }

    fn column_of(&mut self, expr: &Expr) -> Translated<usize> {
        let is_usable = |column: &Column| match expr.is::<Column>() {
            true => !self.is_result(column.index()) || is_scalar(self.fields[column.index()].data_type()),
            false => !self.is_result(column.index()),
        };
        if !collect_columns(expr).iter().all(is_usable) {
            return refuse(format!("{expr} needs another window's result on the host"));
        }
        Ok(match self.find(expr) {
            Some(known) => known,
            None => self.add("computed", self.type_of(expr)?, Origin::Computed(Arc::clone(expr))),
        })
    }

    fn find(&self, expr: &Expr) -> Option<usize> {
        let is_same = |origin: &Origin| matches!(origin, Origin::Computed(known) if known == expr);
        expr.downcast_ref::<Column>().map(Column::index).or_else(|| self.origins.iter().position(is_same))
    }

    fn add(&mut self, name: &str, data_type: DataType, origin: Origin) -> usize {
        self.fields.push(Arc::new(Field::new(name, data_type, true)));
        self.origins.push(origin);
        self.fields.len() - 1
    }

    /// The columns after the input's, each as an expression over the input, unless it is a result.
    pub fn added(&self) -> Vec<Option<Expr>> {
        let added = self.origins.iter().filter_map(|origin| match origin {
            Origin::Input => None,
            Origin::Computed(expr) => Some(Some(Arc::clone(expr))),
            Origin::Result => Some(None),
        });
        added.collect()
    }
}
