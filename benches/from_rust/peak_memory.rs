//! The resident memory of this process, on Linux.

use std::{fs, io};

/// A field of `/proc/self/status`, such as `VmRSS`.
pub fn process_bytes(field: &str) -> io::Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.and_then(|line| line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<usize>().ok());
    Ok(kibibytes.ok_or_else(|| io::Error::other(format!("the kernel does not report {field}")))? << 10)
}

/// The result of `work`, and the most bytes that the process had during it beyond those before.
pub async fn with_peak<T>(work: impl Future<Output = T>) -> io::Result<(T, usize)> {
    let idle = process_bytes("VmRSS")?;
    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5")?;
    let result = work.await;
    Ok((result, process_bytes("VmHWM")?.saturating_sub(idle)))
}
