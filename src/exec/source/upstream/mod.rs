//! Another of our operators as a source, so that rows stay on the device between the two.

mod input;
mod producer;
mod rows;

pub use self::input::{Upstream, is_from_operator};
pub use self::producer::{Inquiry, Produced, Producer, Product};
pub use self::rows::{DeviceRows, OrderedColumns};
