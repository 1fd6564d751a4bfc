//! Carries plans that hold a [`GpuSortExec`] through `datafusion-proto`.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::eligibility::reason_to_keep_sort;
use crate::exec::{GpuSortExec, Marker, StockSort};

const MARKER: &[u8] = b"GpuSortExec/1";

/// Encodes and decodes [`GpuSortExec`]. To use it beside other codecs, put it in a
/// `ComposedPhysicalExtensionCodec`.
///
/// The `gpu_sort.*` options are not part of the plan: the session that runs it supplies them.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GpuSortCodec;

impl GpuSortCodec {
    /// The codec has no settings.
    pub fn new() -> Self {
        Self
    }
}

impl PhysicalExtensionCodec for GpuSortCodec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _context: &TaskContext,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (buf, inputs) {
            (MARKER, [top]) => Ok(Arc::new(GpuSortExec::new(StockSort::recognize_again(top)?, reason_to_keep_sort))),
            _ => not_impl_err!("GpuSortCodec decodes only GpuSortExec"),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if !node.is::<Marker>() {
            return not_impl_err!("GpuSortCodec cannot encode {}", node.name());
        }
        buf.extend_from_slice(MARKER);
        Ok(())
    }
}
