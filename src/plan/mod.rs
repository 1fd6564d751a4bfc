//! What DataFusion sees: the rule, the plan node and the options, and the tasks that run a sort.

#[cfg(feature = "proto")]
mod codec;
mod cost;
mod cutoff;
mod exec;
mod external;
mod in_core;
mod input;
mod kept;
mod keys;
mod memory;
mod memory_table;
mod metrics;
mod options;
mod output;
mod replay;
mod rule;
mod run;
mod stock;
#[cfg(all(test, feature = "emulator"))]
mod tests;
mod upload;
mod workers;

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

#[cfg(feature = "proto")]
pub use self::codec::GpuSortCodec;
pub(crate) use self::cost::{CostModel, Verdict};
pub use self::exec::GpuSortExec;
pub use self::options::GpuSortOptions;
pub use self::rule::GpuSortRule;
#[cfg(feature = "ballista")]
pub(crate) use self::rule::{Merges, replace_sorts};
use self::workers::Stop;
use crate::device::{DeviceChoice, Gpu};

type Batches = BoxStream<'static, Result<RecordBatch>>;
/// The output of an in-core sort, as it comes down.
type Chunks = BoxStream<'static, Result<Vec<RecordBatch>, Stop>>;

fn batches_of(batches: Vec<RecordBatch>) -> Batches {
    stream::iter(batches).map(Ok).boxed()
}

/// Switches the GPU sort on for a session.
pub trait GpuSortSessionExt: sealed::Sealed {
    /// Registers [`GpuSortRule`], and [`GpuSortOptions`] unless the configuration has them already.
    ///
    /// Call it after `with_config`, which replaces the whole configuration. It does not touch the
    /// GPU: the first sort that is worth it does, or [`warm_up`].
    #[must_use]
    fn with_gpu_sort(self) -> Self;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::execution::SessionStateBuilder {}
}

impl GpuSortSessionExt for SessionStateBuilder {
    fn with_gpu_sort(mut self) -> Self {
        GpuSortOptions::register(self.config().get_or_insert_default().options_mut());
        let inherited = self.physical_optimizers().iter().flat_map(|optimizer| optimizer.rules.clone()).collect();
        let added = self.physical_optimizer_rules().clone().unwrap_or_default();
        if [inherited, added].concat().iter().any(|rule| (rule.as_ref() as &dyn Any).is::<GpuSortRule>()) {
            return self;
        }
        self.with_physical_optimizer_rule(Arc::new(GpuSortRule::new()))
    }
}

/// Opens the device now, so that no query pays for it, and medium sorts use it from the first on.
///
/// It blocks for some tenths of a second the first time, and returns at once after that.
///
/// # Errors
/// Says why there is no usable GPU. Queries still run, on the CPU.
pub fn warm_up(device: DeviceChoice) -> Result<()> {
    Gpu::open(device).map(drop).map_err(|error| DataFusionError::Execution(error.to_string()))
}
