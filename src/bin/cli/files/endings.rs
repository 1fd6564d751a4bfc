//! What the ending of a file's name says.

use datafusion::object_store::path::Path;

/// An ending, and DataFusion's name of its format. In a folder of several formats, the first one here counts.
const FORMATS: [(&str, &str); 9] = [
    ("parquet", "parquet"),
    ("csv", "csv"),
    ("tsv", "csv"),
    ("json", "json"),
    ("jsonl", "json"),
    ("ndjson", "json"),
    ("arrow", "arrow"),
    ("feather", "arrow"),
    ("avro", "avro"),
];
const COMPRESSIONS: [(&str, &str); 5] =
    [("gz", "gzip"), ("bz2", "bzip2"), ("xz", "xz"), ("zst", "zstd"), ("zstd", "zstd")];

#[derive(Clone, Copy, PartialEq)]
pub struct Ending {
    known: Option<usize>,
    pub compression: Option<&'static str>,
}

impl Ending {
    pub fn of(name: &str) -> Self {
        let name = name.to_lowercase();
        let strip = |name: &str, ending: &str| Some(name.strip_suffix(ending)?.strip_suffix('.')?.to_owned());
        let compressed = COMPRESSIONS.iter().find_map(|&(ending, codec)| Some((strip(&name, ending)?, Some(codec))));
        let (rest, compression) = compressed.unwrap_or((name, None));
        Self { known: FORMATS.iter().position(|(ending, _)| strip(&rest, ending).is_some()), compression }
    }

    pub fn format(self) -> Option<&'static str> {
        self.known.map(|index| FORMATS[index].1)
    }

    pub fn has_tabs(self) -> bool {
        self.known.is_some_and(|index| FORMATS[index].0 == "tsv")
    }

    pub fn format_among<'a>(files: impl Iterator<Item = &'a Path>) -> Option<&'static str> {
        files.filter_map(|file| Self::of(file.as_ref()).known).min().map(|index| FORMATS[index].1)
    }
}
