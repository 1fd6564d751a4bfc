//! Gets the options of a write from the client to the scheduler.
//!
//! `datafusion-proto` leaves out the `OPTIONS` of a `COPY`, but sends those of its file format. So they are moved there.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::serde::BallistaLogicalExtensionCodec;
use datafusion::catalog::Session;
use datafusion::common::config::{ConfigField, TableParquetOptions, Visit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::datasource::file_format::csv::{CsvFormat, CsvFormatFactory};
use datafusion::datasource::file_format::json::{JsonFormat, JsonFormatFactory};
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetFormatFactory};
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory, file_type_to_format, format_as_file_type};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::physical_plan::FileOutputMode;
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;

use crate::exec::is_encrypted;

const SINGLE_FILE: &str = "single_file_output";
const KEEP_PARTITIONS: &str = "execution.keep_partition_by_columns";

/// The client's planner. It refuses a write whose options would not arrive.
#[derive(Debug)]
pub struct CarryCopyOptions(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for CarryCopyOptions {
    async fn create_physical_plan(&self, query: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let carried = query.clone().transform_down(|node| match &node {
            LogicalPlan::Copy(copy) => Ok(Transformed::yes(LogicalPlan::Copy(with_options_in_format(copy, session)?))),
            LogicalPlan::Dml(change) => {
                if let Some(table) = source_as_provider(&change.target)?.downcast_ref::<ListingTable>() {
                    portable(table.options().format.as_ref(), session)?;
                }
                Ok(Transformed::no(node))
            }
            _ => Ok(Transformed::no(node)),
        });
        self.0.create_physical_plan(&carried.data()?, session).await
    }
}

fn with_options_in_format(copy: &CopyTo, session: &dyn Session) -> Result<CopyTo> {
    let mut options = copy.options.clone();
    let mut url = copy.output_url.clone();
    let is_single_file = FileOutputMode::Automatic.single_file_output(&ListingTableUrl::parse(&url)?);
    match options.remove(SINGLE_FILE).as_deref().map(str::trim) {
        None => {}
        Some("true") if is_single_file => {}
        Some("false") => url += if is_single_file { "/" } else { "" },
        Some(other) => {
            return not_impl_err!("{SINGLE_FILE} '{other}' on a cluster. Give a single file a name with an ending");
        }
    }
    let keeps_partitions = session.config_options().execution.keep_partition_by_columns;
    if let Some(other) = options.remove(KEEP_PARTITIONS).filter(|value| value.trim() != keeps_partitions.to_string()) {
        return not_impl_err!(
            "{KEEP_PARTITIONS} as an option of COPY on a cluster. Run SET datafusion.{KEEP_PARTITIONS} = {other}"
        );
    }
    let stock = file_type_to_format(&copy.file_type)?;
    let factory = match portable(stock.create(session, &options)?.as_ref(), session)? {
        Some(factory) => factory,
        None if options.is_empty() => stock,
        None => return not_impl_err!("the options {:?} of {} on a cluster", options.keys(), stock.get_ext()),
    };
    Ok(CopyTo::new(
        Arc::clone(&copy.input),
        url,
        copy.partition_by.clone(),
        format_as_file_type(factory),
        HashMap::new(),
    ))
}

/// A factory that brings the options of `format` through Ballista's codec. `None` for a format that has none.
fn portable(format: &dyn FileFormat, session: &dyn Session) -> Result<Option<Arc<dyn FileFormatFactory>>> {
    let Some((factory, sent)) = factory_and_options(format)? else { return Ok(None) };
    let through_codec = |factory: &Arc<dyn FileFormatFactory>| {
        let (codec, mut bytes) = (BallistaLogicalExtensionCodec::default(), Vec::new());
        codec.try_encode_file_format(&mut bytes, Arc::clone(factory))?;
        codec.try_decode_file_format(&bytes, &session.task_ctx())
    };
    let first_lost = |decoded: &Arc<dyn FileFormatFactory>| -> Result<Option<&String>> {
        let arrived = factory_and_options(decoded.create(session, &HashMap::new())?.as_ref())?;
        let arrived = arrived.map(|(_, options)| options).unwrap_or_default();
        Ok(sent.0.iter().find(|(name, value)| arrived.0.get(*name) != Some(value)).map(|(name, _)| name))
    };
    let decoded = through_codec(&factory)?;
    if first_lost(&decoded)?.is_none() {
        return Ok(Some(factory));
    }
    // The codec swaps two of CSV's quote styles, so a second trip puts them right.
    match first_lost(&through_codec(&decoded)?)? {
        Some(name) => not_impl_err!("the option {name} on a cluster, where it would not reach the scheduler"),
        None => Ok(Some(decoded)),
    }
}

fn factory_and_options(format: &dyn FileFormat) -> Result<Option<(Arc<dyn FileFormatFactory>, Options)>> {
    Ok(if let Some(options) = format.downcast_ref().map(ParquetFormat::options) {
        check_is_plaintext(options)?;
        Some((Arc::new(ParquetFormatFactory::new_with_options(options.clone())), Options::of(options)))
    } else if let Some(options) = format.downcast_ref().map(CsvFormat::options) {
        Some((Arc::new(CsvFormatFactory::new_with_options(options.clone())), Options::of(options)))
    } else if let Some(options) = format.downcast_ref().map(JsonFormat::options) {
        Some((Arc::new(JsonFormatFactory::new_with_options(options.clone())), Options::of(options)))
    } else {
        None
    })
}

fn check_is_plaintext(options: &TableParquetOptions) -> Result<()> {
    match is_encrypted(options) {
        true => not_impl_err!(
            "format.crypto on a cluster. The keys would not reach the executors, which would write plaintext"
        ),
        false => Ok(()),
    }
}

/// The options that are set, by name.
#[derive(Default)]
struct Options(HashMap<String, String>);

impl Options {
    fn of(options: &impl ConfigField) -> Self {
        let mut found = Self::default();
        options.visit(&mut found, "format", "");
        found
    }
}

impl Visit for Options {
    fn some<V: std::fmt::Display>(&mut self, name: &str, value: V, _description: &'static str) {
        self.0.insert(name.into(), value.to_string());
    }

    fn none(&mut self, _name: &str, _description: &'static str) {}
}
