//! The columns that folders such as `day=7` stand for.

use std::borrow::Cow;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::object_store::path::Path;
use percent_encoding::percent_decode_str;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// So many folders at the start of each path belong to the table's location.
#[derive(Clone, Copy, Debug)]
pub struct Depth(pub usize);

impl Depth {
    /// Each name with its value, which is `None` for NULL.
    fn pairs(self, file: &Path) -> impl Iterator<Item = (&str, Option<Cow<'_, str>>)> {
        let (folders, _) = file.as_ref().rsplit_once('/').unwrap_or_default();
        let pairs = folders.split('/').skip(self.0).filter_map(|folder| folder.split_once('='));
        pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| {
            let decoded = percent_decode_str(value).decode_utf8().unwrap_or(value.into());
            (name, (value != NULL_FOLDER).then_some(decoded))
        })
    }

    fn text<'a>(self, file: &'a Path, column: &str) -> Option<Cow<'a, str>> {
        self.pairs(file).filter(|(name, _)| *name == column).last()?.1
    }

    /// In the order in which they first appear.
    pub fn names<'a>(self, files: impl Iterator<Item = &'a Path>) -> Vec<String> {
        let mut names = Vec::new();
        for (name, _) in files.flat_map(|file| self.pairs(file)) {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        names
    }

    /// Integers or dates, if each value is spelled as that type prints it. So `007` stays text.
    pub fn infer_type<'a>(self, files: impl Iterator<Item = &'a Path> + Clone, column: &str) -> DataType {
        let texts = || files.clone().filter_map(|file| self.text(file, column));
        let fits = |text: &str, data_type| {
            ScalarValue::try_from_string(text.into(), data_type).is_ok_and(|it| it.to_string() == text)
        };
        let types = [DataType::Int64, DataType::Date32];
        let fitting =
            types.iter().find(|data_type| texts().next().is_some() && texts().all(|text| fits(&text, data_type)));
        fitting.cloned().unwrap_or(DataType::Utf8)
    }

    /// NULL if the file lies in no such folder.
    pub fn value(self, file: &Path, column: &Field) -> Result<ScalarValue> {
        let Some(text) = self.text(file, column.name()) else { return ScalarValue::try_new_null(column.data_type()) };
        ScalarValue::try_from_string(text.into(), column.data_type())
            .map_err(|error| exec_datafusion_err!("the partition column {} of {file}: {error}", column.name()))
    }
}
