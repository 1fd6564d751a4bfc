//! The device-level calls over plain addresses: their checks, and the way back into the caller's buffers.

use super::bindings::DeviceStream;
use super::{Algorithm, Error};
use crate::algorithm::{self, BITONIC_MAX_KEYS, KeyEncoding, MAX_ROWS, Pairs, Records};
use crate::device::{DeviceChoice, DeviceResult, Gpu, GpuClient, MemoryLimits, Stream, Workspace};

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidArgument(complaint())) }
}

fn require_countable(name: &str, records: Records) -> Result<(), Error> {
    require(records.count <= MAX_ROWS, || {
        format!("there are {} {name}, and at most {MAX_ROWS} are taken", records.count)
    })
}

/// One call on one stream. The stream's drop waits for its work, so no buffer is in use after it.
///
/// Invariant: every [`Records`] that it is given is a buffer on its device, which the caller has borrowed for the call.
pub(super) struct Call(pub Stream);

impl Call {
    /// Runs `work` on `stream`, and leaves the thread with the CUDA context that it had.
    pub fn run(stream: &impl DeviceStream, work: impl FnOnce(&Self) -> Result<(), Error>) -> Result<(), Error> {
        let (ordinal, handle) = stream.in_primary_context()?;
        let gpu = Gpu::open(DeviceChoice::Ordinal(ordinal))?;
        let workspace = Workspace::brief(&GpuClient::new(gpu, MemoryLimits::default()));
        // cudarc makes its context current when it is asked for an address, unless that is so already.
        // SAFETY: the stream is of that device's primary context, as the workspace is, and it is borrowed
        // until the call is dropped.
        gpu.with_context(|| work(&Self(unsafe { Stream::borrowed(&workspace, handle) })))?
    }

    pub fn sort_pairs(
        &self,
        encoding: KeyEncoding,
        keys: Records,
        values: Records,
        algorithm: Algorithm,
    ) -> Result<(), Error> {
        require(algorithm != Algorithm::Bitonic || keys.count <= BITONIC_MAX_KEYS, || {
            format!("the bitonic sort takes at most {BITONIC_MAX_KEYS} keys, not {}", keys.count)
        })?;
        self.in_place(encoding, keys, values, |pairs| algorithm::sort(&self.0, pairs, algorithm))
    }

    pub fn sort_segments(
        &self,
        encoding: KeyEncoding,
        keys: Records,
        values: Records,
        offsets: Records,
    ) -> Result<(), Error> {
        require_countable("offsets", offsets)?;
        let mut are_valid = true;
        self.in_place(encoding, keys, values, |mut pairs| {
            if let Some(segments) = offsets.count.checked_sub(1) {
                // SAFETY: by the call's invariant, `offsets` has a value more than there are segments.
                are_valid = unsafe { algorithm::sort_segments(&self.0, &mut pairs, offsets.start, segments) }?;
            }
            Ok(pairs)
        })?;
        require(are_valid, || format!("the segment offsets must not fall, nor pass the {} keys", keys.count))
    }

    pub fn merge(&self, encoding: KeyEncoding, keys: Records, values: Records, offsets: &[usize]) -> Result<(), Error> {
        let are_valid = offsets.first() == Some(&0) && offsets.last() == Some(&keys.count) && offsets.is_sorted();
        require(are_valid, || format!("the run offsets must ascend from 0 to the {} keys", keys.count))?;
        let offsets = offsets.iter().map(|&offset| offset as u32).collect();
        self.in_place(encoding, keys, values, |pairs| algorithm::merge_runs(&self.0, pairs, offsets))
    }

    pub fn gather(&self, records: Records, indices: Records, out: Records) -> Result<(), Error> {
        require_countable("records", records)?;
        require(indices.count == out.count, || {
            format!("there are {} indices, but room for {}", indices.count, out.count)
        })?;
        // SAFETY: by the call's invariant, and there is an index for each output record.
        let in_range = unsafe { algorithm::gather_records(&self.0, records, indices.start, out) }?;
        require(in_range, || format!("an index is not below the {} records", records.count))
    }

    /// Runs `sort` on the keys as unsigned ones, and brings its result back if it ends up in scratch memory.
    fn in_place(
        &self,
        encoding: KeyEncoding,
        keys: Records,
        values: Records,
        sort: impl FnOnce(Pairs) -> DeviceResult<Pairs>,
    ) -> Result<(), Error> {
        require_countable("keys", keys)?;
        require(keys.count == values.count, || format!("there are {} keys, but {} values", keys.count, values.count))?;
        let stream = &self.0;
        // SAFETY: by the call's invariant. The public functions borrow both buffers mutably.
        let borrow =
            |records: Records| unsafe { stream.workspace().borrow(records.start, records.count * records.bytes_each) };
        let bits = 8 * keys.bytes_each as u32;
        let pairs = Pairs { keys: borrow(keys), values: borrow(values), numbered: false, count: keys.count, bits };

        encoding.encode(stream, &pairs)?;
        let sorted = sort(pairs)?;
        encoding.decode(stream, &sorted)?;
        for (from, to) in [(&sorted.keys, keys), (&sorted.values, values)] {
            if from.ptr() != to.start {
                stream.copy(from.ptr(), to.start, from.bytes())?;
            }
        }
        Ok(stream.synchronize()?)
    }
}
