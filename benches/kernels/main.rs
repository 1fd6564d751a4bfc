//! Times every sort on pairs that are on the device, beside CUB on the same pairs.
//!
//! Times are by the host's clock, from the call until the stream is idle. Each result must
//! equal CUB's, pair for pair. It prints its rows as JSON, for `benches/run.py`.

mod peers;

use std::error::Error;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use datafusion_gpu_sort::on_device::cudarc::driver::{CudaContext, DeviceRepr, ValidAsZeroBits};
use datafusion_gpu_sort::on_device::{Algorithm, SortKey, merge, sort_pairs, sort_segments};
use datafusion_gpu_sort::{DeviceChoice, warm_up};
use rand::prelude::*;
use serde_json::json;

use self::peers::{DevicePairs, Peers};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Each algorithm, and its share of the sizes.
const ALGORITHMS: [(&str, Algorithm, RangeInclusive<u32>); 7] = [
    ("auto", Algorithm::Auto, 9..=28),
    ("bitonic", Algorithm::Bitonic, 9..=12),
    ("radix", Algorithm::Radix, 9..=28),
    ("hybrid", Algorithm::Hybrid, 12..=28),
    ("merge-sort", Algorithm::Merge, 9..=24),
    ("split-select", Algorithm::SplitSelect, 16..=26),
    ("sample", Algorithm::Sample, 16..=26),
];
/// The serial sort, the odd-even merge sort, and merges of sorted runs.
const BASELINE_MAX_LOG2: u32 = 24;
const SEGMENTED_LOG2: RangeInclusive<u32> = 24..=26;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[repr(u32)]
enum Distribution {
    Uniform,
    LowEntropy,
    Zipf,
    FewDistinct,
    Sorted,
    Reversed,
}

trait Key: SortKey + DeviceRepr + ValidAsZeroBits + Copy + Ord {
    const BITS: u32 = 8 * size_of::<Self>() as u32;
}

impl Key for u32 {}
impl Key for u64 {}

#[derive(Parser)]
struct Args {
    /// The sizes, as powers of two
    #[arg(long, value_delimiter = ',', default_value = "9,12,16,20,24,28", value_parser = 9..=28)]
    log2_rows: Vec<i64>,
    /// Default: all
    #[arg(long, value_delimiter = ',')]
    distributions: Vec<Distribution>,
    /// Run only the algorithms whose name starts with one of these
    #[arg(long, value_delimiter = ',')]
    algorithms: Vec<String>,
    /// Timed runs on the GPU, after one that is not; the median counts
    #[arg(long, default_value_t = 5, value_parser = 1..1000)]
    runs: i64,
    /// Where the library of peers is, or is to be built. Default: beside this program
    #[arg(long)]
    peers: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    warm_up(DeviceChoice::Auto)?;
    let context = CudaContext::new(0)?;
    let library =
        args.peers.clone().map_or_else(|| std::env::current_exe().map(|path| path.with_extension("so")), Ok)?;
    let peers = Peers::load(&library, context.default_stream())?;

    let distributions =
        if args.distributions.is_empty() { Distribution::value_variants() } else { &args.distributions };
    for &log2_rows in &args.log2_rows {
        for &distribution in distributions {
            Case::<u32>::new(&args, &peers, log2_rows as u32, distribution)?.run()?;
            Case::<u64>::new(&args, &peers, log2_rows as u32, distribution)?.run()?;
        }
    }
    Ok(())
}

/// One input, and room for CUB's result and for ours.
struct Case<'a, K> {
    args: &'a Args,
    peers: &'a Peers,
    log2_rows: u32,
    distribution: Distribution,
    input: DevicePairs<K>,
    expected: DevicePairs<K>,
    work: DevicePairs<K>,
    cub_ms: f64,
}

