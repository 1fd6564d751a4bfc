//! The benchmark's queries.

use datafusion::arrow::compute::SortOptions;

/// `SELECT keys, payload FROM table ORDER BY keys`.
pub struct Workload {
    pub name: &'static str,
    pub table: &'static str,
    /// As SQL: a column, perhaps followed by `DESC`.
    pub keys: Vec<&'static str>,
    pub payload: Vec<&'static str>,
}

impl Workload {
    pub fn all() -> Vec<Self> {
        let parse = |line: &'static str| {
            let mut fields = line.split('\t');
            let mut next = || fields.next().unwrap_or_default();
            let list = |field: &'static str| field.split(',').filter(|item| !item.is_empty()).collect();
            Self { name: next(), table: "lineitem", keys: list(next()), payload: list(next()) }
        };
        include_str!("workloads.tsv").lines().skip(1).map(parse).collect()
    }

    pub fn named(name: &str) -> Result<Self, String> {
        Self::all().into_iter().find(|workload| workload.name == name).ok_or(format!("there is no query {name}"))
    }

    pub fn columns(&self) -> Vec<&'static str> {
        self.keys.iter().map(|key| key.trim_end_matches(" DESC")).chain(self.payload.iter().copied()).collect()
    }

    pub fn sql(&self) -> String {
        format!("SELECT {} FROM {} ORDER BY {}", self.columns().join(", "), self.table, self.keys.join(", "))
    }

    pub fn key_options(&self) -> Vec<SortOptions> {
        let options = |descending| SortOptions { descending, nulls_first: descending };
        self.keys.iter().map(|key| options(key.ends_with(" DESC"))).collect()
    }
}
