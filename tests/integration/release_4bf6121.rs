//! Every public path, option, metric and flag, as the release at commit 4bf6121 spelled them.
//!
//! Programs were written against these, so this file must pass without ever being changed.

use std::sync::Arc;

use datafusion_gpu_sort::compute::{Sorter, sort_batch, sort_to_indices};
use datafusion_gpu_sort::datafusion::arrow::array::{Array, Int32Array, RecordBatch, UInt32Array};
use datafusion_gpu_sort::datafusion::arrow::compute::{SortColumn, SortOptions};
use datafusion_gpu_sort::datafusion::arrow::error::ArrowError;
use datafusion_gpu_sort::datafusion::error::Result;
use datafusion_gpu_sort::datafusion::execution::SessionStateBuilder;
use datafusion_gpu_sort::datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion_gpu_sort::datafusion::physical_plan::ExecutionPlan;
use datafusion_gpu_sort::on_device::cudarc::driver::{CudaSlice, CudaStream};
use datafusion_gpu_sort::on_device::{self, Algorithm, DeviceSlice, DeviceSliceMut, DeviceStream, SortKey};
use datafusion_gpu_sort::{
    DeviceChoice, GpuSortExec, GpuSortOptions, GpuSortRule, GpuSortSessionExt, set_device_memory_cap,
    set_pinned_memory_cap, warm_up,
};

use crate::harness::{forced_config, run, run_beside_stock, runtime_with_pool, session, session_with_runtime};

#[test]
fn the_types_and_functions_of_the_root() {
    fn is_shareable<T: Send + Sync + std::fmt::Debug>() {}
    is_shareable::<(GpuSortExec, GpuSortOptions, GpuSortRule, DeviceChoice, Sorter)>();
    let _: [fn(usize); 2] = [set_device_memory_cap, set_pinned_memory_cap];
    let _: fn(DeviceChoice) -> Result<()> = warm_up;
    let _: fn(&GpuSortExec) -> Option<String> = GpuSortExec::cpu_reason;
    let _: fn(&GpuSortExec) -> Arc<dyn ExecutionPlan> = |node| Arc::new(node.clone());
    let _: fn(SessionStateBuilder) -> SessionStateBuilder = GpuSortSessionExt::with_gpu_sort;
    assert_eq!([GpuSortRule::new(), Default::default()].map(|rule| rule.name().to_owned()), ["GpuSortRule"; 2]);

    let GpuSortOptions { enabled, device, min_rows, fallback, device_memory_limit, pinned_memory_limit, .. } =
        Default::default();
    assert!(enabled && fallback && device == DeviceChoice::Auto && device == DeviceChoice::default());
    assert_eq!([min_rows, device_memory_limit, pinned_memory_limit], [None::<usize>; 3]);
    assert_ne!(DeviceChoice::Ordinal(0u16), DeviceChoice::Emulator);
}

#[test]
fn the_functions_of_compute() {
    type Sorted<T> = std::result::Result<T, ArrowError>;
    let _: fn(&dyn Array, Option<SortOptions>, Option<usize>) -> Sorted<UInt32Array> = sort_to_indices;
    let _: fn(&RecordBatch, &[SortColumn], Option<usize>) -> Sorted<RecordBatch> = sort_batch;
    let _: fn(&Sorter, &RecordBatch, &[SortColumn], Option<usize>) -> Sorted<RecordBatch> = Sorter::sort_batch;
    for sorter in [Sorter::default(), Sorter::new(GpuSortOptions::default()).clone()] {
        assert_eq!(sorter.sort_to_indices(&Int32Array::from(vec![2, 1, 2]), None, Some(2)).unwrap().values(), &[1, 0]);
    }
}

