//! What DataFusion's window expressions know and have no getter for. Their `Debug` text ends with it.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::logical_expr::WindowUDF;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};

#[cfg(feature = "ballista")]
use super::carried::Carried;

#[derive(Clone, Copy)]
pub struct Modifiers {
    /// The optimizer has turned the window round, to reuse a sort.
    pub is_reversed: bool,
    pub ignore_nulls: bool,
}

impl Modifiers {
    fn all() -> impl Iterator<Item = Self> {
        let both = |is_reversed| [false, true].map(|ignore_nulls| Self { is_reversed, ignore_nulls });
        [false, true].into_iter().flat_map(both)
    }
}

/// A window function that is no aggregate.
pub struct BuiltIn<'a> {
    pub expr: &'a WindowUDFExpr,
    pub function: &'a Arc<WindowUDF>,
    pub modifiers: Modifiers,
}

impl<'a> BuiltIn<'a> {
    pub fn of(window: &'a dyn WindowExpr) -> Option<Self> {
        let standard = window.as_any().downcast_ref::<StandardWindowExpr>()?;
        let expr = standard.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
        #[cfg(feature = "ballista")]
        if let Some(&Carried { ref function, is_reversed, ignore_nulls, .. }) = expr.fun().inner().downcast_ref() {
            return Some(Self { expr, function, modifiers: Modifiers { is_reversed, ignore_nulls } });
        }
        let text = format!("{expr:?}");
        let modifiers = Modifiers::all().find(|Modifiers { is_reversed, ignore_nulls }| {
            text.ends_with(&format!("is_reversed: {is_reversed}, ignore_nulls: {ignore_nulls} }}"))
        })?;
        Some(Self { expr, function: expr.fun(), modifiers })
    }

    /// For `lag` and `lead` by a constant: how many rows ahead the value lies, or behind if negative.
    pub fn shift_steps(&self) -> Option<i64> {
        let is_lag = *self.function.inner().downcast_ref::<WindowShift>()?.kind() == WindowShiftKind::Lag;
        let offset = self.integer_argument(1, 1)?;
        Some(if is_lag == self.modifiers.is_reversed { offset } else { offset.saturating_neg() })
    }

    /// `None` unless the argument is a constant or is left out. DataFusion reads a null as 0.
    pub fn integer_argument(&self, index: usize, if_absent: i64) -> Option<i64> {
        let Some(argument) = self.expr.args().get(index) else { return Some(if_absent) };
        match argument.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()? {
            ScalarValue::Int64(value) => Some(value.unwrap_or(0)),
            _ => None,
        }
    }
}

pub fn as_aggregate(window: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    plain.or(window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr))
}

/// The filter itself is out of reach. `with_gpu_sort` moves it into the arguments before the plan is made.
pub fn has_filter(window: &dyn WindowExpr) -> bool {
    as_aggregate(window).is_some() && !format!("{window:?}").ends_with("filter: None }")
}
