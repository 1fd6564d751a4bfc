//! The device of the unit tests: the emulator, or the GPU that `GPU_SORT_TEST_DEVICE` names.

use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use crate::device::{DeviceChoice, Gpu, GpuClient, MemoryLimits, Stream, Workspace};

/// `None` on the emulator.
pub fn gpu_ordinal() -> Option<u16> {
    let name = env::var("GPU_SORT_TEST_DEVICE").ok().filter(|name| name != "emulator")?;
    Some(if name == "auto" { 0 } else { name.parse().unwrap() })
}

pub fn gpu() -> &'static Gpu {
    Gpu::open(gpu_ordinal().map_or(DeviceChoice::Emulator, DeviceChoice::Ordinal)).unwrap()
}

pub fn workspace() -> Arc<Workspace> {
    Workspace::brief(&GpuClient::new(gpu(), MemoryLimits::default()))
}

pub fn stream() -> Stream {
    Stream::new(&workspace()).unwrap()
}

/// For tests of what the whole process shares. It returns true in a process that runs only the calling test.
/// Otherwise it starts such a process, and checks that the test passes there.
pub fn is_alone() -> bool {
    const IS_ALONE: &str = "GPU_SORT_TEST_IS_ALONE";
    if env::var_os(IS_ALONE).is_some() {
        return true;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", thread::current().name().unwrap()]).env(IS_ALONE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
    false
}
