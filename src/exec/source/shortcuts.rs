//! The list of the sources that are tried before batches from the host.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::host::is_tiny;
use super::interface::Shortcut;
use super::parquet::ParquetInput;
use super::resident::ResidentInput;
use super::upstream::Upstream;
use crate::device::fleet;
use crate::exec::execution::Execution;

/// The shortcut for these `partitions` of `input`, if there is one.
///
/// An operator that `streams` returns rows before its input has ended, so it should not wait for whole files.
pub fn find_shortcut(
    execution: &Execution,
    input: &Arc<dyn ExecutionPlan>,
    partitions: &Range<usize>,
    streams: bool,
) -> Result<Option<Box<dyn Shortcut>>> {
    if is_tiny(input, &execution.options) || matches!(fleet::opened(execution.options.device), Some(Err(_))) {
        return Ok(None);
    }
    if let Some(resident) = ResidentInput::of(input, partitions) {
        return Ok(Some(Box::new(resident)));
    }
    if let Some(files) = ParquetInput::of(execution, input, partitions).filter(|_| !streams) {
        return Ok(Some(Box::new(files)));
    }
    Ok(Upstream::start(input, partitions, &execution.context)?.map(|upstream| Box::new(upstream) as _))
}
