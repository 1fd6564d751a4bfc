//! The device of the unit tests: the emulator, or the GPU that `GPU_SORT_TEST_DEVICE` names.

use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use rand::prelude::*;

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

/// Literals and repeats, each with a drawn skew, length and distance.
pub fn draw_bytes(random: &mut StdRng, size: usize) -> Vec<u8> {
    let mut pick = |values: &[usize]| *values.choose(random).unwrap();
    let (alphabet, lowest, skew) = (pick(&[1, 2, 3, 17, 128, 129, 256]), pick(&[0, 0, 100, 255]), pick(&[1, 2, 12]));
    let (literals, length) = (pick(&[0, 1, 5, 70, 300, 5000]), pick(&[0, 4, 9, 40, 140, 900]));
    let distance = pick(&[1, 8, 3000, 1 << 20]);
    let mut bytes = vec![lowest as u8];
    while bytes.len() < size {
        for _ in 0..random.random_range(0..=literals.max(usize::from(length == 0))) {
            bytes.push((lowest + (random.random::<f64>().powi(skew as i32) * alphabet as f64) as usize) as u8);
        }
        let offset = random.random_range(1..=distance.min(bytes.len()));
        (0..random.random_range(0..=length)).for_each(|_| bytes.push(bytes[bytes.len() - offset]));
    }
    bytes.truncate(size);
    bytes
}

/// How many random cases a test draws: `GPU_SORT_TEST_SEEDS`, or `usual`.
pub fn seed_count(usual: u64) -> u64 {
    env::var("GPU_SORT_TEST_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

/// Changes a few bytes, more often early ones, where the headers are.
pub fn damage(random: &mut StdRng, bytes: &mut [u8]) {
    for _ in 0..random.random_range(1..=2) {
        let at = (random.random::<f64>().powi(random.random_range(1..=3)) * bytes.len() as f64) as usize;
        let old = bytes[at];
        bytes[at] = *[old ^ 1 << random.random_range(0..8), old.wrapping_add(1), random.random(), 0, 255]
            .choose(random)
            .unwrap();
    }
}
