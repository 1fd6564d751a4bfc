//! Carries the steps of a range sort, and what a window's function would lose, beside the nodes of another codec.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::ranges::RangeExec;
use crate::corrections::{aggregate_by_name, carried_by_name, order_key};

/// Unlike DataFusion's composed codec, it leaves the other's bytes as they are. So stock executors still read all other plans.
#[derive(Debug)]
pub struct RangeCodec(pub Arc<dyn PhysicalExtensionCodec>);

macro_rules! forward {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $method(&self, $($argument: $kind),*) -> Result<$result> {
            self.0.$method($($argument),*)
        })*
    };
}

impl PhysicalExtensionCodec for RangeCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        RangeExec::decode(bytes, inputs, context)
            .unwrap_or_else(|| self.0.try_decode(bytes, inputs, context, converter))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match node.downcast_ref::<RangeExec>() {
            Some(ours) => ours.encode(out),
            None => self.0.try_encode(node, out, converter),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.0
            .try_decode_udf(name, bytes)
            .or_else(|error| Some(order_key()).filter(|it| it.name() == name).ok_or(error))
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.0.try_decode_udaf(name, bytes).or_else(|error| aggregate_by_name(name).ok_or(error))
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        self.0.try_decode_udwf(name, bytes).or_else(|error| carried_by_name(name).ok_or(error))
    }

    forward! {
        try_encode_udf(function: &ScalarUDF, out: &mut Vec<u8>) -> ();
        try_encode_udaf(function: &AggregateUDF, out: &mut Vec<u8>) -> ();
        try_encode_udwf(function: &WindowUDF, out: &mut Vec<u8>) -> ();
        try_decode_higher_order_function(name: &str, bytes: &[u8]) -> Arc<HigherOrderUDF>;
        try_encode_higher_order_function(function: &HigherOrderUDF, out: &mut Vec<u8>) -> ();
        try_decode_expr(bytes: &[u8], inputs: &[Arc<dyn PhysicalExpr>], context: &PhysicalExprDecodeCtx<'_>) -> Arc<dyn PhysicalExpr>;
        try_encode_expr(expr: &Arc<dyn PhysicalExpr>, out: &mut Vec<u8>, context: &PhysicalExprEncodeCtx<'_>) -> ();
    }
}
