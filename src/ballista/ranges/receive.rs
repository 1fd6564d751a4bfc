//! Unpacks the parcels of one range, and checks who sent them.
//!
//! All tasks must cut at the same keys. They might not, if a lost executor makes the samples be taken again, since their input may
//! then come in another order. So every parcel says which splitters its sender used, and which attempt that is.

use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err};

use super::packing::unpack;
use super::parcels::open;
use super::sample::lot_of;

/// Who has sent parcels to one range.
#[derive(Debug, Default)]
pub struct Senders {
    splitters: Option<u64>,
    attempts: BTreeSet<u64>,
}

impl Senders {
    pub fn receive(&mut self, parcels: &RecordBatch, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for (sender, rows) in open(parcels) {
            if *self.splitters.get_or_insert(sender.splitters) != sender.splitters {
                return exec_err!("tasks that ran again have cut the keys into other ranges. Run the query again");
            }
            self.attempts.insert(sender.attempt);
            if !rows.is_empty() {
                batches.push(unpack(rows, schema)?);
            }
        }
        Ok(batches)
    }

    /// The same for all ranges whose rows are from the same attempts.
    pub fn digest(&self) -> u64 {
        self.attempts.iter().fold(0, |digest, &attempt| lot_of(digest ^ attempt))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::UInt64Array;

    use super::*;
    use crate::ballista::ranges::parcels::{Packer, Sender};
    use crate::ballista::ranges::write::{read_reports, report};
    use crate::exec::StagedFiles;

    /// Each sender is its splitters and its attempt. Only the first has a row for the range.
    fn senders_of(all: &[(u64, u64)]) -> Result<Senders> {
        let rows = [RecordBatch::try_from_iter([("row", Arc::new(UInt64Array::from(vec![5])) as _)])?];
        let (mut senders, mut received) = (Senders::default(), Vec::new());
        for (index, &(splitters, attempt)) in all.iter().enumerate() {
            let range = (0, Vec::from_iter((index == 0).then_some(0)));
            for parcels in Packer::new(Sender { splitters, attempt }, &rows, [range].into_iter(), 10) {
                received.extend(senders.receive(&parcels?, rows[0].schema_ref())?);
            }
        }
        assert_eq!(received, rows);
        Ok(senders)
    }

    #[test]
    fn tasks_that_have_run_again_and_do_not_fit_the_others_are_an_error() {
        assert!(senders_of(&[(1, 10), (2, 11)]).unwrap_err().to_string().contains("other ranges"));
        let no_files = || StagedFiles { folder: String::new(), names: Vec::new() };
        let written = |senders| report(5, senders_of(senders).unwrap().digest(), no_files()).unwrap();
        let (first, same, again) =
            (written(&[(1, 10), (1, 11)]), written(&[(1, 11), (1, 10)]), written(&[(1, 10), (1, 12)]));
        assert_eq!(read_reports(&[first.clone(), same]).unwrap().0, 10);
        assert!(read_reports(&[first, again]).err().unwrap().to_string().contains("Run COPY again"));
    }
}
