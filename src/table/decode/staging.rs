//! Brings column chunks to the device, still encoded.

use std::io;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::arrays::PageWriter;
use super::chunk::StoredChunk;
use super::columns::Destination;
use super::format::ValueFormat;
use super::page::Pages;
use crate::device::{DeviceBuffer, Stream};
use crate::table::error::{TableError, TableResult, invalid};

/// Invariant: its pages lie within `buffer`, and have the rows of its destination.
pub struct StagedChunk {
    pub(super) buffer: Arc<DeviceBuffer>,
    pub(super) format: ValueFormat,
    pub(super) pages: Pages,
    pub(super) to: Destination,
    pub uploaded_bytes: usize,
}

impl StagedChunk {
    pub fn page_count(&self) -> usize {
        self.pages.dictionary.iter().chain(&self.pages.data).count()
    }

    /// The bytes of its pages after decompression.
    pub fn unpacked_bytes(&self) -> usize {
        self.pages.dictionary.iter().chain(&self.pages.data).map(|page| page.body.size).sum()
    }
}

/// Uploads `chunks` together, whose bytes `read` fills in by index. The `parquet` crate has to decode those that come back as `None`.
pub fn stage_stored(
    stream: &Stream,
    chunks: &[StoredChunk],
    mut read: impl FnMut(usize, &mut [u8]) -> io::Result<()>,
) -> TableResult<Vec<Option<StagedChunk>>> {
    let mut stored = stream.workspace().allocate_host(chunks.iter().map(StoredChunk::stored_bytes).sum())?;
    let buffer = Arc::new(stream.allocate::<u8>(stored.len())?);
    let mut staged = Vec::new();
    let mut start = 0;
    for (index, chunk) in chunks.iter().enumerate() {
        let range = start..start + chunk.stored_bytes();
        start = range.end;
        read(index, &mut stored[range.clone()]).map_err(|error| TableError::LeftToCpu(error.to_string()))?;
        let headers = chunk.read_headers(&stored, range.clone());
        let headers = headers.ok_or_else(|| TableError::LeftToCpu("a Parquet page's header is unusual".into()))?;

        let found = match chunk.as_stored(&stored, &headers) {
            Some(pages) => Some((pages, Arc::clone(&buffer), range.len())),
            None => match chunk.decompressed(&stored[range], &headers) {
                Some((pages, pieces)) => {
                    let own = upload(stream, &pieces)?;
                    Some((pages, Arc::clone(&own), own.bytes()))
                }
                None => None,
            },
        };
        let StoredChunk { format, to, .. } = *chunk;
        staged.push(found.map(|(pages, buffer, uploaded_bytes)| StagedChunk {
            buffer,
            format,
            pages,
            to,
            uploaded_bytes,
        }));
    }
    if Arc::strong_count(&buffer) > 1 {
        stream.upload(&stored, buffer.ptr())?;
    }
    Ok(staged)
}

/// For consecutive arrays that the host has decoded.
pub fn stage_arrays(
    stream: &Stream,
    data_type: &DataType,
    arrays: &[ArrayRef],
    to: Destination,
) -> TableResult<StagedChunk> {
    if arrays.iter().any(|array| array.data_type() != data_type)
        || arrays.iter().map(|it| it.len()).sum::<usize>() != to.rows
    {
        return Err(invalid("the arrays do not fit their rows of the column"));
    }
    let mut writer = PageWriter::new(data_type)?;
    arrays.iter().try_for_each(|array| writer.add_array(array))?;
    stage_written(stream, writer, to)
}

/// For rows that all have the one value of `constant`.
pub fn stage_constant(stream: &Stream, constant: &ArrayRef, to: Destination) -> TableResult<StagedChunk> {
    let mut writer = PageWriter::new(constant.data_type())?;
    writer.add_constant(constant, to.rows)?;
    stage_written(stream, writer, to)
}

fn stage_written(stream: &Stream, writer: PageWriter, to: Destination) -> TableResult<StagedChunk> {
    let PageWriter { format, pages, bytes } = writer;
    Ok(StagedChunk { buffer: upload(stream, &[&bytes])?, format, pages, to, uploaded_bytes: bytes.len() })
}

fn upload(stream: &Stream, pieces: &[impl AsRef<[u8]>]) -> TableResult<Arc<DeviceBuffer>> {
    let mut joined = stream.workspace().allocate_host(pieces.iter().map(|piece| piece.as_ref().len()).sum())?;
    let mut end = 0;
    for piece in pieces.iter().map(AsRef::as_ref) {
        joined[end..][..piece.len()].copy_from_slice(piece);
        end += piece.len();
    }
    Ok(Arc::new(stream.write(&joined)?))
}
