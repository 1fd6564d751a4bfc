//! What the nodes of one range sort know, and how that travels.

use std::sync::Arc;

use bytes::Bytes;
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
use prost::Message;

/// A node is encoded as this, and then a [`SentStep`].
const MAGIC: &[u8] = b"GpuRangeExec/4";

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
pub enum Step {
    Sample = 0,
    Route = 1,
    Receive = 2,
    Return = 3,
    Write = 4,
    Count = 5,
}

#[derive(Clone, PartialEq, Message)]
struct SentStep {
    #[prost(enumeration = "Step", tag = 1)]
    step: i32,
    #[prost(uint64, tag = 2)]
    ranges: u64,
    #[prost(uint64, tag = 3)]
    samples: u64,
    /// An Arrow IPC stream without batches.
    #[prost(bytes, tag = 4)]
    schema: Vec<u8>,
    #[prost(uint64, tag = 5)]
    columns: u64,
    #[prost(message, repeated, tag = 6)]
    keys: Vec<SentKey>,
    #[prost(uint64, tag = 7)]
    write_id: u64,
    #[prost(bytes = "bytes", optional, tag = 8)]
    sink: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
struct SentKey {
    #[prost(uint64, tag = 1)]
    column: u64,
    #[prost(bool, tag = 2)]
    descending: bool,
    #[prost(bool, tag = 3)]
    nulls_first: bool,
}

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
        let key = |&(column, SortOptions { descending, nulls_first })| SentKey {
            column: column as u64,
            descending,
            nulls_first,
        };
        let sink = self.sink.clone().filter(|_| matches!(step, Step::Write | Step::Count));
        let sent = SentStep {
            step: step.into(),
            ranges: self.ranges as u64,
            samples: self.samples as u64,
            schema: StreamWriter::try_new(Vec::new(), &self.schema)?.into_inner()?,
            columns: self.columns as u64,
            keys: self.keys.iter().map(key).collect(),
            write_id: self.write_id,
            sink: sink.map(physical_plan_to_bytes).transpose()?,
        };
        out.extend([MAGIC, &sent.encode_to_vec()].concat());
        Ok(())
    }

    /// `None` if the bytes are another node's.
    pub fn decode(bytes: &[u8], context: &TaskContext) -> Option<Result<(Step, Self)>> {
        bytes.strip_prefix(MAGIC).map(|rest| Self::parse(rest, context))
    }

    fn parse(message: &[u8], context: &TaskContext) -> Result<(Step, Self)> {
        let sent = SentStep::decode(message).map_err(|error| internal_datafusion_err!("a step is damaged: {error}"))?;
        let key = |key: &SentKey| (key.column as usize, SortOptions::new(key.descending, key.nulls_first));
        let sort = Self {
            ranges: sent.ranges as usize,
            samples: sent.samples as usize,
            schema: StreamReader::try_new(&sent.schema[..], None)?.schema(),
            columns: sent.columns as usize,
            keys: sent.keys.iter().map(key).collect(),
            write_id: sent.write_id,
            sink: sent.sink.as_ref().map(|sink| physical_plan_from_bytes(sink, context)).transpose()?,
        };
        Ok((sent.step(), sort))
    }
}
