//! Input that is cheaper to read a second time than to keep.
//!
//! Rows that are kept need fresh memory, whose first touch is slow. Rows that are let go leave theirs to the next.
//!
//! It is local Parquet under only filters and projections, whose row count says that it fits the device. That takes a pool
//! without a limit, and no `LIMIT` on the operator.

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::exec::source::corrected_scan::CorrectedScanExec;

/// The most rows that `plan` yields. `None` unless it only filters and projects local Parquet files of a known size.
pub fn rows_of_local_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    let computes = plan.is::<FilterExec>() || plan.is::<ProjectionExec>();
    if computes || plan.is::<RepartitionExec>() || plan.is::<CorrectedScanExec>() {
        return rows_of_local_scan(plan.children().pop()?);
    }
    let scan: &FileScanConfig = plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
    let is_local =
        scan.object_store_url == ObjectStoreUrl::local_filesystem() && scan.file_source().is::<ParquetSource>();
    is_local.then(|| scan.statistics().num_rows.get_value().copied())?
}
