//! Chooses between the device and DataFusion's reader: first by the listing, which costs nothing, and then by the footers.

use datafusion::datasource::physical_plan::FileSource;
use datafusion::physical_expr::expressions::Column;

use super::limit::skips_most_rows;
use super::scan::{Scan, columns_in, listed_bytes};
use super::survey::{Route, Survey};
use crate::exec::cost::{CostModel, ScanSize};
use crate::exec::source::refusal::{Translated, refuse};
use crate::exec::source::request::TableRequest;
use crate::exec::source::view::View;
use crate::table::{InputSize, max_threads};

/// No footer's count is believed beyond this, so that products of it cannot overflow.
const MAX_ROWS: usize = 1 << 44;

pub struct Choice<'a> {
    pub cost: CostModel<'a>,
    pub scan: &'a Scan,
    /// The operator's input, over the scan's table.
    pub view: &'a View,
    pub request: &'a TableRequest,
}

impl Choice<'_> {
    pub fn drops_rows(&self) -> bool {
        !self.view.conditions.is_empty() || self.request.limit.is_some()
    }

    /// Refuses if so many `columns` would not pay even without any pruning.
    pub fn by_listing(&self, columns: usize) -> Translated<()> {
        let config = &self.scan.config;
        let column_bytes = listed_bytes(config) / config.file_schema().fields().len().max(1);
        // Without statistics, a value is taken to have a byte.
        let rows = config.statistics().num_rows.get_value().map_or(column_bytes, |&rows| rows.min(MAX_ROWS));
        self.weigh(rows * columns, column_bytes * columns, usize::MAX, InputSize { rows, ..InputSize::default() })
    }

    pub fn by_footers(&self, survey: &Survey) -> Translated<()> {
        // A scan that filters decodes its other columns only for the rows that pass.
        let filtering = columns_in(self.scan.view.conditions.iter());
        let (mut values, mut stored_bytes) = (0, 0);
        for column in survey.columns_by(Route::Pages) {
            for (group, chunk) in survey.groups.iter().filter_map(|group| Some((group, group.chunk(column.index)?))) {
                values += if filtering.is_empty() || filtering.contains(&column.index) { group.rows } else { 0 };
                stored_bytes += chunk.compressed_size() as usize;
            }
        }
        if stored_bytes == 0 {
            return refuse("the device has no page to decode");
        }
        if self.limit_prunes(survey) {
            return refuse("the limit lets it skip most row groups");
        }
        if self.drops_rows() && survey.columns_by(Route::Host).next().is_some() && !self.cost.options.is_forced() {
            return refuse("the host would have to keep some columns of the rows that are dropped");
        }
        self.weigh(values, stored_bytes, survey.groups.len(), survey.size())
    }

    fn weigh(&self, values: usize, stored_bytes: usize, row_groups: usize, size: InputSize) -> Translated<()> {
        let threads = max_threads().min(self.scan.config.file_groups.len()).min(row_groups);
        let scan = ScanSize { values, stored_bytes, threads, is_filtered: !self.view.conditions.is_empty() };
        match self.cost.pays_for_scan(scan, size, self.request.limit_rows()) {
            true => Ok(()),
            false => refuse("it is as fast for so few values"),
        }
    }

    /// DataFusion's reader prunes by the limit's cutoff as it goes, unless the key is a float.
    fn limit_prunes(&self, survey: &Survey) -> bool {
        let Some(limit) = self.request.limit.as_ref().filter(|_| self.scan.source.filter().is_some()) else {
            return false;
        };
        let key =
            self.view.resolve(&limit.first_key.expr).ok().and_then(|key| Some(key.downcast_ref::<Column>()?.index()));
        let key = key.filter(|&key| survey.has_column(key) && !self.scan.schema().field(key).data_type().is_floating());
        key.is_some_and(|key| skips_most_rows(&survey.groups, key, limit.first_key.options.descending, limit.rows))
    }
}
