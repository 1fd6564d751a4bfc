//! DataFusion's shell with the GPU sort on. The prompt, the readers and the formats are `datafusion-cli`'s.

mod args;
mod gpu_info;
mod link;
mod progress;
mod session;
mod tpch;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs};

use clap::Parser;
use datafusion::prelude::SessionContext;
use datafusion_cli::DATAFUSION_CLI_VERSION;
use datafusion_cli::exec::{exec_from_commands, exec_from_repl};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::PrintOptions;

use self::args::Args;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    env_logger::init();
    match run(Args::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns false after a failure that has been reported.
async fn run(args: Args) -> Result<bool> {
    if let Some(folder) = &args.data_path {
        env::set_current_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    }
    let stores = Arc::new(InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling));
    let session = session::open(&args, &stores).await?;
    if args.gpu_info {
        return gpu_info::print(&session).await;
    }
    if !args.quiet {
        println!("DataFusion CLI v{DATAFUSION_CLI_VERSION} with datafusion-gpu-sort v{}", env!("CARGO_PKG_VERSION"));
    }

    let Args { format, quiet, maxrows, color, .. } = args;
    let mut printing = PrintOptions { format, quiet, maxrows, color, instrumented_registry: stores };
    if args.is_interactive() {
        let usual = env::home_dir().map(|home| home.join(".datafusionrc")).filter(|file| file.is_file());
        let startup = args.rc.unwrap_or_else(|| usual.iter().map(|file| file.display().to_string()).collect());
        run_files(&session, &startup, &printing).await?;
        exec_from_repl(&session, &mut printing).await?;
        return Ok(true);
    }
    let all_succeeded = run_files(&session, &args.file, &printing).await?;
    exec_from_commands(&session, args.command, &printing).await?;
    Ok(all_succeeded)
}

/// Goes on after a statement that fails, as the library does. Unlike it, tells whether all succeeded.
async fn run_files(session: &SessionContext, files: &[String], printing: &PrintOptions) -> Result<bool> {
    let mut all_succeeded = true;
    for file in files {
        let text = fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?;
        let lines = text.lines().filter(|line| !line.starts_with("#!") && !line.starts_with("--"));
        let lines: Vec<&str> = lines.map(str::trim_end).collect();
        for statement in lines.split_inclusive(|line| line.ends_with(';')) {
            if let Err(error) = exec_from_commands(session, vec![statement.join("\n")], printing).await {
                eprintln!("{error}");
                all_succeeded = false;
            }
        }
    }
    Ok(all_succeeded)
}
