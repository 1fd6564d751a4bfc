//! The streams, buffers and key types that the device-level functions take.

use cudarc::driver::CudaStream;

use super::Error;
use crate::algorithm::{KeyEncoding, Records};
use crate::device::DevicePtr;

/// A type of key: `u32`, `i32`, `f32`, `u64`, `i64` or `f64`. Floats sort in IEEE total order.
pub trait SortKey: sealed::Key {}

/// cudarc's `CudaStream`, or cust's `Stream`.
pub trait DeviceStream: sealed::Stream {}

/// Values of `T` on the device, of the same crate as the stream `S`: cudarc's slices and views, or
/// cust's `DeviceBuffer` and `DeviceSlice`.
pub trait DeviceSlice<T, S>: sealed::Slice<T, S> {}

/// A [`DeviceSlice`] that can be written.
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

fn in_primary(is_primary: bool, ordinal: u16, handle: usize) -> Result<(u16, usize), Error> {
    let other = || Error::InvalidArgument("the stream is not of a device's primary context".into());
    is_primary.then_some((ordinal, handle)).ok_or_else(other)
}

/// `address` is asked for only if the context is right.
fn records<T>(in_context: bool, count: usize, address: impl FnOnce() -> u64) -> Result<Records, Error> {
    let other = || Error::InvalidArgument("a buffer is of another context than the stream".into());
    in_context
        .then(|| Records { start: DevicePtr::new(address()), count, bytes_each: size_of::<T>() })
        .ok_or_else(other)
}

impl sealed::Stream for CudaStream {
    fn in_primary_context(&self) -> Result<(u16, usize), Error> {
        in_primary(self.context().is_primary(), self.context().ordinal() as u16, self.cu_stream() as usize)
    }
}

// Asking for the address makes the stream wait for the slice's other users. The guard that would
// tell later users of this work can go at once, because the work is over before they get the slice.
impl<T, B: cudarc::driver::DevicePtr<T>> sealed::Slice<T, CudaStream> for B {
    fn span(&self, stream: &CudaStream) -> Result<Records, Error> {
        let in_context = self.stream().context().cu_ctx() == stream.context().cu_ctx();
        records::<T>(in_context, self.len(), || self.device_ptr(stream).0)
    }
}

impl<T, B: cudarc::driver::DevicePtrMut<T>> sealed::SliceMut<T, CudaStream> for B {
    fn span_mut(&mut self, stream: &CudaStream) -> Result<Records, Error> {
        let in_context = self.stream().context().cu_ctx() == stream.context().cu_ctx();
        records::<T>(in_context, self.len(), || self.device_ptr_mut(stream).0)
    }
}

#[cfg(feature = "cust")]
mod with_cust {
    use std::ptr;

    use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};
    use cust::stream::Stream;
    use cust::sys::{self, CUpointer_attribute as Attribute, CUresult::CUDA_SUCCESS};

    use super::{Error, Records, in_primary, records, sealed};

    /// cust's types do not know their context, but the driver does.
    fn context_of(stream: &Stream) -> Result<(sys::CUcontext, sys::CUdevice), Error> {
        let (mut context, mut device) = (ptr::null_mut(), 0);
        // SAFETY: the stream is live, each call writes only to its local, and what is pushed is popped.
        let found = unsafe {
            sys::cuStreamGetCtx(stream.as_inner(), &mut context) == CUDA_SUCCESS
                && sys::cuCtxPushCurrent_v2(context) == CUDA_SUCCESS
                && [sys::cuCtxGetDevice(&mut device), sys::cuCtxPopCurrent_v2(&mut context)] == [CUDA_SUCCESS; 2]
        };
        found.then_some((context, device)).ok_or_else(|| Error::Device("the stream's context is gone".into()))
    }

    impl sealed::Stream for Stream {
        fn in_primary_context(&self) -> Result<(u16, usize), Error> {
            let ((context, device), mut primary) = (context_of(self)?, ptr::null_mut());
            // SAFETY: writes only to the local, and releases what it retained.
            unsafe {
                if sys::cuDevicePrimaryCtxRetain(&mut primary, device) == CUDA_SUCCESS {
                    sys::cuDevicePrimaryCtxRelease_v2(device);
                }
            }
            in_primary(context == primary, device as u16, self.as_inner() as usize)
        }
    }

    fn span<T: DeviceCopy>(slice: &DeviceSlice<T>, stream: &Stream) -> Result<Records, Error> {
        let ((context, device), address) = (context_of(stream)?, slice.as_device_ptr().as_raw());
        let (mut owner, mut ordinal): (sys::CUcontext, sys::CUdevice) = (ptr::null_mut(), -1);
        // SAFETY: each attribute has the type of the local that it is written to.
        unsafe {
            sys::cuPointerGetAttribute((&raw mut owner).cast(), Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, address);
            sys::cuPointerGetAttribute(
                (&raw mut ordinal).cast(),
                Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                address,
            );
        }
        // Stream-ordered allocations belong to a device, and to no context.
        let in_context = slice.is_empty() || owner == context || (owner.is_null() && ordinal == device);
        records::<T>(in_context, slice.len(), || address)
    }

    macro_rules! slices {
        ($($slice:ident),*) => {$(
            impl<T: DeviceCopy> sealed::Slice<T, Stream> for $slice<T> {
                fn span(&self, stream: &Stream) -> Result<Records, Error> {
                    span(self, stream)
                }
            }

            impl<T: DeviceCopy> sealed::SliceMut<T, Stream> for $slice<T> {
                fn span_mut(&mut self, stream: &Stream) -> Result<Records, Error> {
                    span(self, stream)
                }
            }
        )*};
    }
    slices!(DeviceBuffer, DeviceSlice);
}
