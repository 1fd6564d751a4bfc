//! Takes the bounds that hide a NaN out of the footers that the stock Parquet sink writes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::object_store::{self, MultipartUpload, PutPayload, PutResult, UploadPart};
use futures::{FutureExt, future};

use crate::exec::parquet::{may_hold_nan, remove_float_bounds};
use crate::table::contains_type;

/// So much of a file's end is held back. That is room for the footer of about 100,000 column chunks.
const TAIL_BYTES: usize = 16 << 20;

/// The fields with floats: their index, their name, and whether the sink has been given a NaN in them.
#[derive(Debug)]
pub struct NanFields(Vec<(usize, String, AtomicBool)>);

impl NanFields {
    /// `None` if there are no floats.
    pub fn new(schema: &Schema) -> Option<Arc<Self>> {
        let fields = schema.fields().iter().enumerate();
        let floats = fields.filter(|(_, field)| contains_type(field.data_type(), &DataType::is_floating));
        let floats: Vec<_> =
            floats.map(|(index, field)| (index, field.name().clone(), AtomicBool::new(false))).collect();
        (!floats.is_empty()).then(|| Arc::new(Self(floats)))
    }

    /// Each batch passes here before the sink gets it, and so before its file can end.
    pub fn notice(&self, batch: &RecordBatch) {
        for (index, _, has_nan) in &self.0 {
            if !has_nan.load(Relaxed) && may_hold_nan(batch.column(*index)) {
                has_nan.store(true, Relaxed);
            }
        }
    }

    pub fn correct(self: &Arc<Self>, file: Box<dyn MultipartUpload>) -> Box<dyn MultipartUpload> {
        Box::new(HeldTail { file, fields: Arc::clone(self), tail: VecDeque::new(), tail_bytes: 0 })
    }
}

#[derive(Debug)]
struct HeldTail {
    file: Box<dyn MultipartUpload>,
    fields: Arc<NanFields>,
    tail: VecDeque<PutPayload>,
    tail_bytes: usize,
}

#[async_trait]
impl MultipartUpload for HeldTail {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.tail_bytes += part.content_length();
        self.tail.push_back(part);
        let Some(oldest) = self.tail.pop_front_if(|oldest| self.tail_bytes - oldest.content_length() >= TAIL_BYTES)
        else {
            return future::ok(()).boxed();
        };
        self.tail_bytes -= oldest.content_length();
        self.file.put_part(oldest)
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let with_nan = self.fields.0.iter().filter(|(.., has_nan)| has_nan.load(Relaxed));
        let with_nan: Vec<_> = with_nan.map(|(_, name, _)| name.as_str()).collect();
        if let Some(part_bytes) = self.tail.front().map(PutPayload::content_length).filter(|_| !with_nan.is_empty()) {
            let is_one_part = self.tail.len() == 1;
            let mut tail = self.tail.drain(..).flatten().collect::<Vec<_>>().concat();
            remove_float_bounds(&mut tail, &with_nan)
                .map_err(|error| object_store::Error::Generic { store: "staging", source: error.into() })?;
            // Some stores want all parts but the last to have one size.
            let parts = tail.chunks(if is_one_part { tail.len() } else { part_bytes });
            self.tail = parts.map(|part| part.to_vec().into()).collect();
        }
        future::try_join_all(self.tail.drain(..).map(|part| self.file.put_part(part)).collect::<Vec<_>>()).await?;
        self.file.complete().await
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.file.abort().await
    }
}
