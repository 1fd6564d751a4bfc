//! As-of joins, which give each row of one table the row of another that is closest in time.
//!
//! ```
//! use datafusion::prelude::{SessionContext, dataframe};
//! use datafusion_gpu_sort::as_of::{AsOf, AsOfJoinExt};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let trades = dataframe!("symbol" => ["A", "B"], "time" => [5, 5])?;
//! let quotes = dataframe!("symbol" => ["A", "A", "B"], "time" => [1, 4, 6], "bid" => [10, 11, 20])?;
//! let priced = trades.join_asof(quotes, &AsOf::on("time").by("symbol"))?;
//! assert_eq!(priced.count().await?, 2);
//! # Ok(())
//! # }
//! ```
//!
//! The join is a window over a union of both sides. So it runs on the GPU if the left side's session has
//! [`with_gpu_sort`](crate::GpuSortSessionExt::with_gpu_sort), and it spills as a window does.
//! For batches in memory, [`Sorter::join_asof`](crate::compute::Sorter::join_asof) is faster, and keeps the left side's order.

mod matching;
mod plan;
mod row_order;
mod sql;
mod times;

use datafusion::common::{Column, DFSchema, Result, ScalarValue, plan_err};
use datafusion::prelude::{DataFrame, Expr};

pub(crate) use self::matching::Matching;
pub use self::matching::Strategy;
use self::plan::join;
use self::row_order::with_order_of_ties;
pub(crate) use self::sql::register_planner;

/// How the rows of a join match. Names are those of columns, as they are: they are neither parsed nor folded.
///
/// ```
/// use datafusion::common::ScalarValue;
/// use datafusion_gpu_sort::as_of::AsOf;
///
/// let minute = ScalarValue::DurationSecond(Some(60));
/// let how = AsOf::on_columns("traded", "quoted").by("symbol").tolerance(minute).allow_exact_matches(false);
/// ```
#[derive(Clone, Debug)]
pub struct AsOf {
    on: [String; 2],
    by: Vec<[String; 2]>,
    strategy: Strategy,
    tolerance: Option<ScalarValue>,
    allows_exact_matches: bool,
    suffix: String,
}

impl AsOf {
    /// A backward join on a column that both sides have. It holds numbers, dates, timestamps, times or durations.
    pub fn on(time: &str) -> Self {
        Self::on_columns(time, time)
    }

    /// As [`Self::on`], for columns that are named differently.
    pub fn on_columns(left: &str, right: &str) -> Self {
        Self {
            on: [left, right].map(Into::into),
            by: Vec::new(),
            strategy: Strategy::Backward,
            tolerance: None,
            allows_exact_matches: true,
            suffix: "_right".into(),
        }
    }

    /// Adds a key that must be equal on both sides.
    #[must_use]
    pub fn by(self, key: &str) -> Self {
        self.by_columns(key, key)
    }

    /// As [`Self::by`], for columns that are named differently.
    #[must_use]
    pub fn by_columns(mut self, left: &str, right: &str) -> Self {
        self.by.push([left, right].map(Into::into));
        self
    }

    /// Where a row looks for its match.
    #[must_use]
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// The greatest distance of a match: a number for numbers, and otherwise a duration, or an interval without months.
    #[must_use]
    pub fn tolerance(self, tolerance: impl Into<ScalarValue>) -> Self {
        Self { tolerance: Some(tolerance.into()), ..self }
    }

    /// Whether a right row of the very same time matches, as it does by default.
    #[must_use]
    pub fn allow_exact_matches(self, allows_exact_matches: bool) -> Self {
        Self { allows_exact_matches, ..self }
    }

    /// What is added to a right column's name if the left side has that name too. The default is `_right`.
    #[must_use]
    pub fn suffix(self, suffix: &str) -> Self {
        Self { suffix: suffix.into(), ..self }
    }

    pub(crate) fn matching(&self, schemas: [&DFSchema; 2]) -> Result<Matching> {
        let column =
            |side: usize, name: &str| schemas[side].qualified_field_with_unqualified_name(name).map(Expr::from);
        let pair = |[left, right]: &[String; 2]| Ok([column(0, left)?, column(1, right)?]);
        let keys = self.by.iter().map(pair).collect::<Result<_>>()?;
        let matching = Matching::new(schemas, pair(&self.on)?, keys, self.tolerance.as_ref())?;
        Ok(Matching { strategy: self.strategy, allows_exact_matches: self.allows_exact_matches, ..matching })
    }

    /// The right side's columns that the result has, by their indices, with their names there.
    pub(crate) fn returned(&self, left: &DFSchema, right: &DFSchema) -> Result<Vec<(usize, Column)>> {
        let is_shared = |name: &String| self.by.iter().chain([&self.on]).any(|pair| pair.iter().all(|it| it == name));
        let rename = |column: Column| {
            let renamed = format!("{}{}", column.name, self.suffix);
            match [left, right].iter().any(|side| side.has_column_with_unqualified_name(&renamed)) {
                _ if !left.has_column_with_unqualified_name(&column.name) => Ok(column),
                true => plan_err!("two columns of the result would be named '{renamed}'. Choose another suffix"),
                false => Ok(Column::new_unqualified(renamed)),
            }
        };
        let columns = right.columns().into_iter().enumerate().filter(|(_, column)| !is_shared(&column.name));
        columns.map(|(index, column)| Ok((index, rename(column)?))).collect()
    }
}

/// The as-of join of two data frames.
///
/// ```
/// use datafusion::{error::Result, prelude::DataFrame};
/// use datafusion_gpu_sort::as_of::{AsOf, AsOfJoinExt};
///
/// fn priced(trades: DataFrame, quotes: DataFrame) -> Result<DataFrame> {
///     trades.join_asof(quotes, &AsOf::on("time").by("symbol"))
/// }
/// ```
pub trait AsOfJoinExt: sealed::Sealed {
    /// Each row of `self` once, in any order, with the columns of its match in `right`, or with nulls. Neither side needs to be sorted.
    ///
    /// A time or a key that has one name on both sides is returned once. A null key, and a time that is null or NaN, matches nothing.
    ///
    /// Of right rows that tie, the last wins going backward, and the first going forward. That is by `right`'s `sort`, if that is its
    /// last step, or else by the order of its source, which is then read by one thread. After a join, a union or an
    /// aggregate, and on a cluster, only a `sort` gives it an order.
    ///
    /// # Errors
    /// If a column is missing, if two columns' types do not fit each other or the tolerance, or if the suffix gives two columns one name.
    fn join_asof(self, right: DataFrame, how: &AsOf) -> Result<DataFrame>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::DataFrame {}
}

impl AsOfJoinExt for DataFrame {
    fn join_asof(self, right: DataFrame, how: &AsOf) -> Result<DataFrame> {
        let matching = how.matching([self.schema(), right.schema()])?;
        let returned = how.returned(self.schema(), right.schema())?;
        let ((session, left), (right, ties)) = (self.into_parts(), with_order_of_ties(right)?);
        Ok(DataFrame::new(session, join(left, right, &matching, &ties, &returned)?))
    }
}
