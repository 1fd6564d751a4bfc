//! What each of our nodes needs besides its stock nodes, which travel as its child.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, internal_err, not_impl_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use prost::Message;

use super::modifiers::{SentModifiers, modifiers_of, restore_modifiers};
use crate::corrections::{GroupAggregate, State, aggregate_by_name, order_key};
use crate::exec::{
    CorrectedScanExec, CorrectedWindowExec, GpuAggregateExec, GpuParquetSinkExec, GpuSortExec, GpuWindowExec, Marker,
    StagedSinkExec, StockNodes, StockSort,
};
use crate::options::GpuSortOptions;
use crate::planner::translate::{Chain, Stages};
use crate::planner::{aggregates, windows};

/// A node is encoded as this, and then a [`SentNode`].
const MAGIC: &[u8] = b"datafusion-gpu-sort/3";

/// Goes with the name of one of DataFusion's aggregates that has corrected accumulators.
const CORRECTED: &[u8] = b"datafusion-gpu-sort/corrected";
/// The same for one that has a wider state.
const COUNTS_WRAPS: &[u8] = b"datafusion-gpu-sort/counts-wraps";

#[derive(Clone, PartialEq, Message)]
struct SentNode {
    #[prost(enumeration = "Kind", tag = 1)]
    kind: i32,
    #[prost(string, optional, tag = 2)]
    parent_on_cpu: Option<String>,
    #[prost(uint64, tag = 3)]
    stock_nodes: u64,
    #[prost(bool, tag = 4)]
    keeps_order: bool,
    #[prost(message, repeated, tag = 5)]
    modifiers: Vec<SentModifiers>,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
enum Kind {
    Sort = 0,
    Window = 1,
    CorrectedWindow = 2,
    ParquetSink = 3,
    Aggregate = 4,
    CorrectedScan = 5,
    StagedSink = 6,
}

impl SentNode {
    fn of(node: &dyn ExecutionPlan) -> Result<Self> {
        let mut sent = Self::default();
        if let Some(sort) = node.downcast_ref::<GpuSortExec>() {
            sent.set_kind(Kind::Sort);
            sent.parent_on_cpu = sort.parent_on_cpu.clone();
        } else if let Some(GpuWindowExec { operator: plan, .. }) = node.downcast_ref() {
            sent.set_kind(Kind::Window);
            sent.stock_nodes = plan.stock.as_slice().len() as u64;
            sent.keeps_order = plan.keeps_order;
        } else if let Some(GpuAggregateExec { operator: plan, .. }) = node.downcast_ref() {
            sent.set_kind(Kind::Aggregate);
            sent.stock_nodes = plan.stock.as_slice().len() as u64;
            sent.keeps_order = plan.keeps_order;
        } else if let Some(window) = node.downcast_ref::<CorrectedWindowExec>() {
            sent.set_kind(Kind::CorrectedWindow);
            sent.modifiers = modifiers_of(window.stock_plan())?;
        } else if node.is::<CorrectedScanExec>() {
            sent.set_kind(Kind::CorrectedScan);
        } else if node.is::<StagedSinkExec>() {
            sent.set_kind(Kind::StagedSink);
        } else {
            sent.set_kind(Kind::ParquetSink);
        }
        Ok(sent)
    }

