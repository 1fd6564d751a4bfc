//! The resident memory of this process, on Linux.

use std::{fs, io};

/// A field of `/proc/self/status`, such as `VmRSS`.
pub fn process_bytes(field: &str) -> io::Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.and_then(|line| line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<usize>().ok());
    Ok(kibibytes.ok_or_else(|| io::Error::other(format!("the kernel does not report {field}")))? << 10)
}

/// The memory that the process has before its work. Allocators keep what they get, so all runs count from here.
pub struct Idle(usize);

impl Idle {
    pub fn now() -> io::Result<Self> {
        process_bytes("VmRSS").map(Self)
    }

    /// The result of `work`, and the most megabytes that the process had during it beyond these.
    pub async fn peak_of<T>(&self, work: impl Future<Output = T>) -> io::Result<(T, f64)> {
        // This resets the peak.
        fs::write("/proc/self/clear_refs", "5")?;
        let result = work.await;
        Ok((result, process_bytes("VmHWM")?.saturating_sub(self.0) as f64 / 1e6))
    }
}
