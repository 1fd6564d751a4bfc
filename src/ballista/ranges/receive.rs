//! Takes the tags and the witnesses off the rows of one range, and checks what those say.

use std::collections::BTreeSet;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{Result, exec_err};

use super::sample::lot_of;
use super::tags::Witness;

/// What the witnesses of one range have said.
#[derive(Debug, Default)]
pub struct Testimony {
    splitters: Option<u64>,
    attempts: BTreeSet<u64>,
}

impl Testimony {
    pub fn receive(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        let tags = batch.remove_column(batch.num_columns() - 1);
        let tags = tags.as_primitive::<UInt64Type>();
        let mut witnesses = tags.values().iter().filter_map(|&tag| Witness::of(tag)).peekable();
        if witnesses.peek().is_none() {
            return Ok(batch);
        }
        for Witness { splitters, attempt } in witnesses {
            if *self.splitters.get_or_insert(splitters) != splitters {
                return exec_err!("tasks that ran again have cut the keys into other ranges. Run the query again");
            }
            self.attempts.insert(attempt);
        }
        Ok(filter_record_batch(&batch, &BooleanArray::from_unary(tags, |tag| Witness::of(tag).is_none()))?)
    }

    /// The same for all ranges whose rows are from the same attempts.
    pub fn digest(&self) -> u64 {
        self.attempts.iter().fold(0, |digest, &attempt| lot_of(digest ^ attempt))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, UInt64Array};

    use super::*;
    use crate::ballista::ranges::write::{count, report};

    /// Each witness is its splitters and its attempt.
    fn testimony_of(witnesses: &[(u64, u64)]) -> Result<Testimony> {
        let mut testimony = Testimony::default();
        for &(splitters, attempt) in witnesses {
            let tags: ArrayRef = Arc::new(UInt64Array::from(vec![Witness { splitters, attempt }.tags(3)?[1], 0]));
            let rows = testimony.receive(RecordBatch::try_from_iter([("row", Arc::clone(&tags)), ("tag", tags)])?)?;
            assert_eq!((rows.num_rows(), rows.num_columns()), (1, 1));
        }
        Ok(testimony)
    }

    #[test]
    fn tasks_that_have_run_again_and_do_not_fit_the_others_are_an_error() {
        assert!(testimony_of(&[(1, 10), (2, 11)]).unwrap_err().to_string().contains("other ranges"));
        let written = |witnesses| report(5, testimony_of(witnesses).unwrap().digest()).unwrap();
        let (first, same, again) =
            (written(&[(1, 10), (1, 11)]), written(&[(1, 11), (1, 10)]), written(&[(1, 10), (1, 12)]));
        assert_eq!(count(&[first.clone(), same]).unwrap().column(0).as_primitive::<UInt64Type>().values(), &[10]);
        assert!(count(&[first, again]).unwrap_err().to_string().contains("run COPY again"));
    }
}
