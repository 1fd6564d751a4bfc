//! cudarc's streams and slices.

use cudarc::driver::CudaStream;

use super::bindings::{in_primary, records, sealed};
use super::error::Error;
use crate::algorithm::Records;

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
