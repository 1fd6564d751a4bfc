//! What one sort computes, in the terms of the table layer.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::projection::Projector;

use super::keys::SortKeys;
use super::projection::{columns_in_use, project, projector};
use super::stock::StockSort;
use crate::exec::error::caller_error;
use crate::exec::resident::TableRequest;
use crate::table::{BatchMap, SizeEstimator, with_placeholders};

pub struct SortPlan {
    pub stock: StockSort,
    pub keys: Arc<SortKeys>,
    /// The input's schema, with placeholders for the columns that the output does not need.
    selected: SchemaRef,
    /// By projection, the columns of its input that the output needs.
    in_use: Vec<Vec<bool>>,
}

/// The columns that come down, and what the downloading threads make of them.
#[derive(Clone)]
pub struct OutputForm {
    pub schema: SchemaRef,
    pub map: Option<BatchMap>,
}

impl SortPlan {
    pub fn new(stock: StockSort) -> Result<Self> {
        let (keys, in_use) = (Arc::new(SortKeys::of(&stock)?), columns_in_use(stock.all_projections()));
        let selected = match in_use.first() {
            Some(is_used) => with_placeholders(&keys.input_schema, |column| is_used[column]),
            None => Arc::clone(&keys.input_schema),
        };
        Ok(Self { stock, keys, selected, in_use })
    }

    pub fn limit(&self) -> Option<usize> {
        self.stock.fetch
    }

    /// The columns that go up besides the keys. Rows that survive a limit are sorted again, so they need all.
    pub fn payload(&self) -> &SchemaRef {
        if self.limit().is_some() { &self.keys.input_schema } else { &self.selected }
    }

    /// The table for one sort of all rows, of which none survive for another.
    pub fn table_request(&self) -> TableRequest<'_> {
        TableRequest {
            columns: self.keys.expressions().map(Some).collect(),
            payload: &self.selected,
            keys: &self.keys.columns,
            on_host: Vec::new(),
        }
    }

    pub fn size_estimator(&self) -> SizeEstimator {
        SizeEstimator::new(self.payload(), &self.keys.columns)
    }

    /// The rows as they leave the merge, or as they came in if they are a limit's survivors.
    pub fn output_form(&self, are_survivors: bool) -> Result<OutputForm> {
        if are_survivors {
            return Ok(OutputForm { schema: Arc::clone(&self.keys.input_schema), map: None });
        }
        // These projections ran on a thread for each partition, so they stay parallel.
        let projections = self.stock.projections.iter().enumerate();
        let projectors = projections.map(|(index, projection)| projector(projection, self.in_use.get(index + 1)));
        let projectors = projectors.collect::<Result<Vec<_>>>()?;
        let has_work = !projectors.is_empty();
        let map: BatchMap = Arc::new(move |batch| project(&projectors, batch).map_err(caller_error));
        Ok(OutputForm { schema: Arc::clone(&self.selected), map: has_work.then_some(map) })
    }

    /// The projection on top. It must see only the rows that the consumer asks for, since others may make it fail.
    pub fn final_projector(&self) -> Result<Option<Projector>> {
        self.stock.final_projection.as_ref().map(|projection| projector(projection, None)).transpose()
    }
}
