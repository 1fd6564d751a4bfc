//! Sorts buffers that are already on the GPU.
//!
//! Each function takes cudarc's stream and slices with the feature `cudarc`, and cust's with the feature `cust`. They must
//! belong to a device's primary context, which is the one that both crates open by default.
//!
//! The work runs on the caller's stream, after what is queued there, and is done when the function
//! returns. The thread keeps its current context. No data is copied to the host: only a few counters are. Scratch memory, about as much
//! as the input, comes from the pool that [`set_device_memory_cap`](crate::set_device_memory_cap) caps.
//!
//! ```no_run
//! # #[cfg(feature = "cudarc")] {
//! use datafusion_gpu_sort::on_device::{Algorithm, cudarc::driver::CudaContext, sort_pairs};
//!
//! let stream = CudaContext::new(0)?.default_stream();
//! let mut keys = stream.clone_htod(&[2.5f32, -1.0, 2.5, 0.0])?;
//! let mut indices = stream.clone_htod(&[0u32, 1, 2, 3])?;
//! sort_pairs(&*stream, &mut keys, &mut indices, Algorithm::Auto)?;
//! assert_eq!(stream.clone_dtoh(&indices)?, [1, 3, 0, 2]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bindings;
mod calls;
mod error;
#[cfg(all(test, feature = "emulator"))]
mod tests;
#[cfg(feature = "cudarc")]
mod with_cudarc;
#[cfg(feature = "cust")]
mod with_cust;

/// The version of cudarc whose types these functions take.
#[cfg(feature = "cudarc")]
pub use cudarc;
/// The version of cust whose types these functions take.
#[cfg(feature = "cust")]
pub use cust;

pub use self::bindings::{DeviceSlice, DeviceSliceMut, DeviceStream, SortKey};
use self::calls::Call;
pub use self::error::Error;
pub use crate::algorithm::Algorithm;

/// Sorts `keys` in ascending order, and moves each of `values` with its key. Equal keys keep their order.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")] {
/// use datafusion_gpu_sort::on_device::{Algorithm, cudarc::driver::CudaContext, sort_pairs};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let (mut keys, mut values) = (stream.clone_htod(&[7i64, -1, 7, 0])?, stream.clone_htod(&[0u32, 1, 2, 3])?);
/// sort_pairs(&*stream, &mut keys, &mut values, Algorithm::Radix)?;
/// assert_eq!(stream.clone_dtoh(&values)?, [1, 3, 0, 2]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the lengths differ or exceed 2^31, or [`Algorithm::Bitonic`] gets more keys than it takes.
pub fn sort_pairs<K: SortKey, S: DeviceStream>(
    stream: &S,
    keys: &mut impl DeviceSliceMut<K, S>,
    values: &mut impl DeviceSliceMut<u32, S>,
    algorithm: Algorithm,
) -> Result<(), Error> {
    Call::run(stream, |call| call.sort_pairs(K::ENCODING, keys.span_mut(stream)?, values.span_mut(stream)?, algorithm))
}

/// Sorts the pairs of each segment, from `offsets[i]` up to `offsets[i + 1]`, as [`sort_pairs`] does.
/// Pairs in no segment stay as they are.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")] {
/// use datafusion_gpu_sort::on_device::{cudarc::driver::CudaContext, sort_segments};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let (mut keys, mut values) = (stream.clone_htod(&[9u32, 8, 2, 1])?, stream.clone_htod(&[0u32, 1, 2, 3])?);
/// sort_segments(&*stream, &mut keys, &mut values, &stream.clone_htod(&[0u32, 2, 4])?)?;
/// assert_eq!(stream.clone_dtoh(&keys)?, [8, 9, 1, 2]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the lengths differ, or the offsets fall or pass the end of the keys. Nothing is sorted then.
pub fn sort_segments<K: SortKey, S: DeviceStream>(
    stream: &S,
    keys: &mut impl DeviceSliceMut<K, S>,
    values: &mut impl DeviceSliceMut<u32, S>,
    offsets: &impl DeviceSlice<u32, S>,
) -> Result<(), Error> {
    Call::run(stream, |call| {
        call.sort_segments(K::ENCODING, keys.span_mut(stream)?, values.span_mut(stream)?, offsets.span(stream)?)
    })
}

/// Merges sorted runs that lie end to end, from `offsets[i]` up to `offsets[i + 1]`. Equal keys keep
/// their order. If a run is not sorted, the pairs that result may be anything.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")] {
/// use datafusion_gpu_sort::on_device::{cudarc::driver::CudaContext, merge};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let (mut keys, mut values) = (stream.clone_htod(&[1u32, 8, 2, 9])?, stream.clone_htod(&[0u32, 1, 2, 3])?);
/// merge(&*stream, &mut keys, &mut values, &[0, 2, 4])?;
/// assert_eq!(stream.clone_dtoh(&keys)?, [1, 2, 8, 9]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the lengths differ, or the offsets do not ascend from 0 to the number of keys.
pub fn merge<K: SortKey, S: DeviceStream>(
    stream: &S,
    keys: &mut impl DeviceSliceMut<K, S>,
    values: &mut impl DeviceSliceMut<u32, S>,
    offsets: &[usize],
) -> Result<(), Error> {
    Call::run(stream, |call| call.merge(K::ENCODING, keys.span_mut(stream)?, values.span_mut(stream)?, offsets))
}

/// Sets `out[i] = records[indices[i]]`, for records of any size. `examples/sort_records.rs` sorts
/// structs by one field with this.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")] {
/// use datafusion_gpu_sort::on_device::{cudarc::driver::CudaContext, gather};
///
/// let stream = CudaContext::new(0)?.default_stream();
/// let (records, mut out) = (stream.clone_htod(&[1.5f64, 2.5])?, stream.alloc_zeros::<f64>(3)?);
/// gather(&*stream, &records, &stream.clone_htod(&[1u32, 1, 0])?, &mut out)?;
/// assert_eq!(stream.clone_dtoh(&out)?, [2.5, 2.5, 1.5]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If `out` and `indices` differ in length, or an index is out of range. Then `out` may be partly written.
pub fn gather<T: Copy, S: DeviceStream>(
    stream: &S,
    records: &impl DeviceSlice<T, S>,
    indices: &impl DeviceSlice<u32, S>,
    out: &mut impl DeviceSliceMut<T, S>,
) -> Result<(), Error> {
    Call::run(stream, |call| call.gather(records.span(stream)?, indices.span(stream)?, out.span_mut(stream)?))
}
