//! From Arrow batches of any type to flat columns on the device.

mod assemble;
mod dictionary;
mod lowering;
mod numbers;
mod pages;
mod piece;
mod size;
mod table;
mod views;

pub use dictionary::DictionaryValues;
pub use lowering::{Key, Shape, holds, is_sortable};
pub use size::Load;
pub use table::{DeviceTable, Position, Table};
