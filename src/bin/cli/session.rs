//! The session that `datafusion-cli` makes from its flags, with our additions.

use std::env;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::functions::{ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::{StdinCarriesCommands, is_stdin_location};
use datafusion_cli::pool_type::PoolType;
use datafusion_gpu_sort::{GpuSortOptions, GpuSortSessionExt};

use crate::args::Args;
use crate::files::session_over_files;
use crate::progress::ShowProgress;
use crate::tpch::Tpch;

pub async fn open(args: &Args, stores: &Arc<InstrumentedObjectStoreRegistry>) -> Result<SessionContext> {
    let mut runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::clone(stores) as _);
    runtime.memory_pool = args.memory_limit.map(|bytes| match args.mem_pool_type {
        PoolType::Greedy => tracked(GreedyMemoryPool::new(bytes), args.top_memory_consumers),
        PoolType::Fair => tracked(FairSpillPool::new(bytes), args.top_memory_consumers),
    });
    if let Some(bytes) = args.disk_limit {
        runtime = runtime.with_max_temp_directory_size(bytes as u64);
    }
    let runtime = runtime.build_arc()?;
    let caches = || Arc::clone(&runtime.cache_manager);

    let state = SessionStateBuilder::new().with_config(config(args)?).with_runtime_env(Arc::clone(&runtime));
    let mut state = state.with_default_features().with_gpu_sort();
    if !args.quiet && io::stdout().is_terminal() && io::stderr().is_terminal() {
        state = state.with_query_planner(Arc::new(ShowProgress));
    }
    let session = session_over_files(state.build());
    session.refresh_catalogs().await?;
    let catalogs = Arc::clone(session.state().catalog_list());
    session.register_catalog_list(Arc::new(DynamicObjectStoreCatalog::new(catalogs, session.state_weak_ref())));
    session.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    session.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    session.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    session.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
    session.register_udtf("tpch", Arc::new(Tpch));
    Ok(session)
}

fn tracked(pool: impl MemoryPool + 'static, consumers: usize) -> Arc<dyn MemoryPool> {
    match NonZero::new(consumers) {
        Some(consumers) => Arc::new(TrackConsumersPool::new(pool, consumers)),
        None => Arc::new(pool),
    }
}

fn config(args: &Args) -> Result<SessionConfig> {
    let mut config =
        SessionConfig::from_env()?.with_information_schema(true).with_option_extension(GpuSortOptions::default());
    config.options_mut().set("gpu_sort.device", &args.gpu_device)?;
    // The shell's own defaults, which the environment overrides.
    for (option, value) in [("datafusion.explain.format", "tree"), ("datafusion.format.null", "NULL")] {
        if env::var_os(option.replace('.', "_").to_uppercase()).is_none() {
            config.options_mut().set(option, value)?;
        }
    }
    if let Some(rows) = args.batch_size {
        config = config.with_batch_size(rows.get());
    }
    if args.reads_stdin() || args.file.iter().any(|file| is_stdin_location(file)) {
        config = config.with_extension(Arc::new(StdinCarriesCommands));
    }
    Ok(config)
}
