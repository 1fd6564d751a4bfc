//! DataFusion's own nodes, which ours keep in order to have their properties and to fall back on them.

mod delegation;
#[cfg(feature = "proto")]
mod marker;
mod nodes;
mod replay;

pub(super) use self::delegation::plans_as_stock;
#[cfg(feature = "proto")]
pub use self::marker::Marker;
pub use self::nodes::StockNodes;
pub use self::replay::ReplayExec;
