//! DataFusion's shell with the GPU sort on. The readers, the formats and the commands are `datafusion-cli`'s.

mod args;
mod as_of_syntax;
mod files;
mod gpu_info;
mod interception;
mod interrupts;
mod leftovers;
mod output;
mod phase;
mod progress;
mod prompt;
mod script;
mod session;
mod shell;
mod tpch;

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, panic};

use clap::Parser;
use datafusion_cli::DATAFUSION_CLI_VERSION;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use self::args::Args;
use self::shell::{OnError, Shell};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    // The plugin warns when a sort leaves the GPU, which a user must see.
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("error,datafusion_gpu_sort=warn"));
    report_failed_prints_as_errors();
    match run(Args::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// `println!` panics on a closed pipe or a full disk, and `datafusion-cli` uses it too. That is no bug to report.
fn report_failed_prints_as_errors() {
    let report_bug = panic::take_hook();
    panic::set_hook(Box::new(move |info| match info.payload_as_str() {
        // The process still unwinds, so that its temporary files go.
        Some(cause) if cause.starts_with("failed printing to") => drop(writeln!(io::stderr(), "Error: {cause}")),
        _ => report_bug(info),
    }));
}

/// Returns false after a failure that has been reported.
async fn run(args: Args) -> Result<bool, Box<dyn Error>> {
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
    let printing = PrintOptions { format, quiet, maxrows: MaxRows::Unlimited, color, instrumented_registry: stores };
    let mut shell = Shell::new(session, printing, maxrows)?;
    let on_error = if args.stop_on_error { OnError::Stop } else { OnError::GoOn };
    let usual =
        env::home_dir().map(|home| home.join(".datafusionrc")).filter(|file| args.reads_stdin() && file.is_file());
    let startup = args.rc.clone().unwrap_or_else(|| usual.iter().map(|file| file.display().to_string()).collect());
    for file in startup.iter().chain(&args.file) {
        shell.run_file(file, on_error).await?;
    }
    for command in &args.command {
        shell.run_script(command.as_bytes(), OnError::Stop).await?;
    }
    if args.reads_stdin() && io::stdin().is_terminal() {
        prompt::run(&mut shell).await?;
        return Ok(true);
    }
    if args.reads_stdin() {
        let outcome = shell.run_script(io::stdin().lock(), on_error).await;
        outcome.map_err(|error| format!("standard input: {error}"))?;
    }
    Ok(!shell.has_failed)
}
