//! The tests that go through DataFusion. They are one binary, because each links all of it.
//!
//! They run on the emulator, or on the device that `GPU_SORT_TEST_DEVICE` names.

mod aggregates;
mod as_of;
mod awkward;
mod caps;
mod cases;
mod chains;
#[cfg(feature = "ballista")]
mod cluster;
mod compute;
mod definitions;
mod drivers;
mod fallback;
mod generate;
mod harness;
mod host_columns;
mod layers;
mod limits;
mod memory;
mod mirrors;
mod options;
mod parquet;
mod plans;
mod property;
#[cfg(feature = "proto")]
mod proto;
mod pruning;
mod random_table;
mod reference;
mod reoptimizing;
mod resident;
mod scans;
#[cfg(feature = "cli")]
mod shell;
mod sizes;
mod windows;
