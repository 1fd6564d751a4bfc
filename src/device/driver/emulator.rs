//! The driver interface on the CPU, for tests: `kernels/emulator` runs the real kernel sources.
//!
//! It takes every liberty that CUDA may take. Fresh memory holds junk, and work is put off until its
//! stream is synchronized, so a buffer that is reused or read too early gives a wrong result. Copies
//! are checked against the allocations, and guard bytes catch kernels that write past one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char, c_void};
use std::{mem, ptr};

use parking_lot::Mutex;

use super::interface::{Driver, GpuInfo, Launch, RawStream};
use crate::device::address::{ALIGNMENT, DevicePtr};
use crate::device::error::{DeviceError, DeviceResult};

const MEMORY_BYTES: usize = 16 << 30;
const JUNK: u8 = 0xa5;

unsafe extern "C" {
    fn gpu_sort_emulate(
        name: *const c_char,
        blocks: u32,
        threads: u32,
        args: *const c_void,
        args_size: usize,
        seed: u64,
    ) -> *const c_char;
}

#[derive(Clone, Copy, PartialEq)]
#[repr(align(16))]
struct Unit([u8; ALIGNMENT]);

const JUNK_UNIT: Unit = Unit([JUNK; ALIGNMENT]);

/// Device memory with one unit of guard bytes after it. Addresses are the host's own.
struct Allocation(*mut [Unit]);

// SAFETY: it owns the memory, like the `Box` that it was made from.
unsafe impl Send for Allocation {}

impl Allocation {
    fn new(bytes: usize) -> Self {
        Self(Box::into_raw(vec![JUNK_UNIT; bytes.div_ceil(ALIGNMENT) + 1].into()))
    }

    fn bytes(&self) -> usize {
        (self.0.len() - 1) * ALIGNMENT
    }