#[test]
fn the_functions_of_on_device() {
    fn call_all<K: SortKey + Copy, S: DeviceStream>(
        stream: &S,
        keys: &mut impl DeviceSliceMut<K, S>,
        values: &mut impl DeviceSliceMut<u32, S>,
        (records, indices): (&impl DeviceSlice<K, S>, &impl DeviceSlice<u32, S>),
    ) -> std::result::Result<(), on_device::Error> {
        on_device::sort_pairs(stream, keys, values, Algorithm::Auto)?;
        on_device::sort_segments(stream, keys, values, indices)?;
        on_device::merge(stream, keys, values, &[0usize])?;
        on_device::gather(stream, records, indices, keys)
    }
    macro_rules! takes(($($key:ty),*) => {$(
        let _ = |stream: &CudaStream, keys: &mut CudaSlice<$key>, values: &mut CudaSlice<u32>| {
            let copies = (&keys.clone(), &values.clone());
            call_all::<$key, _>(stream, keys, values, copies)
        };
    )*});
    takes!(u32, i32, f32, u64, i64, f64);

    let algorithms = [
        Algorithm::Auto,
        Algorithm::Bitonic,
        Algorithm::Radix,
        Algorithm::Hybrid,
        Algorithm::Merge,
        Algorithm::SplitSelect,
        Algorithm::Sample,
    ];
    assert!(algorithms[1..].iter().all(|&algorithm| algorithm != Algorithm::Auto));
    let errors = [on_device::Error::InvalidArgument("a".into()), on_device::Error::Device("b".into())];
    assert_eq!(errors.map(|error| (&error as &dyn std::error::Error).to_string()), ["a", "b"]);
}

#[cfg(all(feature = "proto", feature = "ballista"))]
#[tokio::test]
async fn the_codec_and_the_cluster_hooks() {
    use datafusion_gpu_sort::GpuSortCodec;
    use datafusion_gpu_sort::ballista::{
        ExecutorProcessConfig, SchedulerConfig, configure_executor, configure_scheduler, connect,
    };

    let _: [Arc<dyn datafusion_proto::physical_plan::PhysicalExtensionCodec>; 2] =
        [Arc::new(GpuSortCodec::new()), Arc::new(GpuSortCodec::default())];
    let _: fn(&mut SchedulerConfig) = configure_scheduler;
    let _: fn(&mut ExecutorProcessConfig) = configure_executor;
    assert!(connect("not a url").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_options_and_metrics() {
    let settings = session(forced_config());
    for setting in [
        "enabled = true",
        "device = 'auto'",
        "device = 1",
        "device = 'emulator'",
        "min_rows = 1000",
        "min_rows = 'auto'",
        "fallback = false",
        "device_memory_limit = '8G'",
        "pinned_memory_limit = '512M'",
        "pinned_memory_limit = 'auto'",
    ] {
        run(&settings, &format!("SET gpu_sort.{setting}")).await;
    }

    let session = session_with_runtime(forced_config().with_batch_size(500), runtime_with_pool(4 << 20));
    let outcome = run_beside_stock(&session, 100_000, "SELECT * FROM t ORDER BY k, id").await;
    assert!(outcome.plan_text().starts_with("GpuSortExec: expr=[") && outcome.plan.name() == "GpuSortExec");
    let names = "gpu_rows input_rows output_rows elapsed_compute uploaded_bytes downloaded_bytes upload_time sort_time \
                 download_time sorted_runs spill_count spilled_bytes spilled_rows";
    names.split_whitespace().for_each(|name| assert!(outcome.metric(name) > 0, "{name}"));
    assert!(outcome.plan.metrics().unwrap().sum_by_name("cpu_rows").is_some());
}

#[cfg(all(feature = "cli", feature = "ballista"))]
#[test]
fn the_flags_of_the_programs() {
    let shell = "-c, --command -f, --file -r, --rc -p, --data-path -b, --batch-size -m, --memory-limit --mem-pool-type \
                 --top-memory-consumers -d, --disk-limit --format --maxrows -q, --quiet --color --object-store-profiling \
                 --gpu-device --gpu-info --version";
    for (program, flags) in [
        (env!("CARGO_BIN_EXE_datafusion-gpu-cli"), shell),
        (env!("CARGO_BIN_EXE_datafusion-gpu-scheduler"), "--external-host --bind-host --bind-port --log-dir"),
        (env!("CARGO_BIN_EXE_datafusion-gpu-executor"), "--scheduler-host --external-host --bind-port --work-dir"),
    ] {
        let help =
            String::from_utf8(std::process::Command::new(program).arg("--help").output().unwrap().stdout).unwrap();
        flags.split_whitespace().for_each(|flag| assert!(help.split_whitespace().any(|word| word == flag), "{flag}"));
    }
}
