//! Builds `peers.cu` with nvcc, loads it, and calls it on the benchmark's own buffers.

use std::ffi::c_int;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use datafusion_gpu_sort::on_device::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use libloading::Library;

use crate::{Distribution, Key, Result};

pub struct DevicePairs<K> {
    pub keys: CudaSlice<K>,
    pub values: CudaSlice<u32>,
}

#[repr(C)]
struct Pairs {
    keys: u64,
    values: u64,
    count: u32,
    key_bits: u32,
}

pub struct Peers {
    library: Library,
    /// The default stream, which the library uses too.
    pub stream: Arc<CudaStream>,
}

/// Calls a function of the library, which has the types of these arguments.
macro_rules! call {
    ($peers:expr, $name:literal, $($argument:expr => $type:ty),*) => {{
        // SAFETY: the types match `peers.cu`, and the addresses are of live buffers of the given sizes.
        let status = unsafe { $peers.library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name)?($($argument),*) };
        if status == 0 { Result::Ok(()) } else { Err(format!("{} failed with CUDA error {status}", $name).into()) }
    }};
}

impl Peers {
    /// Builds the library at `path`, unless it is there.
    pub fn load(path: &Path, stream: Arc<CudaStream>) -> Result<Self> {
        if !path.exists() {
            let source = path.with_extension("cu");
            std::fs::write(&source, include_str!("peers.cu"))?;
            let flags = ["-std=c++17", "-O3", "-arch=native", "--split-compile=0", "-shared", "-Xcompiler=-fPIC", "-o"];
            let built = Command::new("nvcc").args(flags).arg(path).arg(source).status();
            if !built.is_ok_and(|status| status.success()) {
                return Err("the benchmark needs nvcc from CUDA 13 or later to build its peers".into());
            }
        }
        // SAFETY: the library is `peers.cu`, whose only initialisers are the CUDA runtime's.
        Ok(Self { library: unsafe { Library::new(path.canonicalize()?) }?, stream })
    }

    fn address<T>(&self, slice: &CudaSlice<T>) -> u64 {
        slice.device_ptr(&self.stream).0
    }

    fn raw<K: Key>(&self, pairs: &DevicePairs<K>) -> Pairs {
        let (keys, values) = (self.address(&pairs.keys), self.address(&pairs.values));
        Pairs { keys, values, count: pairs.keys.len() as u32, key_bits: K::BITS }
    }

    pub fn allocate<K: Key>(&self, count: usize) -> Result<DevicePairs<K>> {
        Ok(DevicePairs { keys: self.stream.alloc_zeros(count)?, values: self.stream.alloc_zeros(count)? })
    }

    /// The values are 0, 1, 2, ...
    pub fn generate<K: Key>(&self, count: usize, distribution: Distribution) -> Result<DevicePairs<K>> {
        let (pairs, mut sorted) = (self.allocate(count)?, self.allocate::<K>(count)?);
        if matches!(distribution, Distribution::Sorted | Distribution::Reversed) {
            self.cub(&self.generate(count, Distribution::Uniform)?, &mut sorted, None)?()?;
        }
        call!(self, "make_pairs", self.raw(&pairs) => Pairs, distribution => Distribution, self.raw(&sorted) => Pairs)?;
        Ok(pairs)
    }

    /// Allocates CUB's scratch memory, and returns a function that runs its sort.
    pub fn cub<'a, K: Key>(
        &'a self,
        input: &'a DevicePairs<K>,
        out: &'a mut DevicePairs<K>,
        offsets: Option<&'a CudaSlice<u32>>,
    ) -> Result<impl FnMut() -> Result<()> + 'a> {
        let (offsets, segments) = offsets.map_or((0, 0), |offsets| (self.address(offsets), offsets.len() as u32 - 1));
        let sort = move |scratch: u64, bytes: &mut usize| call!(self, "cub_sort", self.raw(input) => Pairs, self.raw(out) => Pairs, offsets => u64, segments => u32, scratch => u64, bytes => &mut usize);
        let mut bytes = 0;
        sort(0, &mut bytes)?;
        let scratch = self.stream.alloc_zeros::<u8>(bytes.max(1))?;
        Ok(move || sort(self.address(&scratch), &mut bytes))
    }

    pub fn odd_even_merge_sort<K: Key>(&self, pairs: &mut DevicePairs<K>) -> Result<()> {
        call!(self, "odd_even_merge_sort", self.raw(pairs) => Pairs)
    }

    pub fn are_equal<K: Key>(&self, a: &DevicePairs<K>, b: &DevicePairs<K>) -> Result<bool> {
        let differs = self.stream.alloc_zeros::<u32>(1)?;
        call!(self, "compare_pairs", self.raw(a) => Pairs, self.raw(b) => Pairs, self.address(&differs) => u64)?;
        Ok(self.stream.clone_dtoh(&differs)? == [0])
    }
}
