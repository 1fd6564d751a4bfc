//! For a node that stands for exactly one stock node, and is planned as that one.

/// The methods of `ExecutionPlan` that a node takes from the one stock node in its field `stock`.
///
/// The node needs a method `with_stock`, which makes the same node for another stock one.
macro_rules! plans_as_stock {
    () => {
        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            self.stock.properties()
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            self.stock.children()
        }

        fn required_input_distribution(&self) -> Vec<datafusion::physical_plan::Distribution> {
            self.input_distribution_requirements().into_per_child()
        }

        fn input_distribution_requirements(&self) -> datafusion::physical_plan::InputDistributionRequirements {
            self.stock.input_distribution_requirements()
        }

        fn required_input_ordering(&self) -> Vec<Option<datafusion::physical_expr::OrderingRequirements>> {
            self.stock.required_input_ordering()
        }

        fn maintains_input_order(&self) -> Vec<bool> {
            self.stock.maintains_input_order()
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            self.stock.benefits_from_input_partitioning()
        }

        fn apply_expressions(
            &self,
            f: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion::common::tree_node::TreeNodeRecursion> {
            self.stock.apply_expressions(f)
        }

        fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
            use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
            Ok(Arc::new(self.with_stock(replace_children_if_necessary(Arc::clone(&self.stock), children)?)))
        }
    };
}

pub(crate) use plans_as_stock;
