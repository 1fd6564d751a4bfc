//! Carries plans that hold our nodes through `datafusion-proto`.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::eligibility::reason_to_keep_sort;
use super::rule::plan_in_parts;
use crate::exec::{GpuParquetSinkExec, GpuSortExec, GpuWindowExec, Marker, StockSort};

/// A node is encoded as its name, this, and its payload.
const VERSION: &str = "/1";

/// Encodes and decodes [`GpuSortExec`], [`GpuWindowExec`] and [`GpuParquetSinkExec`]. To use it beside other codecs, put it in a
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
        let payload_of = |name: &str| buf.strip_prefix(name.as_bytes())?.strip_prefix(VERSION.as_bytes());
        match (payload_of("GpuSortExec"), payload_of("GpuWindowExec"), inputs) {
            (Some(note), _, [top]) => {
                let note = (!note.is_empty()).then(|| String::from_utf8_lossy(note).into_owned());
                Ok(Arc::new(GpuSortExec::new(StockSort::recognize_again(top)?, reason_to_keep_sort, note)))
            }
            (_, Some(payload), [top]) => Ok(Arc::new(GpuWindowExec::decode(payload, top, plan_in_parts)?)),
            (.., [sink]) if payload_of("GpuParquetSinkExec").is_some() => {
                Ok(Arc::new(GpuParquetSinkExec::new(Arc::clone(sink))?))
            }
            _ => not_impl_err!("GpuSortCodec decodes only the nodes of datafusion-gpu-sort"),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(marker) = node.downcast_ref::<Marker>() else {
            return not_impl_err!("GpuSortCodec cannot encode {}", node.name());
        };
        buf.extend([marker.name().as_bytes(), VERSION.as_bytes(), &marker.payload].concat());
        Ok(())
    }
}
