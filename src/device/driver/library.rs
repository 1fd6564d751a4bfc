//! The entry points of NVIDIA's driver. It is loaded at run time, so one build serves hosts with and without it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::{mem, ptr};

use super::requirements::{Status, check_cuda_version, check_status};
use crate::device::error::{DeviceError, DeviceResult};

/// Not `libcuda.so`, which may be the toolkit's stub.
const FILE_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// A context, module, function or stream. They are pointers, which only the driver follows.
pub type Handle = usize;

macro_rules! entry_points {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case, reason = "these are the driver's names")]
        pub struct Library {
            $(pub $name: unsafe extern "system" fn($($parameter),*) -> Status,)*
        }

        impl Library {
            /// # Safety
            /// `file` is the CUDA driver, and is never unloaded.
            unsafe fn resolve(file: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: each signature is that of the driver's header.
                Ok(unsafe { Self { $($name: *file.get(stringify!($name))?,)* } })
            }
        }
    };
}

// Every driver since CUDA 11 has all of these.
entry_points! {
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(Status, *mut *const c_char);
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuModuleLoadData(*mut Handle, *const u8);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostRegister_v2(*mut u8, usize, c_uint);
    cuMemHostUnregister(*mut u8);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *const c_void, *mut *const c_void
    );
}

/// Makes a driver call, and turns its status into a result that names the call.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),*)) => {
        $library.check(stringify!($function), ($library.$function)($($argument),*))
    };
}
pub(super) use call;

impl Library {
    /// Fails if the driver is missing or too old.
    pub fn get() -> DeviceResult<&'static Self> {
        static LIBRARY: LazyLock<DeviceResult<Library>> = LazyLock::new(Library::load);
        LIBRARY.as_ref().map_err(DeviceError::clone)
    }

    fn load() -> DeviceResult<Self> {
        // SAFETY: the driver's initialisers are those that any CUDA program runs.
        let file = unsafe { libloading::Library::new(FILE_NAME) };
        let file =
            file.map_err(|_| DeviceError::Unavailable(format!("the NVIDIA driver ({FILE_NAME}) is not installed")))?;
        // SAFETY: the file is the driver, and it is never dropped.
        let library = unsafe { Self::resolve(&mem::ManuallyDrop::new(file)) };
        let library = library
            .map_err(|_| DeviceError::Unavailable("the driver is older than CUDA 11, and 12.0 is needed".into()))?;
        check_cuda_version(library.cuda_version()).map(|()| library)
    }

    pub fn cuda_version(&self) -> (c_int, c_int) {
        let mut version = 0;
        // SAFETY: writes only to the local. It works before `cuInit`.
        unsafe { (self.cuDriverGetVersion)(&mut version) };
        (version / 1000, version % 1000 / 10)
    }

    pub fn check(&self, call: &str, status: Status) -> DeviceResult<()> {
        check_status(status, || format!("{call} returned {}", self.name_of(status)))
    }

    fn name_of(&self, status: Status) -> String {
        let mut name = ptr::null();
        // SAFETY: on success the driver points the local at a static string.
        unsafe {
            match (self.cuGetErrorName)(status, &mut name) {
                0 => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => format!("error {status}"),
            }
        }
    }
}
