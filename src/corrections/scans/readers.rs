//! Stands between a scan and its readers, where the footer and the pages pass.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::object_store::ObjectStore;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use super::int96::{self, Int96Chunks};
use super::nan_pruning::TrustedBounds;
use super::rewrite::{Plan, rewrite_scans};

/// An extension of a file whose pages go to the device, which checks them itself.
#[derive(Debug)]
pub struct DecodedOnDevice;

/// Ask it once the filters have reached the scans.
pub fn needs_corrected_readers(node: &Plan) -> bool {
    let scan = node.downcast_ref().and_then(DataSourceExec::downcast_to_file_source);
    scan.is_some_and(|(config, source)| int96::may_wrap(config, source) || TrustedBounds::of(config, source).is_some())
}

/// For a plan that is about to run.
pub fn correct_readers(plan: Plan, context: &TaskContext) -> Result<Plan> {
    rewrite_scans(plan, |config, source| {
        // Without its store, the scan fails by itself.
        let store = context.runtime_env().object_store(&config.object_store_url).ok()?;
        let mut corrected = config.clone();
        corrected.file_source = Arc::new(with_corrected_readers(config, source, store).0);
        Some(corrected)
    })
}

/// The source, and its readers. Those read `store`, unless the source has others.
pub fn with_corrected_readers(
    config: &FileScanConfig,
    source: &ParquetSource,
    store: Arc<dyn ObjectStore>,
) -> (ParquetSource, Arc<dyn ParquetFileReaderFactory>) {
    let given = source.parquet_file_reader_factory().cloned();
    let stock = given.unwrap_or_else(|| Arc::new(DefaultParquetFileReaderFactory::new(store)));
    let bounds = TrustedBounds::of(config, source).map(Arc::new);
    let checks_int96 = int96::may_wrap(config, source);
    let readers: Arc<dyn ParquetFileReaderFactory> = Arc::new(CorrectedReaders { stock, bounds, checks_int96 });

    let mut corrected = source.clone().with_parquet_file_reader_factory(Arc::clone(&readers));
    // After its bloom filters, a file gets a second reader, which is not given the keys to the footer.
    if checks_int96 && may_be_encrypted(source) {
        corrected = corrected.with_bloom_filter_on_read(false);
    }
    (corrected, readers)
}

pub fn may_be_encrypted(source: &ParquetSource) -> bool {
    let crypto = &source.table_parquet_options().crypto;
    crypto.file_decryption.is_some() || crypto.factory_id.is_some()
}

#[derive(Debug)]
struct CorrectedReaders {
    stock: Arc<dyn ParquetFileReaderFactory>,
    bounds: Option<Arc<TrustedBounds>>,
    checks_int96: bool,
}

impl ParquetFileReaderFactory for CorrectedReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(CorrectedReader {
            bounds: self.bounds.clone(),
            checks_int96: self.checks_int96 && file.extensions.get::<DecodedOnDevice>().is_none(),
            given_schema: file.arrow_schema.clone(),
            int96: None,
            stock: self.stock.create_reader(partition, file, footer_hint, metrics)?,
        }))
    }
}

struct CorrectedReader {
    stock: Box<dyn AsyncFileReader + Send>,
    bounds: Option<Arc<TrustedBounds>>,
    checks_int96: bool,
    given_schema: Option<SchemaRef>,
    /// Known once the footer has been read.
    int96: Option<Int96Chunks>,
}

impl AsyncFileReader for CorrectedReader {
    /// Indexes and bloom filters come this way, and pages by ranges.
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.stock.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let read = async move {
            // The scan may have read the footer through another reader.
            if self.checks_int96 && self.int96.is_none() {
                let only_footer = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
                self.get_metadata(Some(&only_footer)).await?;
            }
            let pieces = self.stock.get_byte_ranges(ranges.clone()).await?;
            if let Some(chunks) = &mut self.int96 {
                for (range, bytes) in ranges.iter().zip(&pieces) {
                    chunks.check(range, bytes, self.stock.as_mut()).await?;
                }
            }
            Ok(pieces)
        };
        read.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let read = async move {
            let footer = self.stock.get_metadata(options).await?;
            if self.checks_int96 {
                self.int96 = Some(Int96Chunks::of(Arc::clone(&footer), self.given_schema.clone())?);
            }
            match &self.bounds {
                Some(bounds) => bounds.apply(footer),
                None => Ok(footer),
            }
        };
        read.boxed()
    }
}
