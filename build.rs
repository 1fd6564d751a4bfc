//! Shares the kernels' tuning constants with Rust and, for tests, compiles the emulator.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kernels");

    let constants: String = fs::read_to_string("kernels/tuning.cuh")?
        .lines()
        .filter_map(|line| line.strip_prefix("constexpr u32 ")?.split_once(" = "))
        .map(|(name, value)| format!("pub const {name}: usize = {value}\n"))
        .collect();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("tuning.rs"), constants)?;

    #[cfg(feature = "emulator")]
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        // Unoptimised kernels would make the tests take hours.
        .opt_level(2)
        .flag("-ffp-contract=off")
        .flag("-fno-strict-aliasing")
        .flag("-Wno-unknown-pragmas")
        .file("kernels/emulator/scheduler.cpp")
        .try_compile("gpu_sort_emulator")?;
    Ok(())
}
