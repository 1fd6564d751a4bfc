//! Reads a result file as the Flight messages that it already is.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use arrow_flight::FlightData;
use bytes::Bytes;
use datafusion::arrow::ipc::{MessageHeader, root_as_message};
use futures::{Stream, stream};
use tokio::io::AsyncReadExt;

/// Ballista's own service cuts batches to this size, so every client takes it.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
/// Each message of an IPC stream starts with this, and then the length of its header.
const CONTINUATION: [u8; 4] = [0xff; 4];
const PREFIX_BYTES: usize = 8;

#[derive(Clone, Copy)]
struct MessageSize {
    header: usize,
    body: usize,
}

/// A whole IPC stream whose messages any client of Ballista can decode.
pub struct StoredStream {
    file: File,
    messages: Vec<MessageSize>,
}

impl StoredStream {
    /// It blocks. `None` for any other file: one that is missing or cut short, or has large batches or dictionaries.
    pub fn open(path: &Path) -> Option<Self> {
        let (mut file, mut messages) = (File::open(path).ok()?, Vec::new());
        loop {
            let mut prefix = [[0; 4]; 2];
            file.read_exact(prefix.as_flattened_mut()).ok().filter(|()| prefix[0] == CONTINUATION)?;
            let header_bytes = u32::from_le_bytes(prefix[1]) as usize;
            if header_bytes == 0 {
                return file.rewind().ok().map(|()| Self { file, messages });
            }
            let mut header = (header_bytes <= MAX_MESSAGE_BYTES).then(|| vec![0; header_bytes])?;
            file.read_exact(&mut header).ok()?;
            let message = root_as_message(&header).ok()?;
            let expected = if messages.is_empty() { MessageHeader::Schema } else { MessageHeader::RecordBatch };
            let body = usize::try_from(message.bodyLength()).ok()?;
            (message.header_type() == expected && body <= MAX_MESSAGE_BYTES - header_bytes).then_some(())?;
            file.seek_relative(message.bodyLength()).ok()?;
            messages.push(MessageSize { header: header_bytes, body });
        }
    }

    pub fn into_messages(self) -> impl Stream<Item = io::Result<FlightData>> {
        let unread = (tokio::fs::File::from_std(self.file), self.messages.into_iter());
        stream::try_unfold(unread, |(mut file, mut messages)| async move {
            let Some(MessageSize { header, body }) = messages.next() else { return Ok(None) };
            let mut bytes = vec![0; PREFIX_BYTES + header + body];
            file.read_exact(&mut bytes).await?;
            let mut data_header = Bytes::from(bytes).split_off(PREFIX_BYTES);
            let data_body = data_header.split_off(header);
            Ok(Some((FlightData { data_header, data_body, ..FlightData::default() }, (file, messages))))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use arrow_flight::utils::flight_data_to_batches;
    use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch, StringViewArray};
    use datafusion::arrow::datatypes::Int8Type;
    use datafusion::arrow::ipc::CompressionType;
    use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
    use futures::TryStreamExt;

    use super::*;

    fn batch(column: ArrayRef) -> RecordBatch {
        RecordBatch::try_from_iter_with_nullable([("column", column, true)]).unwrap()
    }

    fn encoded(batches: &[RecordBatch], codec: Option<CompressionType>) -> Vec<u8> {
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options).unwrap();
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        writer.into_inner().unwrap()
    }

    fn open(bytes: &[u8]) -> Option<StoredStream> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        StoredStream::open(file.path())
    }

    #[tokio::test]
    async fn the_messages_decode_to_the_batches_that_were_written() {
        let texts = |rows: usize| (0..rows).map(|row| (row % 7 > 0).then(|| "text ".repeat(row % 5)));
        let batches = [1000, 0, 3].map(|rows| batch(Arc::new(texts(rows).collect::<StringViewArray>())));
        for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
            let messages: Vec<_> =
                open(&encoded(&batches, codec)).unwrap().into_messages().try_collect().await.unwrap();
            assert_eq!(flight_data_to_batches(&messages).unwrap(), batches);
        }
    }

    #[test]
    fn large_batches_dictionaries_and_files_that_are_cut_short_are_left_to_ballista() {
        let numbers = |rows: i64| encoded(&[batch(Arc::new(Int64Array::from_iter_values(0..rows)))], None);
        assert!(open(&numbers(200_000)).is_some() && open(&numbers(300_000)).is_none());
        let words: DictionaryArray<Int8Type> = ["a", "b"].into_iter().collect();
        assert!(open(&encoded(&[batch(Arc::new(words))], None)).is_none());
        let whole = numbers(3);
        assert!((0..whole.len()).all(|length| open(&whole[..length]).is_none()));
    }
}
