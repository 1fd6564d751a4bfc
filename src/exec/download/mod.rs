//! The consumer that brings a result down from the device, as record batches.

mod chunks;
mod output;

pub use self::chunks::Chunks;
pub use self::output::{Output, Step};
