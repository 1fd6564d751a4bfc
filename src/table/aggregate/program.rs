//! What to compute. Columns are named by their index in the table.

use arrow::datatypes::DataType;

use crate::table::key::SortKey;
use crate::table::quantile::Quantile;

#[derive(Clone, Default)]
pub struct AggregateProgram {
    /// Without any, all rows are one group.
    pub groups: Vec<SortKey>,
    /// There is at least one. Each column of the result, a key too, is the result of one call.
    pub passes: Vec<Pass>,
}

impl AggregateProgram {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.passes.iter().flat_map(|pass| &pass.calls)
    }
}

/// One sort, and the functions that use it.
#[derive(Clone)]
pub struct Pass {
    /// Within each group. Rows that tie keep the table's order.
    pub order: Vec<SortKey>,
    pub calls: Vec<Call>,
}

#[derive(Clone)]
pub struct Call {
    pub function: Function,
    /// Rows in which this column is null are no members.
    pub counted: Option<usize>,
    /// Whether only the first of the members that tie in the pass's order stays one.
    pub is_distinct: bool,
    pub result: usize,
    pub result_type: DataType,
}

/// Each starts with the column of its values.
#[derive(Clone, PartialEq)]
pub enum Function {
    /// It needs the values only to tell them apart.
    Count(Option<usize>),
    /// One that does not fit its type leaves the whole program to the CPU.
    Sum(usize),
    Average(usize),
    Variance {
        value: usize,
        is_sample: bool,
        takes_root: bool,
    },
    /// From 1 for the first member, or from -1 for the last. In the order of the values, those are the minimum and the maximum.
    Nth(usize, i64),
    /// This and the next two need the order of their values.
    Quantile(usize, Quantile),
    DiscretePercentile(usize, f64),
    Mode(usize),
    List(usize),
    /// With the separator.
    Text(usize, String),
}

impl Function {
    pub fn value(&self) -> Option<usize> {
        use Function::*;
        match *self {
            Count(value) => value,
            Sum(value) | Average(value) | Variance { value, .. } | Nth(value, _) | Quantile(value, _) => Some(value),
            DiscretePercentile(value, _) | Mode(value) | List(value) | Text(value, _) => Some(value),
        }
    }

    /// Whether any engine has to keep all of a group's values for it.
    pub fn keeps_all_values(&self) -> bool {
        use Function::*;
        matches!(self, Quantile(..) | DiscretePercentile(..) | Mode(_) | List(_) | Text(..))
    }
}
