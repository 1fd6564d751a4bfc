//! cust's streams and buffers.

use std::ptr;

use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};
use cust::stream::Stream;
use cust::sys::{self, CUpointer_attribute as Attribute, CUresult::CUDA_SUCCESS};

use super::bindings::{in_primary, records, sealed};
use super::error::Error;
use crate::algorithm::Records;

/// cust's types do not know their context, but the driver does.
fn context_of(stream: &Stream) -> Result<(sys::CUcontext, sys::CUdevice), Error> {
    let mut context = ptr::null_mut();
    let mut device = 0;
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
        let (context, device) = context_of(self)?;
        let mut primary = ptr::null_mut();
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
    let (context, device) = context_of(stream)?;
    let address = slice.as_device_ptr().as_raw();
    let mut owner: sys::CUcontext = ptr::null_mut();
    let mut ordinal: sys::CUdevice = -1;
    // SAFETY: each attribute has the type of the local that it is written to.
    unsafe {
        sys::cuPointerGetAttribute((&raw mut owner).cast(), Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, address);
        sys::cuPointerGetAttribute((&raw mut ordinal).cast(), Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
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
