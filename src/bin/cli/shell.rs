//! Runs statements and backslash commands, wherever they come from.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use crate::as_of_syntax;
use crate::files::describe_csv_files;
use crate::interception::Interception;
use crate::interrupts::Interrupts;
use crate::output::{is_streamed, print_rows};
use crate::script::{Script, Step};

const ROWS_ON_A_SCREEN: usize = 40;
/// A file that includes itself must end in an error.
const MAX_OPEN_FILES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum OnError {
    GoOn,
    Stop,
}

pub struct Shell {
    pub session: SessionContext,
    pub printing: PrintOptions,
    /// What the user has asked for.
    max_rows: Option<MaxRows>,
    open_files: usize,
    pub has_failed: bool,
    /// Once this is set, nothing more runs.
    pub has_ended: bool,
    /// While this is set, nothing runs.
    pub is_cancelled: bool,
    pub interrupts: Arc<Interrupts>,
}

impl Shell {
    pub fn new(session: SessionContext, printing: PrintOptions, max_rows: Option<MaxRows>) -> io::Result<Self> {
        let interrupts = Interrupts::listen(&session)?;
        Ok(Self {
            session,
            printing,
            max_rows,
            open_files: 0,
            has_failed: false,
            has_ended: false,
            is_cancelled: false,
            interrupts,
        })
    }

    pub async fn run_file(&mut self, path: &str, on_error: OnError) -> Result<()> {
        if self.open_files == MAX_OPEN_FILES {
            return exec_err!("{path}: files include each other more than {MAX_OPEN_FILES} deep");
        }
        let in_file = |error| exec_datafusion_err!("{path}: {error}");
        let lines = BufReader::new(File::open(path).map_err(in_file)?);
        self.open_files += 1;
        let outcome = Box::pin(self.run_script(lines, on_error)).await;
        self.open_files -= 1;
        outcome.map_err(in_file)
    }

    /// Errors of statements are printed, and set [`Self::has_failed`].
    pub async fn run_script(&mut self, lines: impl BufRead, on_error: OnError) -> io::Result<()> {
        let mut script = Script::new(lines);
        while !self.has_ended && !self.is_cancelled {
            let dialect = dialect_from_str(self.session.copied_config().options().sql_parser.dialect);
            let Some(step) = script.next(dialect.as_deref().unwrap_or(&GenericDialect))? else { break };
            let outcome = match &step {
                Step::Sql(sql) => self.run_sql(sql).await,
                Step::Command(command) => self.run_command(command, on_error).await,
            };
            let Err(error) = outcome else { continue };
            eprintln!("Error: {error}");
            if let Step::Sql(sql) = &step {
                describe_csv_files(&self.session, sql, with_delimiter)
                    .await
                    .iter()
                    .for_each(|help| eprintln!("\n{help}"));
            }
            (self.has_failed, self.has_ended) = (true, on_error == OnError::Stop);
        }
        Ok(())
    }

    async fn run_sql(&mut self, sql: &str) -> Result<()> {
        self.choose_max_rows();
        let outcome = self.interrupts.run(&self.session, self.print_result_of(sql)).await;
        self.is_cancelled = outcome.is_none();
        outcome.unwrap_or(Ok(()))
    }

    async fn print_result_of(&self, sql: &str) -> Result<()> {
        let (start, is_streamed) = (Instant::now(), is_streamed(self.printing.format));
        let state = self.session.state();
        // The library parses the text by itself. In place of an `ASOF JOIN` it gets a statement that it can plan.
        let (sql, planned) = match as_of_syntax::parse(&state, sql) {
            Ok((statement, true)) => ("SELECT 1", Some(state.statement_to_plan(statement).await?)),
            _ => (sql, None),
        };
        let interception = Interception::new(&self.session, planned, is_streamed);
        let printing = PrintOptions { quiet: self.printing.quiet || is_streamed, ..self.printing.clone() };
        exec_from_commands(&interception, vec![sql.into()], &printing).await?;
        match interception.into_result() {
            Some(frame) => print_rows(frame, &self.printing, start).await,
            None => Ok(()),
        }
    }

    async fn run_command(&mut self, text: &str, on_error: OnError) -> Result<()> {
        self.choose_max_rows();
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let unknown = |()| exec_datafusion_err!("\\{words} is not a command; \\? lists them");
        match words.parse().map_err(unknown)? {
            Command::Quit => self.has_ended = true,
            Command::Include(Some(_)) => self.run_file(text.trim()[1..].trim_start(), on_error).await?,
            Command::OutputFormat(None) => println!("Output format is {:?}.", self.printing.format),
            Command::OutputFormat(Some(setting)) => {
                setting.parse::<OutputFormat>().map_err(unknown)?.execute(&mut self.printing)?;
            }
            other => other.execute(&self.session, &mut self.printing).await?,
        }
        Ok(())
    }

    /// Only a table on a screen is cut short, unless the user asks.
    fn choose_max_rows(&mut self) {
        let is_table_on_screen = !is_streamed(self.printing.format) && io::stdout().is_terminal();
        let usual = if is_table_on_screen { MaxRows::Limited(ROWS_ON_A_SCREEN) } else { MaxRows::Unlimited };
        self.printing.maxrows = self.max_rows.unwrap_or(usual);
    }
}

fn with_delimiter(location: &str) -> String {
    format!(
        "To set a delimiter such as ';', or E'\\t' for tabs:\n  \
         CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION '{}' OPTIONS ('format.delimiter' ';');",
        location.replace('\'', "''")
    )
}
