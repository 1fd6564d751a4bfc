//! The `gpu_sort.*` options.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err};

use crate::device::{DeviceChoice, DeviceResult, GpuClient, MemoryLimits, fleet};

/// The `gpu_sort.*` options, which `SET` changes and `SHOW` lists.
///
/// ```
/// use datafusion::prelude::SessionConfig;
/// use datafusion_gpu_sort::GpuSortOptions;
///
/// let mut options = GpuSortOptions::default();
/// options.device_memory_limit = Some(8 << 30);
/// let config = SessionConfig::new().with_option_extension(options);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuSortOptions {
    /// Whether new plans get any of this crate's nodes and corrections. Default: true.
    pub enabled: bool,
    /// Whether windows get a [`GpuWindowExec`](crate::GpuWindowExec). If not, DataFusion
    /// computes them above a GPU sort. Default: true.
    pub windows: bool,
    /// Whether ordered aggregates and `DISTINCT ON` get a [`GpuAggregateExec`](crate::GpuAggregateExec). If not,
    /// DataFusion computes them. Default: true.
    pub aggregates: bool,
    /// Whether the device may decompress and decode a Parquet scan under one of this crate's operators. If not,
    /// DataFusion's reader does. Default: true.
    pub parquet_reader: bool,
    /// Whether sorted rows and the results of windows are written as Parquet by a
    /// [`GpuParquetSinkExec`](crate::GpuParquetSinkExec). If not, DataFusion's sink writes them. Default: true.
    pub parquet_writer: bool,
    /// Whether the device may compress the Parquet pages that it encodes. If not, the codec's own library does, on the
    /// host. Default: true.
    pub compress_pages: bool,
    /// Whether a Ballista scheduler plans a large `ORDER BY` as a sort for each range of keys. If not, one task merges
    /// all rows. Default: true.
    pub ranges: bool,
    /// The device that sorts.
    pub device: DeviceChoice,
    /// Inputs with fewer rows stay on the CPU, and the cost model decides for the others. `Some(0)`
    /// forces every sort onto the device. Default: the cost model alone decides.
    pub min_rows: Option<usize>,
    /// Whether a sort moves to the CPU when the device is missing, full or failing. If not, that is
    /// an error. Default: true.
    pub fallback: bool,
    /// The bytes of GPU memory that one sort may use, within the process's cap. Larger input is
    /// sorted in parts.
    pub device_memory_limit: Option<usize>,
    /// The bytes of pinned host memory that one sort may use, within the process's cap.
    pub pinned_memory_limit: Option<usize>,
}

impl Default for GpuSortOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            windows: true,
            aggregates: true,
            ranges: true,
            parquet_reader: true,
            parquet_writer: true,
            compress_pages: true,
            device: DeviceChoice::Auto,
            min_rows: None,
            fallback: true,
            device_memory_limit: None,
            pinned_memory_limit: None,
        }
    }
}

impl GpuSortOptions {
    /// The defaults stand in where a session has the rule but not the options.
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    /// Adds the defaults, unless `config` has the options already.
    pub(crate) fn register(config: &mut ConfigOptions) {
        if config.extensions.get::<Self>().is_none() {
            config.extensions.insert(Self::default());
        }
    }

    /// Whether the device is to be used whatever that costs.
    pub(crate) fn is_forced(&self) -> bool {
        self.min_rows == Some(0)
    }

    pub(crate) fn memory_limits(&self) -> MemoryLimits {
        MemoryLimits { device: self.device_memory_limit, pinned: self.pinned_memory_limit }
    }

    /// Blocks if the device is cold.
    pub(crate) fn open_client(&self) -> DeviceResult<Arc<GpuClient>> {
        fleet::open_client(self.device, self.memory_limits())
    }
}

/// One option as text.
struct Setting {
    name: &'static str,
    description: &'static str,
    accepts: &'static str,
    show: fn(&GpuSortOptions) -> Option<String>,
    /// `None` if the text, which is trimmed and in lower case, is not accepted.
    parse: fn(&mut GpuSortOptions, &str) -> Option<()>,
}

/// The setting of a field that is true or false.
macro_rules! switch {
    ($field:ident, $description:literal) => {
        Setting {
            name: stringify!($field),
            description: $description,
            accepts: "true or false",
            show: |options| Some(options.$field.to_string()),
            parse: |options, text| text.parse().ok().map(|value| options.$field = value),
        }
    };
}

const SIZE: &str = "a size such as 512M or 8G, a number of bytes, or 'auto'";
const DEVICE: &str = if cfg!(feature = "emulator") {
    "'auto', a device ordinal such as 0, or 'emulator'"
} else {
    "'auto' or a device ordinal such as 0 ('emulator' needs the crate's feature of that name)"
};

