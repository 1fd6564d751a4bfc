//! Carries plans that hold our nodes through `datafusion-proto`.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::eligibility::reason_to_keep_sort;
use super::rule::plan_in_parts;
use crate::corrections::filtered_by_name;
use crate::exec::{
    CorrectedWindowExec, GpuParquetSinkExec, GpuSortExec, GpuWindowExec, Marker, StockSort, restore_modifiers,
};

/// A node is encoded as its name, this, and its payload.
const VERSION: &str = "/2";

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
        if let (Some(payload), [window]) = (payload_of(CorrectedWindowExec::CODEC_NAME), inputs) {
            return Ok(CorrectedWindowExec::around(restore_modifiers(window, payload)?));
        }
        match (payload_of("GpuSortExec"), payload_of("GpuWindowExec"), inputs) {
            (Some(note), _, [top]) => {
                let note = (!note.is_empty()).then(|| String::from_utf8_lossy(note).into_owned());
                Ok(Arc::new(GpuSortExec::new(StockSort::recognize_again(top)?, reason_to_keep_sort, note)))
            }
            (_, Some(payload), [top]) => Ok(Arc::new(GpuWindowExec::decode(payload, top, plan_in_parts)?)),
            (.., [sink]) if payload_of("GpuParquetSinkExec").is_some() => {
                Ok(Arc::new(GpuParquetSinkExec::new(Arc::clone(sink), None)?))
            }
            _ => not_impl_err!("GpuSortCodec decodes only the nodes of datafusion-gpu-sort"),
        }
    }

    fn try_decode_udaf(&self, name: &str, _buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        filtered_by_name(name).ok_or_else(|| not_impl_datafusion_err!("GpuSortCodec has no aggregate {name}"))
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
