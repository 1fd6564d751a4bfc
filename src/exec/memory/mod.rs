//! What an operator charges to DataFusion's memory pool.

mod account;
mod buffers;
mod yielding;

pub use self::account::{Charge, CloseOnDrop, MemoryAccount};
pub use self::buffers::{BufferCharges, BufferRegistry};
pub use self::yielding::YieldingAccounts;