fn median_ms(runs: i64, mut timed: impl FnMut() -> Result<f64>) -> Result<f64> {
    timed()?;
    let mut times = (0..runs).map(|_| timed()).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn elapsed_ms(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

impl<'a, K: Key> Case<'a, K> {
    fn new(args: &'a Args, peers: &'a Peers, log2_rows: u32, distribution: Distribution) -> Result<Self> {
        let rows = 1 << log2_rows;
        let (input, expected, work) =
            (peers.generate(rows, distribution)?, peers.allocate(rows)?, peers.allocate(rows)?);
        Ok(Self { args, peers, log2_rows, distribution, input, expected, work, cub_ms: 0.0 })
    }

    fn run(mut self) -> Result<()> {
        let (peers, stream) = (self.peers, &*self.peers.stream);
        self.run_cub(None)?;
        for (name, algorithm, sizes) in ALGORITHMS {
            if sizes.contains(&self.log2_rows) {
                self.time(name, |pairs| Ok(sort_pairs(stream, &mut pairs.keys, &mut pairs.values, algorithm)?))?;
            }
        }
        if self.log2_rows <= BASELINE_MAX_LOG2 {
            if self.distribution == Distribution::Uniform {
                self.time("odd-even", |pairs| peers.odd_even_merge_sort(pairs))?;
                self.time_serial()?;
            }
            self.time_merges()?;
        }
        if SEGMENTED_LOG2.contains(&self.log2_rows) && self.distribution == Distribution::Uniform {
            self.time_segments()?;
        }
        Ok(())
    }

    fn is_wanted(&self, name: &str) -> bool {
        self.args.algorithms.is_empty() || self.args.algorithms.iter().any(|wanted| name.starts_with(wanted))
    }

    fn run_cub(&mut self, offsets: Option<&[u32]>) -> Result<()> {
        let offsets = offsets.map(|offsets| self.peers.stream.clone_htod(offsets)).transpose()?;
        let mut sort = self.peers.cub(&self.input, &mut self.expected, offsets.as_ref())?;
        self.cub_ms = median_ms(self.args.runs, || elapsed_ms(&mut sort))?;
        Ok(())
    }

    fn time(&mut self, name: &str, sort: impl Fn(&mut DevicePairs<K>) -> Result<()>) -> Result<()> {
        if !self.is_wanted(name) {
            return Ok(());
        }
        let stream = &self.peers.stream;
        let ms = median_ms(self.args.runs, || {
            stream.memcpy_dtod(&self.input.keys, &mut self.work.keys)?;
            stream.memcpy_dtod(&self.input.values, &mut self.work.values)?;
            stream.synchronize()?;
            elapsed_ms(|| sort(&mut self.work))
        })?;
        self.record(name, ms)
    }

    fn record(&self, name: &str, ms: f64) -> Result<()> {
        let keys = self.distribution.to_possible_value().map_or(String::new(), |value| value.get_name().into());
        let case = format!("{name} of 2^{} {keys} keys of {} bits", self.log2_rows, K::BITS);
        if !self.peers.are_equal(&self.work, &self.expected)? {
            return Err(format!("{case}: the result is wrong").into());
        }
        println!("{}", json!({"Case": case, "Ours": ms, "CUB": self.cub_ms}));
        Ok(())
    }

    /// The standard library's stable sort, on one core.
    fn time_serial(&mut self) -> Result<()> {
        if !self.is_wanted("serial") {
            return Ok(());
        }
        let stream = &self.peers.stream;
        let (keys, mut pairs) = (stream.clone_dtoh(&self.input.keys)?, Vec::<(K, u32)>::new());
        let ms = median_ms(self.args.runs, || {
            pairs = keys.iter().copied().zip(0..).collect();
            elapsed_ms(|| {
                pairs.sort_by_key(|&(key, _)| key);
                Ok(())
            })
        })?;
        let (keys, values): (Vec<K>, Vec<u32>) = pairs.into_iter().unzip();
        self.work = DevicePairs { keys: stream.clone_htod(&keys)?, values: stream.clone_htod(&values)? };
        self.record("serial", ms)
    }

    /// Merges sorted runs, beside CUB's sort of everything. It leaves the input in runs.
    fn time_merges(&mut self) -> Result<()> {
        let stream = &self.peers.stream;
        for runs in [16, 2] {
            let offsets: Vec<usize> = (0..=runs).map(|run| run * self.input.keys.len() / runs).collect();
            let on_device = stream.clone_htod(&offsets.iter().map(|&offset| offset as u32).collect::<Vec<_>>())?;
            sort_segments(&**stream, &mut self.input.keys, &mut self.input.values, &on_device)?;
            let name = format!("merge-{runs}-runs");
            self.time(&name, |pairs| Ok(merge(&**stream, &mut pairs.keys, &mut pairs.values, &offsets)?))?;
        }
        Ok(())
    }

    fn time_segments(&mut self) -> Result<()> {
        let (stream, rows) = (&self.peers.stream, 1 << self.log2_rows);
        self.input = self.peers.generate(rows as usize, self.distribution)?;
        let even = [8, 64, 512, 4096].map(|length| (length.to_string(), (0..=rows).step_by(length).collect()));
        for (lengths, offsets) in even.into_iter().chain([("power-law".into(), power_law_offsets(rows))]) {
            let name = format!("segmented-{lengths}");
            if self.is_wanted(&name) {
                self.run_cub(Some(&offsets))?;
                let offsets = stream.clone_htod(&offsets)?;
                self.time(&name, |pairs| Ok(sort_segments(&**stream, &mut pairs.keys, &mut pairs.values, &offsets)?))?;
            }
        }
        Ok(())
    }
}

/// A length of at least `n` has a probability of `1 / n`, up to 65,536. So each doubling of the
/// length holds about as many keys.
fn power_law_offsets(rows: u32) -> Vec<u32> {
    let mut random = StdRng::seed_from_u64(0);
    let next = |&offset: &u32| {
        (offset < rows).then(|| rows.min(offset + (1.0 / random.random_range(1.0 / 65536.0..1.0f64)) as u32))
    };
    std::iter::successors(Some(0), next).collect()
}
