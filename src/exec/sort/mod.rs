//! `GpuSortExec`. [`operator`] sorts an input that fits the device, and [`external`] one that does not.

mod cost;
mod external;
mod node;
mod operator;
mod projection;
mod stock;
#[cfg(all(test, feature = "emulator"))]
mod tests;

pub use self::cost::SortWorkload;
pub use self::node::GpuSortExec;
pub use self::stock::StockSort;
