//! What the nodes of one range sort know, and how that travels.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};

/// A node is encoded as this, a count of words, the words, the schema, and any sink.
const MAGIC: &[u8] = b"GpuRangeExec/3";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Sample,
    Route,
    Receive,
    Return,
    Write,
    Count,
}

const STEPS: [Step; 6] = [Step::Sample, Step::Route, Step::Receive, Step::Return, Step::Write, Step::Count];

#[derive(Clone, Debug)]
pub struct RangeSort {
    pub ranges: usize,
    /// From each partition.
    pub samples: usize,
    /// Of the rows that are sorted.
    pub schema: SchemaRef,
    /// Those of the result. Computed keys come after them.
    pub columns: usize,
    pub keys: Vec<(usize, SortOptions)>,
    /// In the names of the files, so that those of a task which has run before can be found.
    pub write_id: u64,
    /// A `DataSinkExec` over no rows, if the result is written.
    pub sink: Option<Arc<dyn ExecutionPlan>>,
}

impl RangeSort {
    pub fn ordering(&self, rows: &Schema) -> Vec<PhysicalSortExpr> {
        let key = |&(index, options): &(usize, _)| {
            PhysicalSortExpr::new(Arc::new(Column::new(rows.field(index).name(), index)), options)
        };
        self.keys.iter().map(key).collect()
    }

    pub fn encode(&self, step: Step, out: &mut Vec<u8>) -> Result<()> {
        let keys = self
            .keys
            .iter()
            .flat_map(|(column, options)| [*column, options.descending.into(), options.nulls_first.into()]);
        let words: Vec<_> = [step as usize, self.ranges, self.samples, self.columns].into_iter().chain(keys).collect();
        out.extend(MAGIC);
        out.extend(
            [self.write_id, words.len() as u64]
                .into_iter()
                .chain(words.iter().map(|&word| word as u64))
                .flat_map(u64::to_le_bytes),
        );
        StreamWriter::try_new(&mut *out, &self.schema)?;
        if let Some(sink) = self.sink.as_ref().filter(|_| matches!(step, Step::Write | Step::Count)) {
            out.extend(physical_plan_to_bytes(Arc::clone(sink))?);
        }
        Ok(())
    }

    /// `None` if the bytes are another node's.
    pub fn decode(bytes: &[u8], context: &TaskContext) -> Option<Result<(Step, Self)>> {
        bytes.strip_prefix(MAGIC).map(|rest| Self::parse(rest, context))
    }

    fn parse(mut rest: &[u8], context: &TaskContext) -> Result<(Step, Self)> {
        let cut_short = || internal_datafusion_err!("a step of a range sort is cut short");
        let mut word = || {
            let bytes = rest.split_off(..size_of::<u64>()).and_then(<[u8]>::first_chunk);
            bytes.copied().map(u64::from_le_bytes).ok_or_else(cut_short)
        };
        let (write_id, count) = (word()?, word()?);
        let words = (0..count).map(|_| Ok(word()? as usize)).collect::<Result<Vec<_>>>()?;
        let (&[step, ranges, samples, columns], keys) = words.split_first_chunk().ok_or_else(cut_short)?;
        let keys = keys.chunks_exact(3).map(|key| (key[0], SortOptions::new(key[1] > 0, key[2] > 0))).collect();
        let schema = StreamReader::try_new(&mut rest, None)?.schema();
        let sink = (!rest.is_empty()).then(|| physical_plan_from_bytes(rest, context)).transpose()?;
        Ok((*STEPS.get(step).ok_or_else(cut_short)?, Self { ranges, samples, schema, columns, keys, write_id, sink }))
    }
}
