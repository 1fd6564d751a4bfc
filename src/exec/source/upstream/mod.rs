//! Another of our operators as a source, so that rows stay on the device between the two.
//!
//! 1. The consumer asks the node below its projections and filters whether it is a [`producer`].
//! 2. That node runs up to its download, and waits with its input.
//! 3. The consumer composes its table from the [`rows`]. The producer has placed its columns without regard to the consumer:
//!    after a selective filter, uploading the survivors' other columns costs far less than uploading all rows would have.
//! 4. The consumer's first row frees the input of both. If it gives up before that, it reads the result as batches.

mod input;
mod producer;
mod rows;

pub use self::input::{Upstream, is_from_operator};
pub use self::producer::{Inquiry, Produced, Producer, Product};
pub use self::rows::{DeviceRows, OrderedColumns};
