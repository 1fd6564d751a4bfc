//! Plans that hold a [`GpuSortExec`] through `datafusion-proto`.
//!
//! The node travels as a marker above the stock nodes that it stands for. DataFusion encodes those
//! itself, so keys keep their ties to subqueries and dynamic filters, which a codec cannot see.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::GpuSortExec;
use super::stock::StockSort;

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
            (MARKER, [top]) => Ok(Arc::new(GpuSortExec::new(StockSort::recognize_again(top)?))),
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

/// What is encoded in place of a [`GpuSortExec`]. Its child is the top of the stock nodes.
#[derive(Debug)]
pub(super) struct Marker(pub Arc<dyn ExecutionPlan>);

impl DisplayAs for Marker {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Marker {
    fn name(&self) -> &str {
        "GpuSortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("this node exists only to be encoded")
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
