//! What an operator charges to DataFusion's memory pool, and the files that it spills to when the pool is full.

mod account;
mod buffers;
mod spill;
mod yielding;

pub use self::account::{Charge, CloseOnDrop, MemoryAccount};
pub use self::buffers::{BufferCharges, BufferRegistry};
pub use self::spill::{DiskRun, DiskWriter};
pub use self::yielding::YieldingAccounts;
