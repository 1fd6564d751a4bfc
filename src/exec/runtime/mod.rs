//! Small helpers for DataFusion's runtime: streams of batches, tasks, and their contexts.

mod batches;
mod context;
mod tasks;

pub use self::batches::{Batches, batches_of, first_rows, holding, row_count};
pub use self::context::copy_of;
pub use self::tasks::{blocking, joined};
