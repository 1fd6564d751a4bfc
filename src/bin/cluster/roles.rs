//! The two processes of a cluster. Each reads Ballista's flags for its role from the command line.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_core::config::LogRotationPolicy;
use ballista_core::error::{BallistaError, Result};
use ballista_core::object_store::{
    runtime_env_with_s3_support, session_config_with_s3_support, session_state_with_s3_support,
};
use ballista_executor::executor_process::start_executor_process;
use ballista_executor::health::spawn_health_server;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::scheduler_process::start_server;
use clap::Parser;
use datafusion_gpu_sort::ballista::{ExecutorProcessConfig, SchedulerConfig, configure_executor, configure_scheduler};
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use tokio::runtime::{Builder, Runtime};
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::EnvFilter;

/// Planning recurses once for each level of a query.
const SCHEDULER_STACK_BYTES: usize = 32 << 20;

pub fn scheduler() -> Result<()> {
    let flags = ballista_scheduler::config::Config::parse();
    let file = format!("scheduler_{}_{}_{}", flags.namespace, flags.external_host, flags.bind_port);
    let log = flags.log_dir.as_deref().map(|folder| (folder, file, flags.log_rotation_policy));
    start_logging(&flags.log_level_setting, flags.print_thread_info, log);
    let address = address_of(&flags.bind_host, flags.bind_port)?;

    let mut config = SchedulerConfig::try_from(flags)?;
    config.override_config_producer = Some(Arc::new(session_config_with_s3_support));
    config.override_session_builder = Some(Arc::new(session_state_with_s3_support));
    configure_scheduler(&mut config);
    let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(SCHEDULER_STACK_BYTES).build()?;
    runtime.block_on(async {
        start_server(BallistaCluster::new_from_config(&config).await?, address, Arc::new(config)).await
    })
}

pub fn executor() -> Result<()> {
    let flags = ballista_executor::config::Config::parse();
    let health_address = address_of(&flags.bind_host, flags.bind_health_port)?;
    let mut config = ExecutorProcessConfig::try_from(flags)?;
    let log =
        config.log_dir.as_deref().map(|folder| (folder, config.log_file_name_prefix(), config.log_rotation_policy));
    start_logging(&config.special_mod_log_level, config.print_thread_info, log);

    config.override_config_producer = Some(Arc::new(session_config_with_s3_support));
    config.override_runtime_producer = Some(Arc::new(runtime_env_with_s3_support));
    configure_executor(&mut config);
    // Without a GPU this logs why, and the executor sorts on its CPU.
    let _ = warm_up(DeviceChoice::Auto);
    Runtime::new()?.block_on(async {
        let (_stops_when_dropped, stop) = tokio::sync::oneshot::channel();
        let _health = spawn_health_server(health_address, config.health.clone(), stop);
        start_executor_process(Arc::new(config)).await
    })
}

fn address_of(host: &str, port: u16) -> Result<SocketAddr> {
    let address = format!("{host}:{port}");
    address.parse().map_err(|error| BallistaError::Configuration(format!("cannot listen on {address}: {error}")))
}

/// `RUST_LOG` overrides `levels`. The log goes to a folder under a file name, or else to standard output.
fn start_logging(levels: &str, with_threads: bool, file: Option<(&str, String, LogRotationPolicy)>) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(levels));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false);
    let log = log.with_thread_names(with_threads).with_thread_ids(with_threads);
    let Some((folder, name, policy)) = file else { return log.init() };
    let rotation = match policy {
        LogRotationPolicy::Minutely => Rotation::MINUTELY,
        LogRotationPolicy::Hourly => Rotation::HOURLY,
        LogRotationPolicy::Daily => Rotation::DAILY,
        LogRotationPolicy::Never => Rotation::NEVER,
    };
    log.with_writer(RollingFileAppender::new(rotation, folder, name)).init();
}
