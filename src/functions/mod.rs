//! The aggregates that users expect beside `median`, and DataFusion lacks. These are their CPU paths.

mod collected;
mod ordered_set;

pub use self::collected::{Collected, Finish, first_argument, is_descending};
pub use self::ordered_set::{OrderedSet, fraction_in, register_functions};
