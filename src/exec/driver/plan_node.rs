//! What the plan nodes of all operators have in common.

/// The methods of `ExecutionPlan` that are the same for every operator.
///
/// The node needs a constant `NAME`, the fields `operator` and `state`, and a method `with_stock`, which makes the same
/// node for other stock ones. It must not answer downcasts as a stock node, or it would be serialized as one.
macro_rules! runs_on_driver {
    () => {
        fn name(&self) -> &str {
            NAME
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            vec![self.operator.stock().input()]
        }

        fn required_input_distribution(&self) -> Vec<datafusion::physical_plan::Distribution> {
            self.input_distribution_requirements().into_per_child()
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            vec![false]
        }

        fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
            match <[_; 1]>::try_from(children) {
                Ok([input]) => self.with_stock(self.operator.stock().over(input)?),
                Err(children) => datafusion::common::internal_err!("{} takes one child, not {}", NAME, children.len()),
            }
        }

        fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
            self.with_stock(self.operator.stock().reset()?)
        }

        fn execute(
            &self,
            partition: usize,
            context: Arc<datafusion::execution::TaskContext>,
        ) -> Result<datafusion::execution::SendableRecordBatchStream> {
            $crate::exec::driver::Driver::new(NAME, &self.state, &self.operator).execute(partition, context)
        }

        fn with_new_state(&self, state: Arc<dyn std::any::Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
            let driver = $crate::exec::driver::Driver::new(NAME, &self.state, &self.operator);
            $crate::exec::source::Inquiry::answer(state.as_ref(), driver);
            None
        }

        fn metrics(&self) -> Option<datafusion::physical_plan::metrics::MetricsSet> {
            Some(self.state.metrics.snapshot())
        }

        #[cfg(feature = "proto")]
        fn try_to_proto(
            &self,
            context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
        ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
            $crate::exec::stock::Marker::encode(self.clone(), self.operator.stock().top(), context)
        }
    };
}

pub(crate) use runs_on_driver;
