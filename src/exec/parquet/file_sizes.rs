//! Where one file of a folder ends and the next begins.

use datafusion::common::config::ExecutionOptions;

/// Which keys must differ between the two sides of a cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// Readers prune by one column at a time, so this is the better cut.
    First,
    Any,
}

#[derive(Clone, Copy)]
pub struct FileSizes {
    /// From this many rows on, a file ends where the first key changes...
    target: usize,
    /// ...and from this many, where any does.
    overdue: usize,
}

impl FileSizes {
    pub const ONE_FILE: Self = Self { target: usize::MAX, overdue: usize::MAX };

    /// As many files as the stock sink would write, if the `rows` of all are known.
    pub fn new(options: &ExecutionOptions, rows: Option<usize>) -> Self {
        let (most, files) = (options.soft_max_rows_per_output_file.get(), options.minimum_parallel_output_files.get());
        let share = rows.map_or(most, |rows| rows.div_ceil(files).max(options.batch_size.get()));
        Self { target: share.min(most), overdue: most.saturating_mul(2) }
    }

    /// How many of the next `rows` belong to a file that has `written` rows.
    ///
    /// `next_change` returns the first of those rows, from a given one on, whose keys differ from the row before. If there is
    /// none, it returns `rows`.
    pub fn cut<E>(
        self,
        written: usize,
        rows: usize,
        mut next_change: impl FnMut(Keys, usize) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let (target, overdue) = (self.target.saturating_sub(written), self.overdue.saturating_sub(written));
        if target >= rows {
            return Ok(rows);
        }
        match next_change(Keys::First, target)? {
            late if late > overdue => next_change(Keys::Any, overdue),
            cut => Ok(cut),
        }
    }
}
