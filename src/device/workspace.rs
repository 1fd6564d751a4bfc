//! The device memory of one pass through the GPU.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::address::DevicePtr;
use super::budget::{Budget, Tenure};
use super::client::GpuClient;
use super::error::{DeviceError, DeviceResult};
use super::gpu::Gpu;
use super::host_buffer::HostBuffer;
use super::pool::{Block, Pool};
use super::uncached;

#[derive(Default)]
struct Activity {
    streams: usize,
    retired: Vec<Block>,
}

/// Owns what one pass allocates, until the device is surely done with it.
///
/// A dropped [`DeviceBuffer`] may still be named by queued work, so it is only retired. Retired
/// buffers return to the pool when the workspace's one remaining stream synchronizes, or when the
/// workspace is dropped. Every stream holds the workspace, and synchronizes when dropped itself.
pub struct Workspace {
    pub(super) gpu: &'static Gpu,
    client: Arc<GpuClient>,
    budget: Arc<Budget>,
    tenure: Tenure,
    activity: Mutex<Activity>,
}

impl Workspace {
    /// For work that holds memory while it waits for an input or a consumer.
    pub fn open_ended(client: &Arc<GpuClient>) -> Arc<Self> {
        Self::new(client, Arc::clone(&client.device_budget), Tenure::OpenEnded)
    }

    /// For one blocking call that waits only for the GPU. It may use all memory that is free.
    pub fn brief(client: &Arc<GpuClient>) -> Arc<Self> {
        Self::new(client, Arc::clone(&client.device_budget), Tenure::Brief)
    }

    /// Blocks until [`GpuClient::lease_bytes`] are free. The caller must then wait only for the GPU.
    pub fn leased(client: &Arc<GpuClient>) -> DeviceResult<Arc<Self>> {
        Ok(Self::new(client, client.lease()?, Tenure::Brief))
    }

    fn new(client: &Arc<GpuClient>, budget: Arc<Budget>, tenure: Tenure) -> Arc<Self> {
        Arc::new(Self { gpu: client.gpu(), client: Arc::clone(client), budget, tenure, activity: Mutex::default() })
    }

    pub fn client(&self) -> &Arc<GpuClient> {
        &self.client
    }

    /// The contents are undefined. If the GPU has no room, what is only kept for later queries gives way.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> DeviceResult<DeviceBuffer> {
        loop {
            match self.allocate_if_free(bytes) {
                Err(DeviceError::OutOfMemory(_)) if self.budget.would_allow(bytes) && self.gpu.cache.evict_one() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn allocate_if_free(self: &Arc<Self>, bytes: usize) -> DeviceResult<DeviceBuffer> {
        let block = self.gpu.device_pool.allocate(bytes, &self.budget, self.tenure)?;
        let ptr = DevicePtr::new(block.address());
        Ok(DeviceBuffer { ptr, bytes, block: Some(block), workspace: Arc::clone(self) })
    }

    /// Wraps memory that the caller owns.
    ///
    /// # Safety
    /// `ptr` has `bytes` bytes on this GPU, which nothing else uses until the workspace's streams are dropped.
    pub unsafe fn borrow(self: &Arc<Self>, ptr: DevicePtr, bytes: usize) -> DeviceBuffer {
        DeviceBuffer { ptr, bytes, block: None, workspace: Arc::clone(self) }
    }

    /// Pinned memory, or ordinary memory if no more can be pinned.
    pub fn allocate_host(&self, len: usize) -> DeviceResult<HostBuffer> {
        host_buffer(&self.gpu.pinned_pool, &self.client.pinned_budget, len).or_else(|_| self.allocate_pageable(len))
    }

    /// The same bytes, in a buffer that a consumer may keep for ever. If pinned memory is running short,
    /// that is a copy in ordinary memory, so that transfers always find some.
    pub fn unpin_if_scarce(&self, buffer: HostBuffer) -> DeviceResult<HostBuffer> {
        if buffer.leaves_headroom() {
            return Ok(buffer);
        }
        let mut copy = self.allocate_pageable(buffer.len())?;
        // SAFETY: the next statement is the fence.
        unsafe { uncached::copy(&mut copy, &buffer) };
        uncached::fence();
        Ok(copy)
    }

    fn allocate_pageable(&self, len: usize) -> DeviceResult<HostBuffer> {
        host_buffer(&self.gpu.pageable_pool, self.gpu.pageable_pool.budget(), len)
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

/// `pool` is one of a GPU's two pools of host memory.
fn host_buffer(pool: &Arc<Pool>, budget: &Arc<Budget>, len: usize) -> DeviceResult<HostBuffer> {
    let block = pool.allocate(len, budget, Tenure::Brief)?;
    // SAFETY: the block has `len` bytes, and both pools map anonymous memory, which starts as zeros.
    Ok(unsafe { HostBuffer::new(block, len) })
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

impl From<&Option<DeviceBuffer>> for DevicePtr {
    fn from(buffer: &Option<DeviceBuffer>) -> Self {
        buffer.as_ref().map_or(Self::NULL, DeviceBuffer::ptr)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        self.workspace.activity.lock().retired.extend(self.block.take());
    }
}
