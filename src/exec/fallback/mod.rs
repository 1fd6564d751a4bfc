//! Hands an execution over to the stock nodes, with every row that it has not returned.

mod backlog;
mod hand_over;
mod replay;

pub use self::backlog::Backlog;
pub use self::hand_over::{Replanner, fall_back, fall_back_on, start_over_in_parts};
