//! Finds the order of a table's rows.
//!
//! The keys are read as one long bit string a row, most significant key first. Each round sorts the
//! rows that still tie by the next word of it, so keys that are not needed are never even read.
//!
//! | Key | Its bits |
//! |---|---|
//! | Of a fixed width, or a string of up to 12 bytes | A null bit if need be, and the distance from the first value in order. A kernel measures the range first, so only the bits in which rows differ are sorted. A wide decimal drops the limbs that only repeat its sign. |
//! | A longer string | A round skips the prefix that all rows of a run share, and sorts by the next bytes. So it splits a run or finishes it, and the time follows the bytes that tell rows apart. Short runs go without that search while each round settles an eighth of the rows. |
//! | A dictionary | The rank of its value. The values are sorted once, as a table of their own. |
//!
//! A word holds 4 to 7 arbitrary bytes. If no string has over 256, it holds their ranks in the column's [`alphabet`]
//! as digits: 10 to 12 bytes of usual text, or 15 of a UUID.
//!
//! The first round is left out if one look shows that a large input's words are in order. Later rounds sort short runs on chip.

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
