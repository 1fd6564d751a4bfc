//! Which columns of a finished chain go up, which come down, and which stay on the host.

use std::collections::BTreeSet;

use datafusion::physical_expr::utils::collect_columns;

use super::chain::Chain;
use crate::exec::{StockNodes, TableRequest, WindowPlan};
use crate::table::window::WindowProgram;
use crate::table::with_placeholders;

impl Chain {
    /// The chain can end. Unless the plan `keeps_order`, it returns rows in the order of the input.
    pub fn into_plan(self, keeps_order: bool, in_parts: Option<StockNodes>) -> WindowPlan {
        let has_sorted_input = self.has_sorted_input();
        let filters_rows = self.is_filtered();
        let Self { input, nodes, columns, program, fetch, mixes_partitions, .. } = self;
        let program = WindowProgram { returns_sorted: keeps_order && !has_sorted_input, ..program };
        let schema = columns.schema();

        let read = columns.view.outputs.iter().chain(&columns.view.conditions).flat_map(collect_columns);
        let returned: BTreeSet<_> = read.map(|column| column.index()).collect();
        let is_taken = |column| columns.taken.iter().any(|&(taken, _)| taken == column);
        let is_payload = |column| !columns.is_result(column) && (returned.contains(&column) || is_taken(column));
        let has_values = |column: usize| !schema.field(column).data_type().is_null();
        let payload = (0..schema.fields().len()).filter(|&column| is_payload(column) && has_values(column));

        let may_stay_on_host = |&column: &usize| match program.filters.is_empty() {
            _ if is_taken(column) => false,
            // Rows that do not move need not come down.
            true => !program.returns_sorted,
            // The survivors are usually few.
            false => columns.keys.iter().all(|key| key.column != column),
        };
        let request = TableRequest {
            input: input.schema(),
            added: columns.added(),
            payload: with_placeholders(&schema, is_payload),
            keys: columns.keys.clone(),
            must_stay_on_host: payload.clone().filter(|&column| columns.taken.contains(&(column, true))).collect(),
            may_stay_on_host: payload.filter(may_stay_on_host).collect(),
            filters_rows,
            only_reorders: false,
            limit: None,
        };
        WindowPlan {
            stock: StockNodes::from_top(&nodes[nodes.len() - 1], nodes.len()),
            request,
            returned: with_placeholders(&schema, |column| returned.contains(&column)),
            program,
            view: columns.view,
            fetch,
            mixes_partitions,
            keeps_order: keeps_order || has_sorted_input,
            has_sorted_input,
            in_parts,
        }
    }
}
