//! From Arrow batches of any type to flat columns on the device.

mod assemble;
mod builder;
mod dictionary;
mod numbers;
mod pages;
mod piece;
mod placement;
mod views;

pub use self::builder::{Position, TableBuilder};