const SETTINGS: [Setting; 12] = [
    switch!(enabled, "Whether sorts may run on the GPU"),
    Setting {
        name: "device",
        description: "The GPU that sorts: 'auto' or a CUDA device ordinal",
        accepts: DEVICE,
        show: |options| Some(show_device(options.device)),
        parse: |options, text| parse_device(text).map(|value| options.device = value),
    },
    Setting {
        name: "min_rows",
        description: "Inputs with fewer rows stay on the CPU, and a cost model decides for the others. 0 forces the GPU",
        accepts: "a number of rows, or 'auto'",
        show: |options| options.min_rows.map(|rows| rows.to_string()),
        parse: |options, text| or_auto(text, |text| text.parse().ok()).map(|value| options.min_rows = value),
    },
    switch!(fallback, "Whether a missing, full or failing GPU means a CPU sort, and not an error"),
    Setting {
        name: "device_memory_limit",
        description: "The GPU memory that one sort may use, within the process's cap",
        accepts: SIZE,
        show: |options| options.device_memory_limit.map(show_size),
        parse: |options, text| or_auto(text, parse_size).map(|value| options.device_memory_limit = value),
    },
    Setting {
        name: "pinned_memory_limit",
        description: "The pinned host memory that one sort may use, within the process's cap",
        accepts: SIZE,
        show: |options| options.pinned_memory_limit.map(show_size),
        parse: |options, text| or_auto(text, parse_size).map(|value| options.pinned_memory_limit = value),
    },
    switch!(windows, "Whether window functions may run on the GPU, and not only their sorts"),
    switch!(
        aggregates,
        "Whether medians, percentiles, ordered and DISTINCT aggregates, and DISTINCT ON may run on the GPU"
    ),
    switch!(ranges, "Whether a cluster sorts a large ORDER BY range by range, and not through one merge"),
    switch!(parquet_reader, "Whether Parquet input may be decoded on the GPU, and not only by DataFusion's reader"),
    switch!(parquet_writer, "Whether sorted Parquet is encoded by the plugin, and not by DataFusion's sink"),
    switch!(compress_pages, "Whether Parquet pages may be compressed on the GPU, and not only encoded"),
];

/// `RESET` does not reach an extension's options, so 'auto' is the way to unset one.
fn or_auto(text: &str, parse: fn(&str) -> Option<usize>) -> Option<Option<usize>> {
    if text == "auto" { Some(None) } else { parse(text).map(Some) }
}

fn parse_device(text: &str) -> Option<DeviceChoice> {
    match text {
        "auto" => Some(DeviceChoice::Auto),
        #[cfg(feature = "emulator")]
        "emulator" => Some(DeviceChoice::Emulator),
        _ => text.parse().ok().map(DeviceChoice::Ordinal),
    }
}

fn show_device(device: DeviceChoice) -> String {
    match device {
        DeviceChoice::Auto => "auto".into(),
        DeviceChoice::Ordinal(ordinal) => ordinal.to_string(),
        #[cfg(feature = "emulator")]
        DeviceChoice::Emulator => "emulator".into(),
    }
}

const UNITS: [(char, usize); 4] = [('t', 1 << 40), ('g', 1 << 30), ('m', 1 << 20), ('k', 1 << 10)];

/// As DataFusion's own sizes, `8G` is binary.
fn parse_size(text: &str) -> Option<usize> {
    parse_size::Config::new().with_binary().parse_size(text).ok()?.try_into().ok()
}

fn show_size(bytes: usize) -> String {
    match UNITS.iter().find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit)) {
        Some((suffix, unit)) => format!("{}{}", bytes / unit, suffix.to_ascii_uppercase()),
        None => bytes.to_string(),
    }
}

impl ConfigExtension for GpuSortOptions {
    const PREFIX: &'static str = "gpu_sort";
}

// Written by hand, because `extensions_options!` lists keys without the prefix that `SHOW` needs.
impl ExtensionOptions for GpuSortOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        // Some callers pass back the keys of `entries` as they are.
        let name = key.strip_prefix("gpu_sort.").unwrap_or(key);
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) else {
            let names = SETTINGS.map(|setting| setting.name).join(", ");
            return config_err!("gpu_sort.{name} is not an option; the options are {names}");
        };
        (setting.parse)(self, &value.trim().to_ascii_lowercase())
            .ok_or_else(|| config_datafusion_err!("gpu_sort.{name} accepts {}, not '{value}'", setting.accepts))
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |setting: &Setting| ConfigEntry {
            key: format!("{}.{}", Self::PREFIX, setting.name),
            value: (setting.show)(self),
            description: setting.description,
        };
        SETTINGS.iter().map(entry).collect()
    }
}
