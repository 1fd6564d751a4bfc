//! Runs an operator that works in parts.

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::fallback::fall_back;
use super::operator::Parts;
use crate::exec::download::Output;
use crate::exec::execution::GpuExecution;
use crate::exec::runtime::{Batches, batches_of};
use crate::exec::source::HostInput;

pub struct RunInParts {
    pub parts: Box<dyn Parts>,
    pub gpu: GpuExecution,
    pub input: HostInput,
    pub output: Output,
}

impl RunInParts {
    /// The operator's batches for as long as it succeeds, and then those of the stock nodes.
    pub fn into_batches(self) -> Batches {
        let step = async |run: Option<Self>| match run {
            Some(run) => run.step().await,
            None => Ok(None),
        };
        stream::try_unfold(Some(self), step).try_flatten().boxed()
    }

    async fn step(mut self) -> Result<Option<(Batches, Option<Self>)>> {
        match self.parts.next(&self.gpu, &mut self.input).await {
            Ok(None) => Ok(None),
            Ok(Some(batches)) => Ok(Some((self.output.finish(batches_of(batches)), Some(self)))),
            Err(cause) => {
                let Self { parts, gpu, input, .. } = self;
                let remainder = parts.give_up(&gpu, cause)?;
                let rest = fall_back(&gpu, gpu.partition..gpu.partition + 1, remainder, input)?;
                Ok(Some((stream::iter(rest).flatten().boxed(), None)))
            }
        }
    }
}
