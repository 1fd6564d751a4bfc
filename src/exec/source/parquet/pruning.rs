//! Finds the row groups to read, by the steps of DataFusion's reader. Pages are not pruned, since the filter runs anyway.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileMetrics;
use datafusion::datasource::physical_plan::parquet::{
    BloomFilterStatistics, ParquetAccessPlan, ParquetRowSelection, RowGroupAccess, RowGroupAccessPlanFilter,
};
use datafusion::physical_optimizer::pruning::{FilePruner, PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::metrics::Count;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, parquet_column};

use super::scan::Scan;
use crate::exec::source::refusal::{Translated, refuse};
use crate::exec::source::view::Expr;

/// By the file's statistics, and its partition's values, which `predicate` has as literals.
pub fn is_pruned(scan: &Scan, listed: &PartitionedFile, predicate: &Expr) -> Translated<bool> {
    let pruner = FilePruner::try_new(Arc::clone(predicate), scan.config.file_schema(), listed, Count::new());
    Ok(pruner.map_or(Ok(false), |mut pruner| pruner.should_prune())?)
}

/// `predicate` is over the file's own schema.
pub async fn row_groups_to_read(
    scan: &Scan,
    listed: &PartitionedFile,
    reader: Box<dyn AsyncFileReader>,
    metadata: &ArrowReaderMetadata,
    predicate: Option<Expr>,
    metrics: &ParquetFileMetrics,
) -> Translated<Vec<usize>> {
    let groups = metadata.metadata().row_groups();
    let mut kept = RowGroupAccessPlanFilter::new(access_plan(listed, groups.len())?);
    if let Some(range) = &listed.range {
        kept.prune_by_range(groups, range);
    }

    let options = &scan.source.table_parquet_options().global;
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(metadata.schema()));
    let builder = builder.with_max_in_list_size(options.max_in_list_size);
    if let Some(predicate) = predicate.and_then(|predicate| builder.build(predicate)) {
        if options.pruning {
            kept.prune_by_statistics(metadata.schema(), metadata.parquet_schema(), groups, &predicate, metrics);
        }
        if options.bloom_filter_on_read && !kept.is_empty() {
            let filters = bloom_filters(reader, metadata, &predicate, kept.row_group_indexes().collect()).await;
            kept.prune_by_bloom_filters(&predicate, metrics, &filters);
        }
    }
    Ok(kept.row_group_indexes().collect())
}

/// What a user's own index has chosen, or else all row groups.
fn access_plan(listed: &PartitionedFile, groups: usize) -> Translated<ParquetAccessPlan> {
    let plan =
        listed.extensions.get::<ParquetAccessPlan>().cloned().unwrap_or_else(|| ParquetAccessPlan::new_all(groups));
    let picks_rows = plan.inner().iter().any(|access| matches!(access, RowGroupAccess::Selection(_)));
    if picks_rows || plan.len() != groups || listed.extensions.get::<ParquetRowSelection>().is_some() {
        return refuse("an access plan picks single rows");
    }
    Ok(plan)
}

/// By row group. One that cannot be read prunes nothing.
async fn bloom_filters(
    reader: Box<dyn AsyncFileReader>,
    metadata: &ArrowReaderMetadata,
    predicate: &PruningPredicate,
    groups: Vec<usize>,
) -> Vec<BloomFilterStatistics> {
    let mut filters = vec![BloomFilterStatistics::new(); metadata.metadata().num_row_groups()];
    let mut file = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata.clone());
    for name in predicate.literal_columns() {
        let Some((leaf, _)) = parquet_column(metadata.parquet_schema(), metadata.schema(), &name) else { continue };
        let column = metadata.parquet_schema().column(leaf);
        for &group in &groups {
            if let Ok(Some(filter)) = file.get_row_group_column_bloom_filter(group, leaf).await {
                filters[group].insert(&name, filter, column.physical_type(), column.type_length());
            }
        }
    }
    filters
}
