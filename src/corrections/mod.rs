//! Where DataFusion's windows, aggregates and scans are wrong, so that the CPU gives the answer that the device gives.
//!
//! | File | The fault | Corrected in |
//! |---|---|---|
//! | [`signed_zeros`] | `-0.0` and `0.0` are not peers. | The logical plan |
//! | [`filters`] | A physical window hides its `FILTER`, and loses it when it is sent. | The logical plan |
//! | `carried` | A plan that is sent loses `IGNORE NULLS`, and which functions are reversed. | The logical plan of a cluster |
//! | [`huge_offsets`] | A frame's offset overflows, or is taken for `UNBOUNDED`. | Both plans |
//! | [`window_limits`] | A `LIMIT` cuts off rows that a window still needs. | The optimizer |
//! | [`lead`] | `lead` with `IGNORE NULLS` misses rows past a gap. | The function |
//! | [`encoded_nulls`] | `IGNORE NULLS` misses the nulls among a dictionary's values. | The argument |
//! | [`integer_sums`] | Sums wrap round. | The accumulator |
//! | [`float_sums`], [`moments`] | A value that has left the frame spoils later results. | The accumulator |
//! | [`quantile_frames`] | A running median is quadratic, and a quantile is wrong as it is in a group. | The accumulator |
//! | [`range_frames`] | A `RANGE` bound is wrong near the ends of its type, and in the calendar. | The frame |
//! | [`aggregates`], [`scans`] | Those folders list them. | |
//!
//! `tests/integration/windows/corrections.rs`, `aggregates/corrections.rs` and `scans/corrections.rs` show that stock still has each fault.
//! Delete a correction when its test fails.

mod aggregates;
mod calendar;
#[cfg(feature = "ballista")]
mod carried;
mod encoded_nulls;
mod filters;
mod float_sums;
mod frame_aggregate;
mod huge_offsets;
mod integer_sums;
mod lead;
mod logical;
mod modifiers;
mod moments;
mod physical;
mod quantile_frames;
mod range_frames;
mod range_functions;
mod range_offsets;
mod scans;
mod signed_zeros;
mod window_aggregate;
mod window_limits;

pub use self::aggregates::{
    CountWraps, FlattenNestedOrders, SortConflictingOrders, correct_functions, order_key, quantile_of, rebuilt,
    stock_function, with_checks,
};
#[cfg(feature = "proto")]
pub use self::aggregates::{GroupAggregate, State};
#[cfg(feature = "ballista")]
pub use self::carried::{CarryModifiers, carried_by_name};
pub use self::filters::MoveFiltersToArguments;
pub use self::huge_offsets::WidenRangeKeys;
pub use self::modifiers::{BuiltIn, as_aggregate, has_filter};
#[cfg(feature = "proto")]
pub use self::physical::with_window_functions;
pub use self::physical::{correct_window, window_functions};
pub use self::range_offsets::{KeyOffset, RangeBound, ticks_of};
pub use self::scans::{
    BOUNDS_HIDE_NO_NAN, DecodedOnDevice, DistrustFloatBounds, correct_readers, distrust_float_bounds, is_float,
    may_be_encrypted, needs_corrected_readers, with_corrected_readers, without_bounds,
};
pub use self::signed_zeros::{MergeSignedZeros, before_merging_zeros, merging_zeros};
#[cfg(any(feature = "proto", feature = "ballista"))]
pub use self::window_aggregate::aggregate_by_name;
pub use self::window_limits::SafeWindowLimits;
