//! The compiled kernels that the crate ships, and the choice between them.

use crate::device::error::DeviceResult;

/// The driver reads an image's header as 8-byte words.
#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

/// Machine code for the architectures that `kernels/build.sh` lists.
static MACHINE_CODE: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../kernels/prebuilt/kernels.fatbin"));
/// PTX, which the driver compiles for any other card. That takes seconds, the first time on a host.
static PTX: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../kernels/prebuilt/ptx.fatbin"));

/// Gives `load` the image that suits the card, and returns its module.
///
/// Machine code also runs on later cards of its major version, but not on the integrated GPUs of
/// Jetson boards, such as 8.7.
pub fn load<Module>(is_integrated: bool, load: impl Fn(&'static [u8]) -> DeviceResult<Module>) -> DeviceResult<Module> {
    if is_integrated { load(&PTX.0) } else { load(&MACHINE_CODE.0).or_else(|_| load(&PTX.0)) }
}
