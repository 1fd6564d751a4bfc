//! Finds where to cut sorted runs, so that all rows before the cuts precede all rows after them.
//!
//! Keys that the device packs for one run do not compare with another's, so this compares whole keys,
//! with Arrow. Equal keys order by run and then by row: cuts keep ties stable, and can fall among them.

use std::cmp::Ordering;

use arrow::array::{RecordBatch, make_comparator};
use arrow::error::ArrowError;

use super::queue::{RowQueue, partition_point, scale};
use crate::table::key::SortKey;

/// So many guesses interpolate. Later ones halve the rows in question, so that the search always ends.
const INTERPOLATIONS: usize = 4;
/// Runs are usually alike, so the first guess asks only about this many.
const FIRST_OFFERS: usize = 8;

/// One row of one run.
#[derive(Clone, Copy)]
struct Splitter {
    run: usize,
    row: usize,
}

/// For each run, how many of its rows come before the cut.
type Cuts = Vec<usize>;

pub struct Runs<'a> {
    pub runs: &'a [RowQueue],
    pub keys: &'a [SortKey],
}

impl Runs<'_> {
    /// The rows that precede all that will still be appended to the `unfinished` runs, none of them empty.
    pub fn settled(&self, unfinished: impl Iterator<Item = usize>) -> Result<Cuts, ArrowError> {
        let (starts, ends) = (vec![0; self.runs.len()], self.runs.iter().map(RowQueue::len).collect::<Cuts>());
        let last_rows = self.in_order(unfinished.map(|run| Splitter { run, row: ends[run] - 1 }).collect())?;
        last_rows.first().map_or(Ok(ends.clone()), |&first| self.cut_after(first, &starts, &ends))
    }

    /// Finds cuts, no further than `high`, before which the rows have nearly `footprint`. At least one row is taken.
    pub fn cut(&self, footprint: usize, mut high: Cuts) -> Result<Cuts, ArrowError> {
        let mut low = vec![0; self.runs.len()];
        // Invariant: both are valid cuts, `low` fits, and `high` is all that may be taken or too much.
        for attempt in 0.. {
            let (fits, too_much) = (self.footprint(&low), self.footprint(&high));
            let in_question: usize = high.iter().zip(&low).map(|(high, low)| high - low).sum();
            let is_started = low.iter().any(|&rows| rows > 0);
            if too_much <= footprint || (in_question == 1 && !is_started) {
                return Ok(high);
            }
            if is_started && (fits >= footprint - footprint / 4 || in_question == 1) {
                break;
            }
            let goal = footprint - footprint / 16;
            let share = if attempt < INTERPOLATIONS { (goal - fits, too_much - fits) } else { (1, 2) };
            let every = if attempt == 0 { self.runs.len().div_ceil(FIRST_OFFERS) } else { 1 };
            let splitter = self.sample(&low, &high, share, every)?;
            let mut cuts = self.cut_after(splitter, &low, &high)?;
            // If the splitter is the last row in question, cutting after it would make no progress.
            if cuts == high {
                cuts[splitter.run] -= 1;
            }
            if self.footprint(&cuts) <= footprint { low = cuts } else { high = cuts }
        }
        Ok(low)
    }

    fn footprint(&self, cuts: &Cuts) -> usize {
        self.runs.iter().zip(cuts).map(|(run, &rows)| run.footprint_of_first(rows)).sum()
    }

    /// Finds a row that about a share of the rows in question precede, whether the runs overlap or not.
    ///
    /// One run in `every` offers its own row at that share. The offers are sorted, each is weighted by its
    /// run's rows, and the one at the same share of the total weight wins.
    fn sample(
        &self,
        low: &Cuts,
        high: &Cuts,
        (part, whole): (usize, usize),
        every: usize,
    ) -> Result<Splitter, ArrowError> {
        let rows = |run: usize| high[run] - low[run];
        let offer = |run: usize| Splitter { run, row: low[run] + scale(rows(run), part, whole).min(rows(run) - 1) };
        let offers =
            self.in_order((0..self.runs.len()).filter(|&run| rows(run) > 0).step_by(every).map(offer).collect())?;
        let mut to_pass = scale(offers.iter().map(|offer| rows(offer.run)).sum(), part, whole);
        let passed =
            offers.iter().take_while(|offer| to_pass.checked_sub(rows(offer.run)).map(|left| to_pass = left).is_some());
        Ok(offers[passed.count().min(offers.len() - 1)])
    }

    /// `splitters` are in order of their runs, one at most of each.
    fn in_order(&self, mut splitters: Vec<Splitter>) -> Result<Vec<Splitter>, ArrowError> {
        let mut failure = Ok(());
        splitters.sort_by(|&a, &b| {
            let ((batch, row), other) = (self.locate(a), self.locate(b));
            // Whether Arrow can compare depends on the types alone, so all comparisons fail or none.
            self.compare(batch, row, other).unwrap_or_else(|error| {
                failure = Err(error);
                Ordering::Equal
            })
        });
        failure.map(|()| splitters)
    }

    fn locate(&self, splitter: Splitter) -> (&RecordBatch, usize) {
        self.runs[splitter.run].locate(splitter.row)
    }

    fn compare(&self, batch: &RecordBatch, row: usize, other: (&RecordBatch, usize)) -> Result<Ordering, ArrowError> {
        for key in self.keys {
            let compare = make_comparator(batch.column(key.column), other.0.column(key.column), key.options)?;
            if let decided @ (Ordering::Less | Ordering::Greater) = compare(row, other.1) {
                return Ok(decided);
            }
        }
        Ok(Ordering::Equal)
    }

    /// Finds the cuts that fall just after `splitter`. They lie between `low` and `high`.
    fn cut_after(&self, splitter: Splitter, low: &Cuts, high: &Cuts) -> Result<Cuts, ArrowError> {
        let (splitter_batch, splitter_row) = self.locate(splitter);
        let cut_of = |run: usize| {
            if run == splitter.run {
                return Ok(splitter.row + 1);
            }
            let precedes = |order: Ordering| order.then(run.cmp(&splitter.run)).is_lt();
            // Cuts move on by a few batches at a time, so those are walked, and only the last is searched.
            let mut cut = low[run];
            while cut < high[run] {
                let (batch, first) = self.runs[run].locate(cut);
                let end = batch.num_rows().min(first + high[run] - cut);
                if precedes(self.compare(batch, end - 1, (splitter_batch, splitter_row))?) {
                    cut += end - first;
                    continue;
                }
                let comparators = self.keys.iter().map(|key| {
                    make_comparator(batch.column(key.column), splitter_batch.column(key.column), key.options)
                });
                let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
                let order =
                    |row| comparators.iter().map(|compare| compare(row, splitter_row)).find(|order| order.is_ne());
                let within = partition_point(first, end - 1, |row| precedes(order(row).unwrap_or(Ordering::Equal)));
                return Ok(cut + within - first);
            }
            Ok(cut)
        };
        (0..self.runs.len()).map(cut_of).collect()
    }
}
