//! Decides which stock nodes are replaced. It runs nothing.

#[cfg(feature = "proto")]
mod codec;
mod eligibility;
mod restore;
mod rule;
mod session;

#[cfg(feature = "proto")]
pub use self::codec::GpuSortCodec;
pub use self::rule::GpuSortRule;
#[cfg(feature = "ballista")]
pub use self::rule::{Reach, replace_sorts};
pub use self::session::{GpuSortSessionExt, warm_up};
