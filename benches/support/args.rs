//! The flags of the benchmarks that run queries over `lineitem` in memory.

use std::num::NonZero;
use std::path::PathBuf;

use datafusion::error::Result;

use super::Sessions;
use super::table::Table;

#[derive(clap::Args)]
pub struct QueryArgs {
    /// TPC-H scale factor: about 6 million rows and 1.5 GB of memory a unit
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// Run only the queries of these names, with commas between them
    #[arg(long, value_delimiter = ',')]
    pub queries: Vec<String>,
    /// Timed runs of each side, after one that warms it up; the median counts
    #[arg(long, default_value = "3")]
    pub repeats: NonZero<usize>,
    /// Do not run stock DataFusion, nor compare with its answers
    #[arg(long)]
    pub skip_stock: bool,
    /// Keep the table on the GPU
    #[arg(long)]
    pub resident: bool,
    /// Write the table to this folder, for `benches/peers.py`
    #[arg(long)]
    pub export: Option<PathBuf>,
    /// Write the results to this file
    #[arg(long)]
    pub json: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl QueryArgs {
    pub fn sessions(&self, table: &Table) -> Result<Sessions> {
        if self.resident { Sessions::resident(table) } else { Sessions::new(table) }
    }
}
