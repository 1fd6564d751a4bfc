//! Queries on a device whose every driver call a test controls.

mod allocations;
mod faults;
mod restart;
