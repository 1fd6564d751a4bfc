//! Drivers and cards of each kind. Each case is a process of its own, most with a mock of the driver.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use parking_lot::Mutex;

use crate::harness::*;

const SQL: &str = "SELECT * FROM t ORDER BY k, id";

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("datafusion_gpu_sort")
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().extend(self.enabled(record.metadata()).then(|| record.args().to_string()));
    }

    fn flush(&self) {}
}

fn record_warnings() -> &'static Warnings {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    &WARNINGS
}

/// Runs the calling test in a child for each case, with the mock that the case's variable describes.
fn pass_with_mock(cases: &[(&str, (&str, &str))]) {
    let folder = tempfile::tempdir().unwrap();
    let mock = folder.path().join("libcuda.so.1");
    let mut compile = Command::new("c++");
    compile.args(["-shared", "-fPIC", "tests/integration/mock_driver.cpp", "-o"]).arg(&mock);
    assert!(compile.status().unwrap().success());
    // Toolkits install a stub under this name.
    fs::write(folder.path().join("libcuda.so"), "not a driver").unwrap();
    // cust links to more calls than the mock has, so there it stands in front of the driver.
    let (loader, path) =
        if cfg!(feature = "cust") { ("LD_PRELOAD", &*mock) } else { ("LD_LIBRARY_PATH", folder.path()) };
    for &(case, variable) in cases {
        pass_in_child(case, &[(loader, path.to_str().unwrap()), variable]);
    }
}

async fn assert_cpu_and_one_warning(warnings: &Warnings, cause: &str) {
    let config = || forced_config().set_str("gpu_sort.device", "0");
    for query in 0..3 {
        let outcome = run_beside_stock(&session(config().set_str("gpu_sort.fallback", "true")), 2000, SQL).await;
        assert_eq!(outcome.placement(), (0, 2000));
        assert!(query == 0 || outcome.cpu_reason().contains(cause), "{}", outcome.cpu_reason());
    }
    let strict = session(config());
    register_sample(&strict, 2000);
    assert!(try_run(&strict, SQL).await.err().unwrap().to_string().contains(cause));
    let warnings = warnings.0.lock();
    assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{warnings:?}");
}

#[tokio::test]
async fn an_unusable_driver_or_card_means_the_cpu_and_one_warning() {
    match child_case() {
        Some(cause) => assert_cpu_and_one_warning(record_warnings(), &cause).await,
        None => pass_with_mock(&[
            ("the driver supports CUDA 11.4", ("MOCK_VERSION", "11040")),
            ("compute capability 6.1", ("MOCK_CAPABILITY", "61")),
            ("toolkit's stub", ("MOCK_STUB", "1")),
            // The mock describes no status, and this one is newer than cust.
            ("cuInit returned error 36", ("MOCK_INIT_STATUS", "36")),
            ("no usable GPU", ("MOCK_COUNT_STATUS", "100")),
        ]),
    }
}

#[tokio::test]
async fn a_medium_sort_blames_an_unusable_driver_and_not_the_cold_start() {
    let Some(cause) = child_case() else {
        return pass_with_mock(&[
            ("CUDA 11.4", ("MOCK_VERSION", "11040")),
            ("toolkit's stub", ("MOCK_STUB", "1")),
            ("starting the GPU", ("MOCK_VERSION", "12080")),
        ]);
    };
    let outcome = run_beside_stock(&session(stock_config()), 50_000, SQL).await;
    assert!(outcome.placement() == (0, 50_000) && outcome.cpu_reason().contains(&cause), "{}", outcome.cpu_reason());
}

/// The mock lacks the calls by which cust opens a context.
#[cfg(not(feature = "cust"))]
mod contexts {
    use std::time::Duration;

    use datafusion::arrow::array::Int32Array;
    use datafusion_gpu_sort::compute::Sorter;
    use datafusion_gpu_sort::{DeviceChoice, GpuSortOptions, warm_up};

    use super::*;

    fn ask_mock(question: &str) -> i32 {
        // SAFETY: the mock is loaded already, and each of its questions has this signature.
        unsafe { libloading::Library::new("libcuda.so.1").unwrap().get::<extern "C" fn() -> i32>(question).unwrap()() }
    }

    #[tokio::test]
    async fn a_busy_gpu_is_tried_again() {
        if child_case().is_none() {
            return pass_with_mock(&[("", ("MOCK_BUSY_ATTEMPTS", "1"))]);
        }
        let session = session(forced_config().set_str("gpu_sort.device", "0").set_str("gpu_sort.fallback", "true"));
        for _ in 0..2 {
            assert!(run_beside_stock(&session, 100, SQL).await.cpu_reason().contains("the GPU is busy"));
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
        // The sort gets as far as the mock goes.
        assert!(run_beside_stock(&session, 100, SQL).await.cpu_reason().contains("cuStreamCreate"));
    }

    #[test]
    fn a_card_without_machine_code_gets_ptx() {
        let Some(case) = child_case() else {
            let cards = [("machine code", "89"), ("PTX", "87"), ("PTX", "130")];
            return pass_with_mock(&cards.map(|(image, capability)| (image, ("MOCK_CAPABILITY", capability))));
        };
        warm_up(DeviceChoice::Auto).unwrap();
        assert_eq!(ask_mock("mock_loaded_ptx") == 1, case == "PTX");
    }

    /// The mock has no call that replaces a context, so it is enough that every push is popped.
    #[test]
    fn the_calling_thread_keeps_its_context() {
        if child_case().is_none() {
            return pass_with_mock(&[("", ("MOCK_CAPABILITY", "90"))]);
        }
        let mut options = GpuSortOptions::default();
        (options.min_rows, options.fallback) = (Some(0), false);
        let error = Sorter::new(options).sort_to_indices(&Int32Array::from(vec![2, 1]), None, None).unwrap_err();
        assert!(error.to_string().contains("cuStreamCreate"), "{error}");
        assert_eq!(ask_mock("mock_context_depth"), 0);
    }
}

#[cfg(feature = "cudarc")]
#[tokio::test]
#[ignore = "needs a GPU"]
async fn a_kernel_that_traps_poisons_the_context_for_one_warning() {
    use cudarc::driver::{CudaContext, result};

    const TRAP: &std::ffi::CStr = c".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry fail() { trap; }";
    if child_case().is_none() {
        return pass_in_child("", &[]);
    }
    let warnings = record_warnings();
    let session = session(forced_config().set_str("gpu_sort.device", "0"));
    assert_eq!(run_beside_stock(&session, 2000, SQL).await.placement(), (2000, 0));
    let context = CudaContext::new(0).unwrap();
    // SAFETY: the kernel takes no arguments and touches no memory.
    unsafe {
        let module = result::module::load_data(TRAP.as_ptr().cast()).unwrap();
        let kernel = result::module::get_function(module, c"fail".into()).unwrap();
        result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, std::ptr::null_mut(), &mut []).unwrap();
    }
    assert!(context.synchronize().is_err());
    std::mem::forget(context);
    assert_cpu_and_one_warning(warnings, "poisoned").await;
}
