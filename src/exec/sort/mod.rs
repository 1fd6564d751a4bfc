//! `GpuSortExec`. [`driver`] says how its parts work together.

mod cost;
mod cutoff;
mod driver;
mod external;
mod in_core;
mod keys;
mod limit;
mod node;
mod on_device;
mod plan;
mod projection;
mod selection;
mod stock;
#[cfg(all(test, feature = "emulator"))]
mod tests;

pub use self::cost::SortWorkload;
pub use self::node::GpuSortExec;
pub use self::on_device::{DeviceRows, Sorted, SortedOnDevice};
pub use self::stock::StockSort;
