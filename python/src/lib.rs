//! `datafusion_gpu_sort._native`. The Python layer above it checks arguments and has the documentation.

mod arrow_data;
mod as_of;
#[path = "../../src/bin/cli/as_of_syntax.rs"]
mod as_of_syntax;
mod categoricals;
mod error;
#[path = "../../src/bin/cli/files/mod.rs"]
mod files;
mod float_keys;
mod gpu_info;
mod import;
#[path = "../../src/bin/cli/leftovers.rs"]
mod leftovers;
mod old_files;
mod parameters;
mod paths;
#[path = "../../src/bin/cli/phase.rs"]
mod phase;
mod placement;
mod process;
mod session;
mod sort;
mod stores;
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
        arrow_data::Data, error::Error, gpu_info::gpu_info, paths::Files, process::shut_down, session::Session,
        stream::Stream,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Less urgent messages would have the workers queue for the GIL. It fails only if it has been done before.
        let _ =
            pyo3_log::Logger::new(module.py(), pyo3_log::Caching::Nothing)?.filter(log::LevelFilter::Warn).install();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
