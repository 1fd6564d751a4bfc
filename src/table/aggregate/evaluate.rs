//! Runs a program, pass by pass.

use std::sync::Arc;

use arrow::array::new_null_array;

use super::lists::with_lists;
use super::members::Members;
use super::program::{AggregateProgram, Call, Function, Pass};
use super::text;
use crate::algorithm::BitIndex;
use crate::device::Stream;
use crate::table::device_table::DeviceTable;
use crate::table::error::{TableResult, invalid};
use crate::table::order::{GroupedOrder, RowOrder};
use crate::table::take::Sources;

impl AggregateProgram {
    /// A row for each group, in the order of the group keys.
    pub fn run(&self, stream: &Stream, table: &Arc<DeviceTable>) -> TableResult<RowOrder> {
        let mut result = None;
        for Pass { order, calls } in &self.passes {
            let keys = [&self.groups[..], order].concat();
            let mut ordered = GroupedOrder::new(stream, RowOrder::new(stream, table, &keys, None, &[])?);
            let groups = ordered.boundaries(&self.groups, &[])?;
            // The result's strings and host columns point into the table.
            let mut so_far =
                result.unwrap_or_else(|| DeviceTable::without_columns(groups.set_bits, vec![Arc::clone(table) as _]));
            if so_far.rows != groups.set_bits {
                return Err(invalid("two orders have different groups"));
            }
            for call in calls {
                let needs_peers = call.is_distinct || matches!(call.function, Function::Mode(_));
                let peers = ordered.boundaries(&self.groups, if needs_peers { order } else { &[] })?;
                let members = Members { ordered: &ordered, groups: &groups, slots: ordered.valid_slots(call.counted)? };
                let members = if call.is_distinct { members.distinct(&peers)? } else { members };
                so_far = evaluate(call, &members, &peers, so_far)?;
                // That frees the function's scratch memory, and notices a cancellation.
                stream.synchronize()?;
            }
            result = Some(so_far);
        }
        RowOrder::unsorted(stream, &Arc::new(result.ok_or_else(|| invalid("a program needs a pass"))?))
    }
}

/// `target` with the call's column.
fn evaluate(call: &Call, members: &Members, peers: &BitIndex, target: DeviceTable) -> TableResult<DeviceTable> {
    let Call { result, ref result_type, .. } = *call;
    let take = |rows: Sources, value| {
        rows.take(members.ordered.stream, value, new_null_array(result_type, 1), &target, result)
    };
    let column = match call.function {
        Function::Nth(value, n) => return take(members.nth(n)?, value),
        Function::DiscretePercentile(value, fraction) => return take(members.discrete_percentile(fraction)?, value),
        Function::Mode(value) => return take(members.mode(peers)?, value),
        Function::List(value) => return with_lists(members, value, result_type, target, result),
        Function::Text(value, ref separator) => {
            let (texts, heap) = text::join(members, value, separator, result_type)?;
            return Ok(target.with_flat_column(result, texts).holding(Arc::new(heap)));
        }
        Function::Count(_) => members.count(),
        Function::Sum(value) => members.totals().sum(value, result_type, false),
        Function::Average(value) => members.totals().sum(value, result_type, true),
        Function::Variance { value, is_sample, takes_root } => {
            members.totals().variance_in_groups(value, is_sample, takes_root)
        }
        Function::Quantile(value, quantile) => members.quantile(value, quantile),
    };
    Ok(target.with_flat_column(result, column?))
}