    fn over(self, top: &Arc<dyn ExecutionPlan>, options: &GpuSortOptions) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(match self.kind() {
            Kind::Sort => Arc::new(GpuSortExec::new(StockSort::recognize_again(top)?, self.parent_on_cpu)),
            Kind::CorrectedWindow => CorrectedWindowExec::around(restore_modifiers(top, &self.modifiers)?),
            Kind::CorrectedScan => Arc::new(CorrectedScanExec::new(Arc::clone(top))),
            Kind::StagedSink => StagedSinkExec::around(Arc::clone(top), options, None),
            Kind::ParquetSink => Arc::new(GpuParquetSinkExec::new(Arc::clone(top), None)?),
            Kind::Aggregate => {
                let stages = Stages::ending_in(top, self.stock_nodes == 1);
                let stages = stages.filter(|stages| stages.nodes.as_slice().len() as u64 == self.stock_nodes);
                let node = stages
                    .and_then(|stages| aggregates::node_for(&stages, stages.translate(self.keeps_order).ok()?).ok());
                node.ok_or_else(|| {
                    internal_datafusion_err!("a GpuAggregateExec cannot be rebuilt from {}", top.name())
                })?
            }
            Kind::Window => {
                let stock = StockNodes::from_top(top, self.stock_nodes as usize);
                let is_whole = stock.as_slice().iter().all(|node| Chain::can_hold(node.as_ref()));
                let chain = is_whole.then(|| stock.as_slice().iter().try_fold(Chain::over(stock.input()), Chain::then));
                match chain {
                    Some(Ok(chain)) if chain.can_end() => windows::node_for(chain, self.keeps_order, options),
                    _ => return internal_err!("a GpuWindowExec cannot be rebuilt from {}", top.name()),
                }
            }
        })
    }
}

/// Encodes and decodes [`GpuSortExec`], [`GpuWindowExec`], [`GpuAggregateExec`] and [`GpuParquetSinkExec`], and the
/// corrections of DataFusion's own scans, windows and sinks. To use it beside other codecs, put it in a `ComposedPhysicalExtensionCodec`.
///
/// The `gpu_sort.*` options are not part of the plan: the session that runs it supplies them.
///
/// ```
/// use datafusion_gpu_sort::{GpuSortCodec, GpuSortExec};
/// use datafusion_proto::bytes::{physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec};
///
/// # use datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
/// # use datafusion_gpu_sort::GpuSortSessionExt;
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let session = SessionContext::new_with_state(SessionStateBuilder::new().with_default_features().with_gpu_sort().build());
/// let plan = session.sql("SELECT * FROM range(10) ORDER BY value % 3").await?.create_physical_plan().await?;
/// let bytes = physical_plan_to_bytes_with_extension_codec(plan, &GpuSortCodec::new())?;
/// let received = physical_plan_from_bytes_with_extension_codec(&bytes, &session.task_ctx(), &GpuSortCodec::new())?;
/// assert!(received.is::<GpuSortExec>());
/// # Ok(())
/// # }
/// ```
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
        context: &TaskContext,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(message), [top]) = (buf.strip_prefix(MAGIC), inputs) else {
            return not_impl_err!("GpuSortCodec decodes only the nodes of this version of datafusion-gpu-sort");
        };
        let sent = SentNode::decode(message).map_err(|error| internal_datafusion_err!("a node is damaged: {error}"))?;
        sent.over(top, &GpuSortOptions::of(context.session_config().options()))
    }

    fn try_decode_udf(&self, name: &str, _buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        let function = Some(order_key()).filter(|function| function.name() == name);
        function.ok_or_else(|| not_impl_datafusion_err!("GpuSortCodec has no function {name}"))
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        let unknown = || not_impl_datafusion_err!("GpuSortCodec has no aggregate {name}");
        let function = aggregate_by_name(name).ok_or_else(unknown)?;
        let state = match buf {
            [] => return Ok(function),
            CORRECTED => State::AsOnStock,
            COUNTS_WRAPS => State::WithWraps,
            _ => return Err(unknown()),
        };
        Ok(Arc::new(GroupAggregate { stock: Arc::unwrap_or_clone(function), state }.into()))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buf: &mut Vec<u8>) -> Result<()> {
        buf.extend(match function.inner().downcast_ref() {
            Some(GroupAggregate { state: State::AsOnStock, .. }) => CORRECTED,
            Some(GroupAggregate { state: State::WithWraps, .. }) => COUNTS_WRAPS,
            None => &[],
        });
        Ok(())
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
        let sent = SentNode::of(marker.node.as_ref())?;
        buf.extend([MAGIC, &sent.encode_to_vec()].concat());
        Ok(())
    }
}
