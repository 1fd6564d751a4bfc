//! Which sorts are left to DataFusion, and why.

use datafusion::common::Result;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlanProperties;

use crate::device::fleet;
use crate::exec::{StockSort, View};
use crate::options::GpuSortOptions;
use crate::table::is_sortable;

/// `None` if the GPU can run the sort.
pub fn reason_to_keep_sort(stock: &StockSort, options: &GpuSortOptions) -> Result<Option<String>> {
    let input = stock.input();
    if input.boundedness().is_unbounded() {
        return Ok(Some("its input is unbounded".into()));
    }
    for key in stock.keys() {
        let data_type = key.expr.data_type(&input.schema())?;
        if !is_sortable(&data_type) {
            return Ok(Some(format!("the device cannot order keys of type {data_type}")));
        }
    }
    let known = input.equivalence_properties();
    let (ordered_keys, is_ordered) = match known.oeq_class().is_empty() && known.constants().is_empty() {
        true => (Vec::new(), false),
        false => known.extract_common_sort_prefix(stock.sort.expr().clone())?,
    };
    let is_forced = options.is_forced();
    let may_be_resident = || View::of(input).is_some() && !matches!(fleet::opened(options.device), Some(Err(_)));
    let reason = match stock.fetch {
        _ if is_ordered => "its input is already in order",
        // Rows that survive a limit have their keys computed again.
        Some(_) if stock.keys().iter().any(|key| is_volatile(&key.expr)) => "it has a limit and a volatile key",
        Some(_) if stock.suits_top_k() && !is_forced && !may_be_resident() => StockSort::TOP_K_IS_FASTER,
        Some(_) if !ordered_keys.is_empty() && !is_forced => {
            "TopK stops early, as its input is in order of the first key"
        }
        _ => return Ok(None),
    };
    Ok(Some(reason.into()))
}
