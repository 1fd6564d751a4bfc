//! Prints the measurements as they come, and writes them as JSON.

use std::path::Path;

use serde_json::json;

use crate::Result;

pub struct Measurement {
    pub algorithm: String,
    pub key_bits: u32,
    pub log2_rows: u32,
    pub distribution: String,
    pub ms: f64,
    pub cub_ms: f64,
    pub verified: bool,
}

pub struct Report {
    device: String,
    measurements: Vec<Measurement>,
}

impl Report {
    pub fn new(device: String) -> Self {
        println!("{device}\nalgorithm            bits  rows  distribution         ms     CUB ms  times CUB");
        Self { device, measurements: Vec::new() }
    }

    pub fn push(&mut self, measurement: Measurement) {
        let Measurement { algorithm, key_bits, log2_rows, distribution, ms, cub_ms, verified } = &measurement;
        let (ratio, flag) = (cub_ms / ms, if *verified { "" } else { "  WRONG" });
        println!(
            "{algorithm:20} {key_bits:4}  2^{log2_rows:<2}  {distribution:12} {ms:10.3} {cub_ms:10.3} {ratio:10.2}{flag}"
        );
        self.measurements.push(measurement);
    }

    /// Fails if any result was wrong.
    pub fn finish(self, json: Option<&Path>) -> Result<()> {
        if let Some(path) = json {
            let entry = |measurement: &Measurement| {
                let Measurement { algorithm, key_bits, log2_rows, distribution, ms, cub_ms, verified } = measurement;
                json!({
                    "algorithm": algorithm, "key_bits": key_bits, "log2_rows": log2_rows, "distribution": distribution,
                    "ms": ms, "cub_ms": cub_ms, "verified": verified,
                })
            };
            let results: Vec<_> = self.measurements.iter().map(entry).collect();
            std::fs::write(path, format!("{:#}\n", json!({"device": self.device, "results": results})))?;
        }
        match self.measurements.iter().filter(|measurement| !measurement.verified).count() {
            0 => Ok(()),
            wrong => Err(format!("{wrong} results are wrong").into()),
        }
    }
}
