//! The constants of `kernels/tuning.cuh`.
#![allow(dead_code, reason = "some concern only the kernels")]

include!(concat!(env!("OUT_DIR"), "/tuning.rs"));