    fn guard_is_intact(&self) -> bool {
        // SAFETY: the last unit is part of the allocation, and no kernel runs during this call.
        unsafe { self.0.cast::<Unit>().add(self.0.len() - 1).read() == JUNK_UNIT }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and is used no more.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

enum Work {
    Upload { from: usize, to: DevicePtr, bytes: usize },
    Download { from: DevicePtr, to: usize, bytes: usize },
    Copy { from: DevicePtr, to: DevicePtr, bytes: usize },
    Fill { memory: DevicePtr, bytes: usize, value: u8 },
    Launch { kernel: &'static CStr, blocks: u32, threads: u32, args: Vec<Unit>, args_size: usize },
}

#[derive(Default)]
struct State {
    allocations: BTreeMap<u64, Allocation>,
    queues: HashMap<RawStream, Vec<Work>>,
    launches: u64,
}

impl State {
    /// The host address of a range that lies within one allocation.
    fn locate(&self, memory: DevicePtr, bytes: usize) -> DeviceResult<*mut u8> {
        let before = self.allocations.range(..=memory.address()).next_back();
        before
            .filter(|(start, allocation)| (memory.address() - *start) as usize + bytes <= allocation.bytes())
            .map(|_| memory.address() as *mut u8)
            .ok_or_else(|| DeviceError::Fault("a copy leaves its allocation".into()))
    }

    fn run(&mut self, work: Work) -> DeviceResult<()> {
        // SAFETY: `locate` checks the device side of each copy, and those who queued it vouch for
        // the host side and for the kernel's arguments. The lock around `self` lets one kernel run
        // at a time, and a process has one emulator.
        unsafe {
            match work {
                Work::Upload { from, to, bytes } => ptr::copy(from as *const u8, self.locate(to, bytes)?, bytes),
                Work::Download { from, to, bytes } => ptr::copy(self.locate(from, bytes)?, to as *mut u8, bytes),
                Work::Copy { from, to, bytes } => ptr::copy(self.locate(from, bytes)?, self.locate(to, bytes)?, bytes),
                Work::Fill { memory, bytes, value } => self.locate(memory, bytes)?.write_bytes(value, bytes),
                Work::Launch { kernel, blocks, threads, args, args_size } => {
                    self.launches += 1;
                    let name = kernel.as_ptr();
                    let args = args.as_ptr().cast();
                    let complaint = gpu_sort_emulate(name, blocks, threads, args, args_size, self.launches);
                    if !complaint.is_null() {
                        return Err(DeviceError::Fault(format!("{kernel:?}: {:?}", CStr::from_ptr(complaint))));
                    }
                    if !self.allocations.values().all(Allocation::guard_is_intact) {
                        return Err(DeviceError::Fault(format!("{kernel:?} wrote past an allocation")));
                    }
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Emulator(Mutex<State>);

impl Emulator {
    fn queue(&self, stream: RawStream, work: Work) -> DeviceResult<()> {
        self.0.lock().queues.entry(stream).or_default().push(work);
        Ok(())
    }
}

impl Driver for Emulator {
    fn describe(&self) -> DeviceResult<GpuInfo> {
        Ok(GpuInfo {
            name: "Emulator".into(),
            total_bytes: MEMORY_BYTES,
            free_bytes: MEMORY_BYTES,
            ..GpuInfo::default()
        })
    }

    fn checks_bounds(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> DeviceResult<DevicePtr> {
        let allocation = Allocation::new(bytes);
        let address = allocation.0.cast::<u8>() as u64;
        self.0.lock().allocations.insert(address, allocation);
        Ok(DevicePtr::new(address))
    }

    unsafe fn free(&self, memory: DevicePtr) {
        self.0.lock().allocations.remove(&memory.address());
    }

    unsafe fn pin(&self, _memory: *mut u8, _bytes: usize) -> DeviceResult<()> {
        Ok(())
    }

    unsafe fn unpin(&self, _memory: *mut u8) {}

    fn create_stream(&self) -> DeviceResult<RawStream> {
        let mut state = self.0.lock();
        let stream = RawStream(state.queues.len());
        state.queues.insert(stream, Vec::new());
        Ok(stream)
    }

    fn synchronize(&self, stream: RawStream) -> DeviceResult<()> {
        let mut state = self.0.lock();
        let queue = mem::take(state.queues.entry(stream).or_default());
        queue.into_iter().try_for_each(|work| state.run(work))
    }

    unsafe fn upload(&self, stream: RawStream, from: *const [u8], to: DevicePtr) -> DeviceResult<()> {
        let bytes = from.len();
        let from = from.cast::<u8>() as usize;
        self.queue(stream, Work::Upload { from, to, bytes })
    }

    unsafe fn download(&self, stream: RawStream, from: DevicePtr, to: *mut [u8]) -> DeviceResult<()> {
        let bytes = to.len();
        let to = to.cast::<u8>() as usize;
        self.queue(stream, Work::Download { from, to, bytes })
    }

    fn copy(&self, stream: RawStream, from: DevicePtr, to: DevicePtr, bytes: usize) -> DeviceResult<()> {
        self.queue(stream, Work::Copy { from, to, bytes })
    }

    fn fill(&self, stream: RawStream, memory: DevicePtr, bytes: usize, value: u8) -> DeviceResult<()> {
        self.queue(stream, Work::Fill { memory, bytes, value })
    }

    unsafe fn launch(&self, stream: RawStream, launch: Launch) -> DeviceResult<()> {
        let Launch { kernel, blocks, threads, args_size, .. } = launch;
        let mut args = vec![JUNK_UNIT; args_size.div_ceil(ALIGNMENT)];
        // SAFETY: the caller's struct has `args_size` bytes, and so has the vector.
        unsafe { ptr::copy(launch.args.cast::<u8>(), args.as_mut_ptr().cast(), args_size) };
        self.queue(stream, Work::Launch { kernel, blocks, threads, args, args_size })
    }
}
