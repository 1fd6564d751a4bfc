//! Carries plans that hold our nodes through `datafusion-proto`.

mod modifiers;
mod nodes;

pub use self::nodes::GpuSortCodec;
