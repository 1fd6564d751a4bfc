//! The flags of `datafusion-cli`, and ours.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

/// DataFusion's SQL shell, with sorts on the GPU.
///
/// To try it without data: SELECT * FROM tpch('lineitem', 1) ORDER BY l_shipdate;
#[derive(Parser)]
#[command(name = "datafusion-gpu-cli", version)]
pub struct Args {
    /// Run these statements, and exit
    #[arg(short, long, num_args = 0.., value_parser = NonEmptyStringValueParser::new())]
    pub command: Vec<String>,
    /// Run the statements of these files, and exit
    #[arg(short, long, num_args = 0.., value_parser = existing_file)]
    pub file: Vec<String>,
    /// Run these files first. Without -c and -f, the default is ~/.datafusionrc
    #[arg(short, long, num_args = 0.., value_parser = existing_file)]
    pub rc: Option<Vec<String>>,
    /// End a script at its first error, as -c always does
    #[arg(long)]
    pub stop_on_error: bool,
    /// The folder that relative paths start from
    #[arg(short = 'p', long)]
    pub data_path: Option<PathBuf>,
    /// Rows in a batch
    #[arg(short, long)]
    pub batch_size: Option<NonZero<usize>>,
    /// The size of the memory pool, such as 10g. Without it there is no limit
    #[arg(short, long, value_parser = size)]
    pub memory_limit: Option<usize>,
    /// The kind of that pool: greedy or fair
    #[arg(long, default_value_t = PoolType::Greedy)]
    pub mem_pool_type: PoolType,
    /// How many of the largest consumers to name when the pool runs out; 0 tracks none
    #[arg(long, default_value_t = 3)]
    pub top_memory_consumers: usize,
    /// The disk space that queries may spill to, such as 10g [default: 100g]
    #[arg(short, long, value_parser = size)]
    pub disk_limit: Option<usize>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub format: PrintFormat,
    /// The most rows that are printed, or inf [default: 40 for a table on a terminal, otherwise inf]
    #[arg(long)]
    pub maxrows: Option<MaxRows>,
    /// Print only results
    #[arg(short, long)]
    pub quiet: bool,
    /// Highlight the syntax of what is typed
    #[arg(long)]
    pub color: bool,
    /// Report requests to object stores: disabled, summary or trace
    #[arg(long, default_value_t = InstrumentedObjectStoreMode::Disabled)]
    pub object_store_profiling: InstrumentedObjectStoreMode,
    /// The first value of gpu_sort.device: auto, or a CUDA ordinal
    #[arg(long, default_value = "auto")]
    pub gpu_device: String,
    /// Describe and test the GPU, and exit
    #[arg(long)]
    pub gpu_info: bool,
}

impl Args {
    pub fn reads_stdin(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }
}

fn existing_file(path: &str) -> Result<String, &'static str> {
    if Path::new(path).is_file() { Ok(path.to_owned()) } else { Err("there is no such file") }
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("a size is a number, perhaps followed by k, m, g or t")
}
