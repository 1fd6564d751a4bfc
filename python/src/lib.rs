//! `datafusion_gpu_sort._native`. The Python layer above it checks arguments and has the documentation.

mod arrow_data;
mod categoricals;
mod error;
mod gpu_info;
#[path = "../../src/bin/cli/hive.rs"]
mod hive;
#[path = "../../src/bin/cli/leftovers.rs"]
mod leftovers;
#[path = "../../src/bin/cli/phase.rs"]
mod phase;
mod process;
mod session;
mod sort;
mod stream;
mod waiting;
mod write;

/// Sorts allocate and free many large buffers, on many threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrow_data::Data, error::Error, gpu_info::gpu_info, process::shut_down, session::Session, stream::Stream,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Less urgent messages would have the workers queue for the GIL. It fails only if it has been done before.
        let _ = pyo3_log::Logger::new(module.py(), pyo3_log::Caching::Nothing)?
            .filter(log::LevelFilter::Warn)
            // It warns of the folder of a NULL, which `hive` reads well.
            .filter_target("datafusion::datasource::listing_table_factory".into(), log::LevelFilter::Error)
            .install();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
