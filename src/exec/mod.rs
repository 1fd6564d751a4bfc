//! Runs the plan nodes. Three kinds of part meet at small traits, under one [`driver`]:
//!
//! | Part | Job | Folders |
//! |---|---|---|
//! | A source | Puts an operator's input on the device | [`source`] |
//! | An operator | Turns a table into a table with an order | [`sort`], [`window`], [`aggregate`] |
//! | A consumer | Takes that result | [`download`], [`parquet`], or the next operator's source |
//!
//! The other folders serve all of them.

mod aggregate;
mod cost;
mod download;
mod driver;
mod execution;
mod memory;
mod parquet;
mod publish;
mod runtime;
mod sort;
mod source;
mod stock;
mod stock_sink;
mod window;

pub use self::aggregate::{AggregatePlan, GpuAggregateExec, KeptAggregateExec, too_few_rows};
pub use self::cost::{CostModel, CpuReason, Workload, busy_threads};
pub use self::execution::ExecError;
#[cfg(feature = "ballista")]
pub use self::parquet::Rows;
pub use self::parquet::{Format, GpuParquetSinkExec, can_name_folders, is_encrypted};
pub use self::publish::JobId;
#[cfg(feature = "ballista")]
pub use self::publish::{StagedFiles, Staging, Target};
#[cfg(feature = "ballista")]
pub use self::runtime::{batches_of, copy_of, row_count};
pub use self::sort::{GpuSortExec, SortWorkload, StockSort};
pub use self::source::{
    CorrectedScanExec, Expr, GpuTable, Refusal, ResidentColumn, Snapshot, SnapshotSource, TableRequest, Translated,
    View, is_exchange, is_from_operator, is_resident, is_tiny, read_partitions, refuse, with_gpu_schema,
};
#[cfg(feature = "proto")]
pub use self::stock::Marker;
pub use self::stock::StockNodes;
pub use self::stock_sink::{StagedArrowFormat, StagedSinkExec};
pub use self::window::{CorrectedWindowExec, GpuWindowExec, WindowPlan, uncorrected, window_functions};
