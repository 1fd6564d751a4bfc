//! DataFusion does not read a Parquet column whose least and greatest value are equal, but fills in that value.
//! Writers leave NaN out of those bounds, so a NaN among equal numbers comes back as the number.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ColumnStatistics, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

/// Has the plan's Parquet scans read such columns.
pub fn read_constant_floats(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let corrected = plan.transform_up(|node| {
        let scan = node.downcast_ref::<DataSourceExec>();
        let Some((scan, (config, _))) =
            scan.zip(scan.and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>))
        else {
            return Ok(Transformed::no(node));
        };
        let own_columns = config.file_schema().fields().len();
        let is_affected = |file: &PartitionedFile| {
            file.statistics.iter().flat_map(|it| it.column_statistics.iter().take(own_columns)).any(is_constant_float)
        };
        if !config.file_groups.iter().flat_map(|group| group.iter()).any(is_affected) {
            return Ok(Transformed::no(node));
        }

        let mut config = config.clone();
        for group in &mut config.file_groups {
            *group = group.iter().cloned().map(|file| with_inexact_floats(file, own_columns)).collect();
        }
        Ok(Transformed::yes(Arc::new(scan.clone().with_data_source(Arc::new(config))) as _))
    });
    corrected.data()
}

fn is_constant_float(column: &ColumnStatistics) -> bool {
    let is_float = column.min_value.get_value().is_some_and(|least| least.data_type().is_floating());
    is_float && column.min_value.is_exact() == Some(true) && column.min_value == column.max_value
}

fn with_inexact_floats(mut file: PartitionedFile, own_columns: usize) -> PartitionedFile {
    if let Some(statistics) = &mut file.statistics {
        let columns = Arc::make_mut(statistics).column_statistics.iter_mut().take(own_columns);
        columns
            .filter(|column| is_constant_float(column))
            .for_each(|it| it.max_value = it.max_value.clone().to_inexact());
    }
    file
}
