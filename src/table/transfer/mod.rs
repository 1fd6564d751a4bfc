//! Drives uploads and downloads on several threads, so that the link and the host's memory stay busy.
//!
//! The drivers are futures that need no particular runtime: the caller says where blocking work runs.

mod download;
mod round_trip;
mod threads;
mod upload;

pub use self::download::{BatchMap, Download};
pub use self::round_trip::RoundTrip;
pub use self::threads::{Threads, in_parallel, max_threads};
pub use self::upload::{UPLOAD_BYTES, Upload};
