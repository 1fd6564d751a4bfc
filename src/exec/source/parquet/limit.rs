//! Foresees whether a limit would let DataFusion's reader skip most row groups, as it does in files that are in order.

use std::cmp::Ordering;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::file::OpenFile;
use super::survey::RowGroup;

/// For the first `limit` rows by `column`. It only guides a choice, so inexact statistics do no harm.
pub fn skips_most_rows(groups: &[RowGroup], column: usize, is_descending: bool, limit: usize) -> bool {
    let order = |a: &ScalarValue, b: &ScalarValue| {
        let ascending = a.partial_cmp(b).unwrap_or(Ordering::Equal);
        if is_descending { ascending.reverse() } else { ascending }
    };
    let ends = |group: &RowGroup| {
        let [least, greatest] = bounds(group, column)?;
        Some(if is_descending { (greatest, least, group.rows) } else { (least, greatest, group.rows) })
    };
    let mut groups_by_last: Vec<_> = groups.iter().filter_map(ends).collect();
    groups_by_last.sort_by(|(_, a, _), (_, b, _)| order(a, b));

    let mut rows = 0;
    let Some((_, cutoff, _)) = groups_by_last.iter().find(|(.., more)| {
        rows += more;
        rows >= limit
    }) else {
        return false;
    };
    let skipped = groups_by_last.iter().filter(|(first, ..)| order(first, cutoff).is_gt());
    2 * skipped.map(|(.., rows)| rows).sum::<usize>() > groups.iter().map(|group| group.rows).sum()
}

/// Of the table's type, so that those of all files compare.
fn bounds(group: &RowGroup, column: usize) -> Option<[ScalarValue; 2]> {
    let OpenFile { scan, metadata, columns, .. } = group.file.as_ref();
    let bounds = match columns[&column].constant() {
        Some(value) => [value.clone(), value.clone()],
        None => {
            let leaf = metadata.parquet_schema().column(columns[&column].leaf?);
            let converter =
                StatisticsConverter::try_new(leaf.name(), metadata.schema(), metadata.parquet_schema()).ok()?;
            let only = [metadata.metadata().row_group(group.index)];
            let value = |array: ArrayRef| {
                ScalarValue::try_from_array(&array, 0)?.cast_to(scan.schema().field(column).data_type())
            };
            [value(converter.row_group_mins(only).ok()?).ok()?, value(converter.row_group_maxes(only).ok()?).ok()?]
        }
    };
    Some(bounds).filter(|bounds| !bounds.iter().any(ScalarValue::is_null))
}
