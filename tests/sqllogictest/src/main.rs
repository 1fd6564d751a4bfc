//! Runs the sqllogictest files that ship in `datafusion-sqllogictest` twice: on stock DataFusion,
//! and with every eligible sort forced onto the device. What passes on stock must pass again.

mod file;
mod ties;

use std::collections::BTreeMap;
use std::error::Error;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use clap::Parser;
use datafusion_sqllogictest::read_dir_recursive;
use futures::{StreamExt, stream};

use self::file::{Report, Verdict};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Unoptimised DataFusion recurses deeply on some of the queries.
const STACK_BYTES: usize = 64 << 20;

#[derive(Parser)]
struct Args {
    /// Run only the files whose path holds one of these
    filters: Vec<String>,
    /// The value of gpu_sort.device
    #[arg(long, env = "GPU_SORT_TEST_DEVICE", default_value = "emulator")]
    device: String,
    /// The unpacked datafusion-sqllogictest crate. Default: where cargo has it
    #[arg(long)]
    source: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let source = args.source.clone().map_or_else(locate_source, Ok)?.canonicalize()?;

    // The files write to `test_files/scratch`, and read `data`, under the working directory.
    let scratch = tempfile::tempdir()?;
    let directory = scratch.path().join("datafusion/sqllogictest");
    for path in read_dir_recursive(source.join("data"))? {
        let copy = directory.join(path.strip_prefix(&source)?);
        fs::create_dir_all(copy.parent().unwrap_or(&directory))?;
        fs::copy(path, copy)?;
    }
    env::set_current_dir(directory)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    summarize(&runtime.block_on(run_files(&source.join("test_files"), &args))?)
}

fn locate_source() -> Result<PathBuf> {
    let arguments = ["metadata", "--format-version", "1", "--locked"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output()?;
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "datafusion-sqllogictest");
    let directory = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(directory.ok_or("cargo does not know datafusion-sqllogictest; pass --source")?.into())
}

async fn run_files(root: &Path, args: &Args) -> Result<Vec<Report>> {
    let is_chosen = |path: &PathBuf| {
        let name = path.to_string_lossy();
        name.ends_with(".slt") && (args.filters.is_empty() || args.filters.iter().any(|filter| name.contains(filter)))
    };
    let paths = read_dir_recursive(root)?.into_iter().filter(is_chosen);
    let tasks = paths.map(|path| tokio::spawn(file::run(root.to_owned(), path, args.device.clone())));
    let finished: Vec<_> =
        stream::iter(tasks).buffer_unordered(thread::available_parallelism().map_or(1, NonZero::get)).collect().await;
    finished.into_iter().map(|report| report?).collect()
}

fn summarize(reports: &[Report]) -> Result<()> {
    let mut verdicts: BTreeMap<Verdict, usize> = BTreeMap::new();
    let mut cpu_reasons: BTreeMap<&str, usize> = BTreeMap::new();
    for report in reports {
        report.verdicts.iter().for_each(|&verdict| *verdicts.entry(verdict).or_default() += 1);
        report.cpu_reasons.iter().for_each(|reason| *cpu_reasons.entry(reason).or_default() += 1);
    }
    let device_sorts: usize = reports.iter().map(|report| report.device_sorts).sum();

    println!("{:7} files", reports.len());
    verdicts.iter().for_each(|(verdict, count)| println!("{count:7} records {}", verdict.describe()));
    println!("{device_sorts:7} sorts ran on the device");
    let device_windows: usize = reports.iter().map(|report| report.device_windows).sum();
    let windows: usize = reports.iter().map(|report| report.windows).sum();
    println!("{device_windows:7} of {windows} window nodes ran on the device");
    println!("{:7} aggregates ran on the device", reports.iter().map(|report| report.device_aggregates).sum::<usize>());
    cpu_reasons.iter().for_each(|(reason, count)| println!("{count:7} nodes ran on the CPU: {reason}"));
    match verdicts.get(&Verdict::Fails) {
        Some(failures) => Err(format!("{failures} records fail only with the plugin").into()),
        None if device_sorts == 0 => Err("no sort ran on the device".into()),
        None => Ok(()),
    }
}
