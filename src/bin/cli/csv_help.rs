//! Says how a CSV file was read, after a statement over it has failed. A wrong delimiter or a title row
//! makes errors that name neither.

use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;

use crate::hive::HiveTable;

const MAX_COLUMNS_SHOWN: usize = 20;
const MAX_NAME_CHARACTERS: usize = 60;

/// A paragraph for each CSV file that `sql` reads.
pub async fn describe_files(session: &SessionContext, sql: &str) -> Vec<String> {
    let state = session.state();
    let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect);
    let mut paragraphs = Vec::new();
    for table in statement.and_then(|it| state.resolve_table_references(&it)).unwrap_or_default() {
        paragraphs.extend(describe(session, table).await);
    }
    paragraphs
}

async fn describe(session: &SessionContext, table: TableReference) -> Option<String> {
    let name = table.table();
    let (finding, location) = match session.table_provider(table.clone()).await {
        Ok(provider) => {
            let partitioned = provider.downcast_ref::<HiveTable>().map(|table| &table.stock);
            let files = provider
                .downcast_ref::<ListingTable>()
                .or(partitioned)
                .filter(|it| it.options().format.get_ext() == "csv")?;
            let schema = provider.schema();
            let shown = schema.fields().iter().take(MAX_COLUMNS_SHOWN).map(|field| {
                let name: String = field.name().chars().take(MAX_NAME_CHARACTERS).collect();
                format!("\n  {name:?} {}", field.data_type())
            });
            let (count, shown) = (schema.fields().len(), shown.collect::<String>());
            let more = if count > MAX_COLUMNS_SHOWN { "\n  ..." } else { "" };
            let location = if name.contains('.') { name } else { files.table_paths().first()?.as_str() };
            (format!("was read as {count} column(s):{shown}{more}"), location.to_owned())
        }
        Err(_) if is_text_file(name) => ("could not be read as comma-separated UTF-8.".into(), name.to_owned()),
        Err(_) => return None,
    };
    let location = location.replace('\'', "''");
    Some(format!(
        "{name} {finding}\n\
         The first line must be the header: remove any title above it. To set a delimiter such as ';', or E'\\t' for tabs:\n  \
         CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION '{location}' OPTIONS ('format.delimiter' ';');"
    ))
}

fn is_text_file(name: &str) -> bool {
    let lower_case = name.to_lowercase();
    [".csv", ".tsv", ".txt"].iter().any(|extension| lower_case.ends_with(extension))
        && std::path::Path::new(name).is_file()
}
