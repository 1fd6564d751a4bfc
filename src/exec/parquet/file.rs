//! Writes one file, from row groups that are still being encoded.

use std::mem;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::object_store::buffered::BufWriter;
use datafusion::physical_plan::metrics::{Count, Time};
use futures::StreamExt;
use futures::channel::mpsc;
use parquet::file::writer::SerializedFileWriter;
use tokio::io::AsyncWriteExt;

use super::footer::NanLeaves;
use super::format::Format;
use super::row_group::{EncodedColumn, RowGroup};
use crate::exec::runtime::joined;

pub enum Message {
    Group(RowGroup),
    Complete,
}

pub struct FileWriter {
    pub format: Arc<Format>,
    pub object: BufWriter,
    pub bytes_written: Count,
    /// The waits for the object store.
    pub store_time: Time,
}

impl FileWriter {
    pub async fn write(mut self, messages: mpsc::UnboundedReceiver<Message>) -> Result<()> {
        match self.write_all_but_end(messages).await {
            Ok(true) => {
                let _timer = self.store_time.timer();
                Ok(self.object.shutdown().await?)
            }
            given_up => {
                // The staging removes what this leaves.
                let _ = self.object.abort().await;
                given_up.map(drop)
            }
        }
    }

    /// Returns whether the file is to be completed.
    async fn write_all_but_end(&mut self, mut messages: mpsc::UnboundedReceiver<Message>) -> Result<bool> {
        let mut file = self.format.file_writer()?;
        let mut nan_leaves = NanLeaves::default();
        loop {
            match messages.next().await {
                None => return Ok(false),
                Some(Message::Complete) => break,
                Some(Message::Group(RowGroup { columns, ticket })) => {
                    let mut encoded = Vec::new();
                    for task in columns {
                        encoded.push(joined(task).await??);
                    }
                    self.append(&mut file, encoded, &mut nan_leaves)?;
                    self.put(mem::take(file.inner_mut())).await?;
                    drop(ticket);
                }
            }
        }
        let metadata = file.finish()?;
        let mut tail = mem::take(file.inner_mut());
        nan_leaves.rewrite_footer(metadata, &mut tail)?;
        self.put(tail).await.map(|()| true)
    }

    fn append(
        &self,
        file: &mut SerializedFileWriter<Vec<u8>>,
        mut columns: Vec<EncodedColumn>,
        nan_leaves: &mut NanLeaves,
    ) -> Result<()> {
        let bytes = columns
            .iter_mut()
            .flat_map(|column| &mut column.chunks)
            .map(|chunk| chunk.close().bytes_written as usize)
            .sum();
        // Growing by steps would copy the group again. The rest is for what the writer has held back.
        file.inner_mut().reserve(bytes + (16 << 10));
        let mut group = file.next_row_group()?;
        for (column, field) in columns.into_iter().zip(&self.format.columns) {
            for (mut chunk, leaf) in column.chunks.into_iter().zip(field.leaves.clone()) {
                if column.has_nan {
                    nan_leaves.record(leaf, chunk.close());
                }
                chunk.append_to(&mut group)?;
            }
        }
        group.close()?;
        self.bytes_written.add(bytes);
        Ok(())
    }

    async fn put(&mut self, bytes: Vec<u8>) -> Result<()> {
        let _timer = self.store_time.timer();
        Ok(self.object.put(bytes.into()).await?)
    }
}
