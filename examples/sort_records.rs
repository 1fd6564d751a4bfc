//! Sorts large structs that are on the GPU by one field: `cargo run --release --example sort_records`.
//!
//! The sort moves only (key, index) pairs. One gather then moves each struct once.

use std::error::Error;

use datafusion_gpu_sort::on_device::cudarc::driver::{CudaContext, DeviceRepr, ValidAsZeroBits};
use datafusion_gpu_sort::on_device::{Algorithm, gather, sort_pairs};
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use rand::prelude::*;

const COUNT: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Particle {
    depth: f32,
    id: u32,
    state: [f32; 62],
}

// SAFETY: the struct is plain numbers in C layout.
unsafe impl DeviceRepr for Particle {}
// SAFETY: zero is a valid value of each of them.
unsafe impl ValidAsZeroBits for Particle {}

fn main() -> Result<(), Box<dyn Error>> {
    // Without a driver this is an error, where cudarc itself would panic.
    warm_up(DeviceChoice::Auto)?;
    let stream = CudaContext::new(0)?.default_stream();

    let mut random = StdRng::seed_from_u64(0);
    let particle = |id| Particle { depth: random.random_range(-1.0..1.0), id, state: random.random() };
    let mut particles: Vec<Particle> = (0..COUNT).map(particle).collect();
    let records = stream.clone_htod(&particles)?;
    // A simulation would write these two from the kernel that computes the depths.
    let mut depths = stream.clone_htod(&particles.iter().map(|particle| particle.depth).collect::<Vec<_>>())?;
    let mut indices = stream.clone_htod(&(0..COUNT).collect::<Vec<_>>())?;

    let mut sorted = stream.alloc_zeros::<Particle>(particles.len())?;
    sort_pairs(&*stream, &mut depths, &mut indices, Algorithm::Auto)?;
    gather(&*stream, &records, &indices, &mut sorted)?;

    particles.sort_by(|a, b| a.depth.total_cmp(&b.depth));
    if stream.clone_dtoh(&sorted)? != particles {
        return Err("the GPU's order differs from the CPU's".into());
    }
    println!("Sorted {COUNT} structs of {} bytes by depth. The nearest is {}.", size_of::<Particle>(), particles[0].id);
    Ok(())
}
