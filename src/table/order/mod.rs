//! Finds the order of a table's rows.
//!
//! The keys are read as one long bit string a row, most significant key first. Each round sorts the
//! rows that still tie by the next word of it, so keys that are not needed are never even read.

mod alphabet;
mod boundaries;
mod fixed;
mod grouped;
mod rounds;
mod row_order;
mod steps;
mod strings;

pub use self::grouped::{GroupedOrder, ValidSlots};
pub use self::rounds::{look_up, rank_rows, rank_values};
pub use self::row_order::RowOrder;
