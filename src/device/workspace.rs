//! The device memory of one pass through the GPU.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::Block;
use super::quota::{Claim, Limit, Quota};
use super::{DevicePtr, DeviceResult, Gpu, HostBuffer, Tenant, uncached};

#[derive(Default)]
struct Activity {
    streams: usize,
    retired: Vec<Block>,
}

/// Owns what one sort allocates, until the device is surely done with it.
///
/// A dropped [`DeviceBuffer`] may still be named by queued work, so it is only retired. Retired
/// buffers return to the pool when the workspace's one remaining stream synchronizes, or when the
/// workspace is dropped. Every stream holds the workspace, and synchronizes when dropped itself.
pub struct Workspace {
    pub(super) gpu: &'static Gpu,
    pub(super) tenant: Arc<Tenant>,
    device_quota: Arc<Quota>,
    activity: Mutex<Activity>,
}

impl Workspace {
    pub(super) fn new(tenant: &Arc<Tenant>, device_quota: Arc<Quota>) -> Arc<Self> {
        Arc::new(Self { gpu: tenant.gpu, tenant: Arc::clone(tenant), device_quota, activity: Mutex::default() })
    }

    /// The contents are undefined.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> DeviceResult<DeviceBuffer> {
        let block = self.gpu.device_pool.allocate(bytes, &self.device_quota)?;
        Ok(DeviceBuffer { ptr: DevicePtr(block.address()), bytes, block: Some(block), workspace: Arc::clone(self) })
    }

    /// Memory of the caller's, which it keeps until the workspace's streams have synchronized.
    pub fn borrow(self: &Arc<Self>, ptr: DevicePtr, bytes: usize) -> DeviceBuffer {
        DeviceBuffer { ptr, bytes, block: None, workspace: Arc::clone(self) }
    }

    /// Pinned, unless a limit on that is reached.
    pub fn allocate_host(&self, len: usize) -> DeviceResult<HostBuffer> {
        let pinned = self.gpu.pinned_pool.allocate(len, &self.tenant.pinned_quota);
        pinned.map_or_else(|_| self.allocate_pageable(len), |block| Ok(HostBuffer { block, len }))
    }

    /// The same bytes, in a buffer that a consumer may keep for as long as it likes without starving
    /// transfers of pinned memory.
    pub fn make_lendable(&self, buffer: HostBuffer) -> DeviceResult<HostBuffer> {
        if buffer.block.leaves_headroom() {
            return Ok(buffer);
        }
        let mut copy = self.allocate_pageable(buffer.len())?;
        uncached::copy(&mut copy, &buffer);
        uncached::publish();
        Ok(copy)
    }

    fn allocate_pageable(&self, len: usize) -> DeviceResult<HostBuffer> {
        let unlimited = Quota::new(usize::MAX, Limit::NONE, Claim::None);
        Ok(HostBuffer { block: self.gpu.pageable_pool.allocate(len, &unlimited)?, len })
    }

    pub(super) fn stream_opened(&self) {
        self.activity.lock().streams += 1;
    }

    pub(super) fn stream_closed(&self) {
        self.activity.lock().streams -= 1;
    }

    /// The buffers that are free once the calling stream has synchronized.
    pub(super) fn take_reclaimable(&self) -> Vec<Block> {
        let mut activity = self.activity.lock();
        if activity.streams == 1 { mem::take(&mut activity.retired) } else { Vec::new() }
    }
}

/// Device memory. It may be dropped while work that uses it is still queued.
pub struct DeviceBuffer {
    ptr: DevicePtr,
    bytes: usize,
    /// Absent if the memory is borrowed.
    block: Option<Block>,
    workspace: Arc<Workspace>,
}

impl DeviceBuffer {
    pub fn ptr(&self) -> DevicePtr {
        self.ptr
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of the element at `index`, if the buffer holds values of `T`.
    pub fn element<T>(&self, index: usize) -> DevicePtr {
        self.ptr.offset(index * size_of::<T>())
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.workspace.activity.lock().retired.extend(self.block.take());
    }
}
