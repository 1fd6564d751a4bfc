//! Concurrent queries of all kinds under a small device cap, some cancelled and some stalled.
//!
//! Fallback is off, so a query that starves fails. Each result is compared with stock's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::prelude::SessionContext;
use datafusion_gpu_sort::{DeviceChoice, GpuInfo, set_device_memory_cap};
use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::prelude::*;
use tokio::time::{sleep, timeout};

use super::source::Setup;
use crate::Result;
use crate::peak_memory::process_bytes;
use crate::support::table::Table;

const CLIENTS: u64 = 32;
const DEVICE_CAP: usize = 256 << 20;
const ROWS: usize = 2_000_000;
const HANG: Duration = Duration::from_secs(60);

/// None has ties, so each has one right result. `{}` bounds the order key, and so the rows.
const QUERIES: [&str; 6] = [
    "SELECT l_suppkey, l_orderkey, l_linenumber FROM lineitem WHERE l_orderkey < {} ORDER BY 1, 2, 3",
    "SELECT l_comment, l_orderkey, l_linenumber FROM lineitem WHERE l_orderkey < {} ORDER BY 1 DESC, 2, 3",
    "SELECT * FROM lineitem WHERE l_orderkey < {} ORDER BY l_shipdate, l_orderkey, l_linenumber",
    "SELECT l_extendedprice, l_orderkey, l_linenumber FROM lineitem WHERE l_orderkey < {} ORDER BY 1, 2, 3 LIMIT 50000",
    "SELECT l_shipmode FROM lineitem WHERE l_orderkey < {} ORDER BY l_partkey * 7 % 1001, l_orderkey, l_linenumber",
    "SELECT l_orderkey, l_linenumber, row_number() OVER (PARTITION BY l_suppkey ORDER BY l_orderkey, l_linenumber)
     FROM lineitem WHERE l_orderkey < {} ORDER BY 1, 2",
];

/// The rows so far, and a hash of them that their order changes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Digest(usize, u64);

impl Digest {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(batch.columns(), &RandomState::default(), &mut hashes)?;
        self.0 += hashes.len();
        self.1 = hashes.iter().fold(self.1, |all, row| (all ^ row).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23));
        Ok(())
    }

    /// It pauses for `stall` after the first batch.
    async fn of(session: &SessionContext, sql: &str, stall: Duration) -> Result<Self> {
        let (mut stream, mut digest) = (session.sql(sql).await?.execute_stream().await?, Self::default());
        while let Some(batch) = stream.try_next().await? {
            if digest.0 == 0 {
                sleep(stall).await;
            }
            digest.add(&batch)?;
        }
        Ok(digest)
    }
}

/// Returns how many queries it finished and cancelled.
async fn client(seed: u64, session: SessionContext, cases: Vec<(String, Digest)>, end: Instant) -> Result<[usize; 2]> {
    let (mut random, mut counts) = (StdRng::seed_from_u64(seed), [0, 0]);
    while Instant::now() < end {
        let (sql, expected) = &cases[random.random_range(0..cases.len())];
        let stall = Duration::from_millis(if random.random_bool(0.05) { 2000 } else { 0 });
        let cancels = random.random_bool(0.3);
        let patience = if cancels { Duration::from_micros(1 << random.random_range(10..20)) } else { HANG };
        match timeout(patience, Digest::of(&session, sql, stall)).await {
            Ok(Ok(digest)) if digest == *expected => counts[0] += 1,
            Ok(Ok(_)) => return Err(format!("wrong result of {sql}").into()),
            Ok(Err(error)) => return Err(format!("{error}, from {sql}").into()),
            Err(_) if cancels => counts[1] += 1,
            Err(_) => return Err(format!("{sql} hangs").into()),
        }
    }
    Ok(counts)
}

pub async fn run(duration: Duration) -> Result<()> {
    set_device_memory_cap(DEVICE_CAP);
    let table = Arc::new(Table::lineitem_of_rows(ROWS).provider()?) as _;
    let (stock, mut cases) = (Setup::default().stock().session(&table)?, Vec::new());
    for bound in [5_000, 200_000, ROWS] {
        for sql in QUERIES.map(|sql| sql.replace("{}", &bound.to_string())) {
            let digest = Digest::of(&stock, &sql, Duration::ZERO).await?;
            cases.push((sql, digest));
        }
    }

    let (mut sessions, mut clients, end) = (Vec::new(), Vec::new(), Instant::now() + duration);
    for seed in 0..CLIENTS {
        let mut setup = Setup::default().with_device_limit((seed % 4 == 1).then_some(32 << 20));
        (setup.options.min_rows, setup.options.fallback) = (Some(0), false);
        let mut cases = cases.clone();
        if seed % 4 == 2 {
            setup.pool = Some(192 << 20);
            // The window function cannot spill.
            cases.retain(|(sql, _)| !sql.contains("OVER"));
        }
        let session = setup.session(&table)?;
        sessions.push(session.clone());
        clients.push(tokio::spawn(client(seed, session, cases, end)));
    }

    let device_bytes = || GpuInfo::of(DeviceChoice::Auto).map(|gpu| gpu.total_bytes - gpu.free_bytes);
    let mut medians = Vec::new();
    for sixth in 1..=6 {
        let (mut resident, mut device) = (Vec::new(), Vec::new());
        for _ in 0..100 {
            sleep(duration / 600).await;
            resident.push(process_bytes("VmRSS")? >> 20);
            device.push(device_bytes()? >> 20);
        }
        resident.sort();
        let (median, most, device) = (resident[50], resident[99], device.iter().max().unwrap_or(&0));
        medians.push(median);
        println!("sixth {sixth}: {median} MiB resident (at most {most}), at most {device} MiB on the device");
    }
    let counts = try_join_all(clients).await?.into_iter().collect::<Result<Vec<_>>>()?;
    let [finished, cancelled] = [0, 1].map(|kind| counts.iter().map(|counts| counts[kind]).sum::<usize>());
    let fewest = counts.iter().map(|counts| counts[0]).min().unwrap_or(0);
    println!("{finished} queries right and {cancelled} cancelled; the slowest client finished {fewest}");

    // Idle pools shrink within this time.
    sleep(Duration::from_secs(11)).await;
    let held = |session: &SessionContext| {
        let runtime = session.runtime_env();
        runtime.memory_pool.reserved() + runtime.disk_manager.used_disk_space() as usize
    };
    let held: usize = sessions.iter().map(held).sum();
    let (resident, device) = (process_bytes("VmRSS")? >> 20, device_bytes()? >> 20);
    println!("idle: {resident} MiB resident, {device} MiB on the device, {held} bytes in pools and spill files");
    // The first sixth fills the pools and the allocator.
    let has_grown = 4 * (medians[4] + medians[5]) > 5 * (medians[1] + medians[2]);
    if held == 0 && !has_grown { Ok(()) } else { Err("memory has grown, or is still held".into()) }
}
