//! The ways in which an operator's input gets onto the device. Each is a [`Source`].
//!
//! | Source | Its input is | What goes up |
//! |---|---|---|
//! | [`HostInput`] | Any plan | Every column that the operator needs |
//! | [`resident`] | A [`GpuTable`] | A column on its first use |
//! | [`Upstream`] | Another of our operators | Only the columns which that one has left on the host |
//! | [`parquet`](self::parquet) | A scan of Parquet files | The files' own pages |
//!
//! The last three are [`Shortcut`]s. They see through projections and filters by a [`View`], and [`compose`] a table.

mod compose;
mod corrected_scan;
mod host;
mod interface;
mod parquet;
mod refusal;
mod request;
mod resident;
mod shortcuts;
mod snapshot;
mod upstream;
mod view;

pub use self::corrected_scan::CorrectedScanExec;
pub use self::host::{Backlog, ChargedRows, Group, HostInput, is_tiny};
pub use self::interface::{Shortcut, Source};
pub use self::refusal::{Refusal, Translated, refuse};
pub use self::request::{Limit, TableRequest};
pub use self::resident::{GpuTable, ResidentColumn, is_resident, with_gpu_schema};
pub use self::shortcuts::find_shortcut;
pub use self::snapshot::{Snapshot, SnapshotSource, read_partitions};
pub use self::upstream::{
    DeviceRows, Inquiry, OrderedColumns, Produced, Producer, Product, Upstream, is_from_operator,
};
pub use self::view::{Expr, View, is_exchange};
