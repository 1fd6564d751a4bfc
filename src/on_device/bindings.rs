//! The streams, buffers and key types that the device-level functions take.

use super::Error;
use crate::algorithm::{KeyEncoding, Records};
use crate::device::DevicePtr;

/// A type of key: `u32`, `i32`, `f32`, `u64`, `i64` or `f64`. Floats sort in IEEE total order.
///
/// [`DeviceStream`] has an example.
pub trait SortKey: sealed::Key {}

/// cudarc's `CudaStream`, or cust's `Stream`.
///
/// These four traits let one function serve both crates, and every type of key:
///
/// ```
/// use datafusion_gpu_sort::on_device::{Algorithm, DeviceSliceMut, DeviceStream, Error, SortKey, sort_pairs};
///
/// fn sort<K: SortKey, S: DeviceStream>(
///     stream: &S,
///     keys: &mut impl DeviceSliceMut<K, S>,
///     values: &mut impl DeviceSliceMut<u32, S>,
/// ) -> Result<(), Error> {
///     sort_pairs(stream, keys, values, Algorithm::Auto)
/// }
/// ```
pub trait DeviceStream: sealed::Stream {}

/// Values of `T` on the device, of the same crate as the stream `S`: cudarc's slices and views, or
/// cust's `DeviceBuffer` and `DeviceSlice`.
///
/// [`DeviceStream`] has an example.
pub trait DeviceSlice<T, S>: sealed::Slice<T, S> {}

/// A [`DeviceSlice`] that can be written.
///
/// [`DeviceStream`] has an example.
pub trait DeviceSliceMut<T, S>: sealed::SliceMut<T, S> {}

impl<K: sealed::Key> SortKey for K {}
impl<S: sealed::Stream> DeviceStream for S {}
impl<T, S, B: sealed::Slice<T, S>> DeviceSlice<T, S> for B {}
impl<T, S, B: sealed::SliceMut<T, S>> DeviceSliceMut<T, S> for B {}

pub(super) mod sealed {
    use super::{Error, KeyEncoding, Records};

    pub trait Key {
        const ENCODING: KeyEncoding;
    }

    pub trait Stream {
        /// The device's ordinal and the `CUstream`, or an error if the context is another.
        fn in_primary_context(&self) -> Result<(u16, usize), Error>;
    }

    pub trait Slice<T, S> {
        /// Fails unless the memory is of the stream's context.
        fn span(&self, stream: &S) -> Result<Records, Error>;
    }

    pub trait SliceMut<T, S> {
        fn span_mut(&mut self, stream: &S) -> Result<Records, Error>;
    }
}

macro_rules! keys {
    ($($key:ty: $encoding:ident),*) => {$(
        impl sealed::Key for $key {
            const ENCODING: KeyEncoding = KeyEncoding::$encoding;
        }
    )*};
}
keys!(u32: Unsigned, u64: Unsigned, i32: Signed, i64: Signed, f32: Float, f64: Float);

pub(super) fn in_primary(is_primary: bool, ordinal: u16, handle: usize) -> Result<(u16, usize), Error> {
    let other = || Error::InvalidArgument("the stream is not of a device's primary context".into());
    is_primary.then_some((ordinal, handle)).ok_or_else(other)
}

/// `address` is asked for only if the context is right.
pub(super) fn records<T>(in_context: bool, count: usize, address: impl FnOnce() -> u64) -> Result<Records, Error> {
    let other = || Error::InvalidArgument("a buffer is of another context than the stream".into());
    in_context
        .then(|| Records { start: DevicePtr::new(address()), count, bytes_each: size_of::<T>() })
        .ok_or_else(other)
}
