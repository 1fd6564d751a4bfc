//! The values by which Ballista's hash shuffle sends a parcel to its range.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::common::Result;
use datafusion::common::hash_utils::create_hashes;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;

/// For each range, the first number that the shuffle sends there.
pub fn tags(ranges: usize) -> Result<Vec<u64>> {
    let (mut tags, mut next) = (vec![None; ranges], 0);
    while tags.contains(&None) {
        let (tried, mut hashes) = (next..next + ranges as u64, vec![0; ranges]);
        let array: ArrayRef = Arc::new(UInt64Array::from_iter_values(tried.clone()));
        create_hashes([&array], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
        next = tried.end;
        for (tag, hash) in tried.zip(hashes) {
            tags[(hash % ranges as u64) as usize].get_or_insert(tag);
        }
    }
    Ok(tags.into_iter().flatten().collect())
}
