//! What DataFusion's window expressions know and have no getter for. Their `Debug` text ends with it.

use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};

use super::refusal::{Translated, refuse};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Modifiers {
    /// The optimizer has turned the window round, to reuse a sort.
    pub is_reversed: bool,
    pub ignore_nulls: bool,
}

impl Modifiers {
    pub fn of(function: &WindowUDFExpr) -> Translated<Self> {
        let text = format!("{function:?}");
        let all = [false, true].map(|is_reversed| [false, true].map(|ignore_nulls| Self { is_reversed, ignore_nulls }));
        let is_stated = |Self { is_reversed, ignore_nulls }: &Self| {
            text.ends_with(&format!("is_reversed: {is_reversed}, ignore_nulls: {ignore_nulls} }}"))
        };
        all.into_iter().flatten().find(is_stated).map_or_else(|| refuse("its modifiers cannot be read"), Ok)
    }
}

/// `None` for an aggregate.
pub fn as_built_in(window: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    window.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

/// The filter itself is out of reach. `with_gpu_sort` moves it into the argument before the plan is made.
pub fn check_has_no_filter(aggregate: &dyn WindowExpr) -> Translated<()> {
    match format!("{aggregate:?}").ends_with("filter: None }") {
        true => Ok(()),
        false => refuse("its FILTER was planned without with_gpu_sort"),
    }
}
