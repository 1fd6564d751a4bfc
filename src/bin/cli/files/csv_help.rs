//! Says how a CSV file was read, after a statement over it has failed. A wrong delimiter or a title row
//! makes errors that name neither.

use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;

use super::endings::Ending;
use super::table::FileTable;

const MAX_COLUMNS_SHOWN: usize = 20;
const MAX_NAME_CHARACTERS: usize = 60;

/// A paragraph for each CSV file that `sql` reads. `remedy` gives the line that sets the delimiter of a location.
pub async fn describe_csv_files(session: &SessionContext, sql: &str, remedy: fn(&str) -> String) -> Vec<String> {
    let state = session.state();
    let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect);
    let mut paragraphs = Vec::new();
    for table in statement.and_then(|it| state.resolve_table_references(&it)).unwrap_or_default() {
        paragraphs.extend(describe(session, &table).await.map(|(finding, location)| {
            format!(
                "{} {finding}\nThe first line must be the header: remove any title above it. {}",
                table.table(),
                remedy(&location)
            )
        }));
    }
    paragraphs
}

/// What was found, and where.
async fn describe(session: &SessionContext, table: &TableReference) -> Option<(String, String)> {
    let name = table.table();
    let Ok(provider) = session.table_provider(table.clone()).await else {
        let is_text = Ending::of(name).format() == Some("csv") || name.to_lowercase().ends_with(".txt");
        let is_file = std::path::Path::new(name).is_file();
        return (is_text && is_file).then(|| ("could not be read as comma-separated UTF-8.".into(), name.to_owned()));
    };
    let table = provider.downcast_ref::<FileTable>().filter(|table| table.survey.format.get_ext() == "csv")?;
    let schema = provider.schema();
    let shown = schema.fields().iter().take(MAX_COLUMNS_SHOWN).map(|field| {
        let name: String = field.name().chars().take(MAX_NAME_CHARACTERS).collect();
        format!("\n  {name:?} {}", field.data_type())
    });
    let (count, shown) = (schema.fields().len(), shown.collect::<String>());
    let more = if count > MAX_COLUMNS_SHOWN { "\n  ..." } else { "" };
    Some((format!("was read as {count} column(s):{shown}{more}"), table.files.locations[0].text.clone()))
}
