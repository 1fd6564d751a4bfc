//! The compiled kernels that the crate ships, and the choice between them.

use super::library::{Handle, Library, SUCCESS, call};
use crate::device::error::DeviceResult;

/// The driver reads an image's header as 8-byte words.
#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

/// Machine code for the architectures that `kernels/build.sh` lists.
static MACHINE_CODE: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../kernels/prebuilt/kernels.fatbin"));
/// PTX, which the driver compiles for any other card. That takes seconds, the first time on a host.
static PTX: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../kernels/prebuilt/ptx.fatbin"));

/// Loads the kernels into the current context, and returns their module.
///
/// Machine code also runs on later cards of its major version, but not on the integrated GPUs of
/// Jetson boards, such as 8.7.
pub fn load(library: &Library, is_integrated: bool) -> DeviceResult<Handle> {
    let mut module = 0;
    // SAFETY: both images are whole and static, and the calls write only to the local.
    unsafe {
        if is_integrated || (library.cuModuleLoadData)(&mut module, MACHINE_CODE.0.as_ptr()) != SUCCESS {
            call!(library, cuModuleLoadData(&mut module, PTX.0.as_ptr()))?;
        }
    }
    Ok(module)
}
