//! What to compute. Columns are named by their index in the table.

use std::ops::RangeInclusive;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};

use crate::table::key::SortKey;
use crate::table::quantile::Quantile;

/// Any number of windows over one table.
#[derive(Clone, Default)]
pub struct WindowProgram {
    /// Before the first sort, the rows are in the table's order.
    pub steps: Vec<Step>,
    /// Rows must pass all of these to be returned.
    pub filters: Vec<RankFilter>,
    /// Whether rows are returned in the order of the last sort. If not, they are in the table's.
    pub returns_sorted: bool,
}

impl WindowProgram {
    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        self.steps.iter().filter_map(|step| match step {
            Step::Window(window) => Some(window.as_ref()),
            Step::Sort(_) => None,
        })
    }
}

#[derive(Clone)]
pub enum Step {
    Sort(Vec<SortKey>),
    /// The rows must be in an order that keeps each partition together, and sorted.
    Window(Box<Window>),
}

/// One function, and the column that it adds.
#[derive(Clone)]
pub struct Window {
    pub partition_by: Vec<SortKey>,
    pub order_by: Vec<SortKey>,
    pub function: Function,
    pub result: usize,
    pub result_type: DataType,
}

/// Where a function has `counted`, it skips the rows in which that column is null.
#[derive(Clone)]
pub enum Function {
    /// Only `Ntile` has a use for `buckets`.
    Ranking {
        ranking: Ranking,
        buckets: u64,
    },
    /// The value so many rows later, or earlier if negative. `default` is an array of one value.
    Shift {
        value: usize,
        counted: Option<usize>,
        steps: i64,
        default: ArrayRef,
    },
    /// From 1 for the frame's first row, or from -1 for its last.
    Nth {
        value: usize,
        counted: Option<usize>,
        n: i64,
        frame: Frame,
    },
    Count {
        counted: Option<usize>,
        frame: Frame,
    },
    /// One that does not fit its type leaves the whole program to the CPU.
    Sum {
        value: usize,
        frame: Frame,
    },
    Average {
        value: usize,
        frame: Frame,
    },
    /// The value that comes first in the key's order. With nulls last, that is the minimum or the maximum.
    Least {
        value: SortKey,
        frame: Frame,
    },
    /// The key has nulls last.
    Quantile {
        value: SortKey,
        quantile: Quantile,
        frame: Frame,
    },
    /// The value must be flat, and the frames' ends must ascend.
    CountDistinct {
        value: SortKey,
        frame: Frame,
    },
    /// As the count, for 64-bit integers.
    SumDistinct {
        value: SortKey,
        frame: Frame,
    },
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Frame {
    pub start: Bound,
    pub end: Bound,
}

/// Steps count forwards from the current row or its peer group.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Unbounded,
    Rows(i64),
    Groups(i64),
    /// A value of the window's one key, which is a number or is stored as one.
    Range(RangeOffset),
}

#[derive(Clone, Copy, PartialEq)]
pub enum RangeOffset {
    /// This is added to the current row's key, whichever the direction of the order.
    Integer(i256),
    Float(f64),
    /// The bound of each row is in this column, which has the key's width.
    Computed(usize),
}

/// Keeps the rows whose value in a UInt64 result lies in a range.
#[derive(Clone)]
pub struct RankFilter {
    pub column: usize,
    pub ranks: RangeInclusive<u64>,
}
