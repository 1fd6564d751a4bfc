//! The values by which Ballista's hash shuffle sends a row to its range.
//!
//! All tasks must cut at the same keys. They might not, if a lost executor makes the samples be taken again, since their input may
//! then come in another order. So each routing partition also sends a *witness* to every range: a copy of one row, whose tag says
//! which splitters it used, and which attempt it is.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::common::Result;
use datafusion::common::hash_utils::create_hashes;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;

pub const TAG_COLUMN: &str = "__range_tag";

/// From the lowest bit up, a tag has a number that steers it, a witness's two fields, and the bit that says that it is one.
const STEERING_BITS: u32 = 23;
const FIELD_BITS: u32 = 20;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;
const IS_WITNESS: u64 = 1 << 63;

/// So many are sure to be found among the steering numbers.
pub const MAX_RANGES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Witness {
    pub splitters: u64,
    pub attempt: u64,
}

impl Witness {
    pub fn of(tag: u64) -> Option<Self> {
        let field = |index: u32| tag >> (STEERING_BITS + index * FIELD_BITS) & FIELD_MASK;
        (tag >= IS_WITNESS).then(|| Self { splitters: field(0), attempt: field(1) })
    }

    /// By range.
    pub fn tags(self, ranges: usize) -> Result<Vec<u64>> {
        steer(
            IS_WITNESS | ((self.attempt & FIELD_MASK) << FIELD_BITS | self.splitters & FIELD_MASK) << STEERING_BITS,
            ranges,
        )
    }
}

/// By range.
pub fn row_tags(ranges: usize) -> Result<Vec<u64>> {
    steer(0, ranges)
}

/// For each range, the first number from `first` on that the shuffle sends there.
fn steer(first: u64, ranges: usize) -> Result<Vec<u64>> {
    let (mut tags, mut next) = (vec![None; ranges], first);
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
