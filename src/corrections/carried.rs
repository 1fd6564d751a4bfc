//! `datafusion-proto` sends a window function by its name alone, and so drops `IGNORE NULLS` and the optimizer's reversal.
//! On a cluster, both become part of the name. An executor that does not know such a name refuses the plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    LogicalPlan, PartitionEvaluator, ReversedUDWF, Signature, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr::PhysicalExpr;

use super::logical::rewrite_window_functions;

#[derive(Debug)]
pub struct CarryModifiers;

impl AnalyzerRule for CarryModifiers {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_window_functions(plan, |window, _| {
            let WindowFunctionDefinition::WindowUDF(function) = &mut window.fun else { return Ok(()) };
            let ignore_nulls = window.params.null_treatment == Some(NullTreatment::IgnoreNulls);
            if !function.inner().is::<Carried>() && (ignore_nulls || notices_reversal(function)) {
                *function = Carried::new(Arc::clone(function), false, ignore_nulls).into_function();
            }
            Ok(())
        })
    }

    fn name(&self) -> &str {
        "GpuWindowModifiersRule"
    }
}

/// `first_value` and `last_value` are reversed by taking each other's place.
fn notices_reversal(function: &WindowUDF) -> bool {
    let swaps = function.inner().downcast_ref::<NthValue>().is_some_and(|nth| *nth.kind() != NthValueKind::Nth);
    matches!(function.reverse_expr(), ReversedUDWF::Reversed(_)) && !swaps
}

/// The inverse of [`Carried::name`], for DataFusion's own functions.
pub fn carried_by_name(name: &str) -> Option<Arc<WindowUDF>> {
    let (rest, ignore_nulls) = name.strip_suffix(IGNORING_NULLS).map_or((name, false), |rest| (rest, true));
    let (rest, is_reversed) = rest.strip_suffix(REVERSED).map_or((rest, false), |rest| (rest, true));
    let function = all_default_window_functions().into_iter().find(|function| function.name() == rest)?;
    Some(Carried::new(function, is_reversed, ignore_nulls).into_function())
}

const REVERSED: &str = "_reversed";
const IGNORING_NULLS: &str = "_ignoring_nulls";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    pub function: Arc<WindowUDF>,
    pub is_reversed: bool,
    pub ignore_nulls: bool,
    name: String,
}

impl Carried {
    fn new(function: Arc<WindowUDF>, is_reversed: bool, ignore_nulls: bool) -> Self {
        let suffix_if = |is_set, suffix| if is_set { suffix } else { "" };
        let name =
            [function.name(), suffix_if(is_reversed, REVERSED), suffix_if(ignore_nulls, IGNORING_NULLS)].concat();
        Self { function, is_reversed, ignore_nulls, name }
    }

    fn into_function(self) -> Arc<WindowUDF> {
        Arc::new(WindowUDF::new_from_impl(self))
    }
}

impl WindowUDFImpl for Carried {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.function.field(args)
    }

    fn expressions(&self, args: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.function.expressions(args)
    }

    fn partition_evaluator(&self, args: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let args =
            PartitionEvaluatorArgs::new(args.input_exprs(), args.input_fields(), self.is_reversed, self.ignore_nulls);
        self.function.partition_evaluator_factory(args)
    }

    fn reverse_expr(&self) -> ReversedUDWF {
        match self.function.reverse_expr() {
            ReversedUDWF::Reversed(function) => {
                ReversedUDWF::Reversed(Self::new(function, !self.is_reversed, self.ignore_nulls).into_function())
            }
            other => other,
        }
    }
}
