//! Weighs an operator's time on the CPU against a trip through the GPU.
//!
//! It knows that the CPU never copies the bytes behind views and dictionaries, and that host columns do not cross the link.
//! Sorts of many partitions share that link, so each must be larger to gain.

use super::cold_start::{record_missed_savings, time_to_start};
use super::cpu_reason::CpuReason;
use crate::options::GpuSortOptions;
use crate::table::InputSize;

/// Handing work to threads, and the waits between the phases.
const GPU_PER_TRIP: f64 = 600e3;
const GPU_PER_COLUMN: f64 = 60e3;
/// Staging, upload and download, or else the gather on the host.
const GPU_PER_BYTE: f64 = 0.06;
const GPU_PER_ROW: f64 = 0.3;
/// One thread gathers a batch of host columns, so even the smallest output waits that long.
const FIRST_HOST_BATCH: f64 = 800e3;

/// Passes over a table that is on the device.
const GPU_PER_RESIDENT_ROW: f64 = 0.05;
/// What all cores take to look at a row and drop it, as TopK does with most.
const CPU_PER_SCANNED_ROW: f64 = 0.5;

/// On one thread of DataFusion's Parquet reader, which takes 10 to 20. The lower figure leaves it the doubtful files, such as those of a few huge pages.
const CPU_PER_DECODED_VALUE: f64 = 8.0;
/// A few waits for the slowest page of a wave, and half the rate of the link.
const GPU_PER_SCAN: f64 = 5e6;
const GPU_PER_STORED_BYTE: f64 = 0.04;

/// The threads that so many rows keep busy, if there are the partitions. A few batches do not reach them all.
pub fn busy_threads(rows: usize) -> f64 {
    2.0 + rows as f64 / 20e3
}

/// The part of a Parquet scan that the device would decode.
#[derive(Clone, Copy)]
pub struct ScanSize {
    pub values: usize,
    pub stored_bytes: usize,
    /// That DataFusion's reader would keep busy.
    pub threads: usize,
    pub is_filtered: bool,
}

/// What the model needs to know of an operator.
pub trait Workload: Send + Sync {
    /// The time that the stock nodes take.
    fn cpu_time(&self, size: InputSize) -> f64;

    /// The columns and keys, each of which costs some kernel launches.
    fn columns(&self) -> usize;

    /// The most rows that may be kept while the choice is open.
    fn max_undecided_rows(&self) -> usize {
        usize::MAX
    }

    /// Why no input pays that has to go up first, if that is so.
    fn reason_not_to_upload(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Gpu,
    /// More input may tip the balance.
    NotYet,
    Cpu,
}

pub struct CostModel<'a> {
    pub options: &'a GpuSortOptions,
    pub workload: &'a dyn Workload,
    /// Executions of different partitions have a core each, but share the GPU and its link.
    pub concurrent_partitions: usize,
}

impl CostModel<'_> {
    /// `size` is what is left of `rows_read` rows after any filter.
    pub fn verdict(&self, size: InputSize, rows_read: usize) -> Verdict {
        let pays = || self.reaches_min_rows(rows_read) && self.savings(size) > time_to_start(self.options.device);
        if self.options.is_forced() || pays() {
            Verdict::Gpu
        } else if size.rows > self.workload.max_undecided_rows() {
            Verdict::Cpu
        } else {
            Verdict::NotYet
        }
    }

    pub fn reaches_min_rows(&self, rows_read: usize) -> bool {
        rows_read >= self.options.min_rows.unwrap_or(0)
    }

    /// Whether the GPU pays for one of many parts of an input, among which its start is shared.
    pub fn pays_when_warm(&self, size: InputSize) -> bool {
        self.options.is_forced() || self.savings(size) > 0.0
    }

    /// Whether the GPU pays for rows that are there already. `size` is those of the `table_rows` that pass any filter,
    /// and at most `limit` of them come down.
    pub fn pays_if_on_device(&self, table_rows: usize, size: InputSize, limit: Option<usize>) -> bool {
        let pays = || self.reaches_min_rows(size.rows) && self.savings_on_device(table_rows, size, limit) > 0.0;
        self.options.is_forced() || pays()
    }

    /// Whether the device should decode a Parquet scan, whose rows before any filter are `size`.
    ///
    /// It has to beat DataFusion's reader by itself, since the operator can have the GPU after that reader too.
    pub fn pays_for_scan(&self, scan: ScanSize, size: InputSize, limit: Option<usize>) -> bool {
        let cpu = CPU_PER_DECODED_VALUE * scan.values as f64 / scan.threads.max(1) as f64;
        let reading = cpu - GPU_PER_SCAN - GPU_PER_STORED_BYTE * scan.stored_bytes as f64;
        // A filter may let all rows pass, or none.
        let operator =
            self.savings_on_device(size.rows, size, limit).min(if scan.is_filtered { 0.0 } else { f64::MAX });
        let pays = || reading > 0.0 && reading + operator > time_to_start(self.options.device);
        self.options.is_forced() || (self.reaches_min_rows(size.rows) && pays())
    }

    fn savings_on_device(&self, table_rows: usize, size: InputSize, limit: Option<usize>) -> f64 {
        let returned = size.scaled(limit.map_or(1.0, |limit| (limit as f64 / size.rows.max(1) as f64).min(1.0)));
        let gpu =
            self.fixed_time(size) + GPU_PER_RESIDENT_ROW * table_rows as f64 + Self::transfer_time(returned) / 2.0;
        self.workload.cpu_time(size) + CPU_PER_SCANNED_ROW * size.rows as f64 - gpu
    }

    /// Says why the input stays on the CPU. If only the GPU's start was in the way, that counts towards starting it.
    pub fn decline(&self, size: InputSize, rows_read: usize) -> CpuReason {
        let InputSize { rows, bytes, .. } = size;
        if let Some(least) = self.options.min_rows.filter(|&least| rows_read < least) {
            return format!("{rows_read} rows are fewer than gpu_sort.min_rows, which is {least}").into();
        }
        let savings = self.savings(size);
        if savings <= 0.0 {
            return format!("the CPU is faster for {rows} rows of about {bytes} bytes in all").into();
        }
        record_missed_savings(self.options.device, savings / self.concurrent_partitions as f64);
        CpuReason::ColdGpu { rows, device: self.options.device }
    }

    /// The whole choice, for an input whose size is known from the start.
    pub fn choose(&self, size: InputSize) -> Result<(), CpuReason> {
        match self.verdict(size, size.rows) {
            Verdict::Gpu if size.rows > 0 => Ok(()),
            _ => Err(self.decline(size, size.rows)),
        }
    }

    /// The time that a warm GPU saves, or loses if negative.
    fn savings(&self, size: InputSize) -> f64 {
        self.workload.cpu_time(size)
            - (self.fixed_time(size) + Self::transfer_time(size)) * self.concurrent_partitions as f64
    }

    fn fixed_time(&self, size: InputSize) -> f64 {
        let first_batch = if size.host_bytes > 0 { FIRST_HOST_BATCH } else { 0.0 };
        GPU_PER_TRIP + GPU_PER_COLUMN * self.workload.columns() as f64 + first_batch
    }

    fn transfer_time(size: InputSize) -> f64 {
        GPU_PER_ROW * size.rows as f64 + GPU_PER_BYTE * (size.uploaded_bytes + size.host_bytes) as f64
    }
}
