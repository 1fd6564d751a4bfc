//! Tells a result that differs only through the order of tied rows from a wrong one.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect_partitioned};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::GpuSortExec;

/// Whether each of a query's sorts, on one and the same input, agrees with the stock sort in its
/// sequence of keys and, unless a limit chose among ties, in its rows.
pub async fn differs_only_in_ties(session: &SessionContext, sorts: &[Arc<dyn ExecutionPlan>]) -> bool {
    let sorts: Vec<_> = sorts.iter().filter(|node| node.is::<GpuSortExec>()).collect();
    for sort in &sorts {
        if !agrees_with_stock(session, sort).await.inspect_err(|error| println!("{error}")).unwrap_or(false) {
            return false;
        }
    }
    !sorts.is_empty()
}

async fn agrees_with_stock(session: &SessionContext, sort: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let input = reset_plan_states(Arc::clone(sort.children()[0]))?;
    let batches = collect_partitioned(Arc::clone(&input), session.task_ctx()).await?;
    let fixed = replace_children_if_necessary(
        Arc::clone(sort),
        vec![MemorySourceConfig::try_new_exec(&batches, input.schema(), None)?],
    )?;

    let mut results = Vec::new();
    for min_rows in [0, usize::MAX] {
        let config = session.copied_config().set_usize("gpu_sort.min_rows", min_rows);
        let context = Arc::new(TaskContext::from(session).with_session_config(config));
        let partitions = collect_partitioned(reset_plan_states(Arc::clone(&fixed))?, context).await?;
        let digests =
            partitions.iter().map(|batches| digest(batches, fixed.output_ordering(), fixed.fetch().is_none()));
        results.push(digests.collect::<Result<Vec<_>>>()?);
    }
    Ok(results[0] == results[1])
}

/// The keys in the order in which they came, and then, if wanted, the whole rows in order of their text.
fn digest(batches: &[RecordBatch], keys: Option<&LexOrdering>, with_rows: bool) -> Result<Vec<Vec<String>>> {
    let (mut key_texts, mut row_texts) = (Vec::new(), Vec::new());
    for batch in batches {
        let keys = keys.into_iter().flatten().map(|key| Ok(key.evaluate_to_sort_column(batch)?.values));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            for (columns, texts) in [(&keys[..], &mut key_texts), (batch.columns(), &mut row_texts)] {
                texts.push(
                    columns.iter().map(|column| array_value_to_string(column, row)).collect::<Result<Vec<_>, _>>()?,
                );
            }
        }
    }
    row_texts.sort();
    key_texts.extend(row_texts.into_iter().filter(|_| with_rows));
    Ok(key_texts)
}
