//! Drivers and cards that cannot be used. Each case is a process of its own, with a mock of the driver.
#![cfg(all(target_os = "linux", not(feature = "cust")))]

use std::process::Command;
use std::{env, fs};

use parking_lot::Mutex;

use crate::harness::*;

/// Names the cause that the child process expects.
const CAUSE: &str = "GPU_SORT_TEST_CAUSE";
const SQL: &str = "SELECT * FROM t ORDER BY k, id";

const MOCK_DRIVER: &str = r#"extern "C" {
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuInit(unsigned) { return 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 75 ? 6 : 1, 0; }
}"#;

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

/// In the child, the checks. Otherwise the command that starts it.
async fn check_in_child(test: &str, before_queries: impl AsyncFnOnce()) -> Option<Command> {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    let Ok(cause) = env::var(CAUSE) else {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", &format!("drivers::{test}")]);
        return Some(child);
    };
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    before_queries().await;

    let config = || forced_config().set_str("gpu_sort.device", "0");
    for query in 0..3 {
        let outcome = run_beside_stock(&session(config().set_str("gpu_sort.fallback", "true")), 2000, SQL).await;
        assert_eq!(outcome.placement(), (0, 2000));
        assert!(query == 0 || outcome.cpu_reason().contains(&cause), "{}", outcome.cpu_reason());
    }
    let strict = session(config());
    register_sample(&strict, 2000);
    assert!(try_run(&strict, SQL).await.err().unwrap().to_string().contains(&cause));
    let warnings = WARNINGS.0.lock();
    assert!(matches!(&warnings[..], [only] if only.contains(&cause)), "{warnings:?}");
    None
}

fn assert_passes(child: &mut Command) {
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

#[tokio::test]
async fn an_old_driver_or_card_means_the_cpu_and_one_warning() {
    let test = "an_old_driver_or_card_means_the_cpu_and_one_warning";
    let Some(mut child) = check_in_child(test, async || ()).await else { return };
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("mock.cpp"), folder.path().join("libcuda.so.1"));
    fs::write(&source, MOCK_DRIVER).unwrap();
    std::os::unix::fs::symlink(&library, folder.path().join("libcuda.so")).unwrap();
    for (version, cause) in [(11_040, "the driver supports CUDA 11.4"), (12_080, "compute capability 6.1")] {
        let mut compile = Command::new("c++");
        compile.args(["-shared", "-fPIC", &format!("-DVERSION={version}"), "-o"]).args([&library, &source]);
        assert!(compile.status().unwrap().success());
        assert_passes(child.env("LD_LIBRARY_PATH", folder.path()).env(CAUSE, cause));
    }
}

/// The emulator has no context, so there the unit tests poison a mock.
#[tokio::test]
async fn a_kernel_that_traps_poisons_the_context_for_one_warning() {
    use cudarc::driver::{CudaContext, result};

    const TRAP: &std::ffi::CStr = c".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry fail() { trap; }";
    let poison = async || {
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
    };
    if device() == "0"
        && let Some(mut child) = check_in_child("a_kernel_that_traps_poisons_the_context_for_one_warning", poison).await
    {
        assert_passes(child.env(CAUSE, "poisoned"));
    }
}
