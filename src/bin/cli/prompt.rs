//! The prompt on a terminal.

use std::sync::atomic::Ordering::Relaxed;

use datafusion_cli::helper::CliHelper;
use rustyline::Editor;
use rustyline::error::ReadlineError;

use crate::shell::{OnError, Shell};

/// `datafusion-cli` keeps its history in the same file.
const HISTORY: &str = ".history";

/// Returns at `\q` or Ctrl-D. Ctrl-C cancels only what was last entered.
pub async fn run(shell: &mut Shell) -> rustyline::Result<()> {
    let mut editor = Editor::new()?;
    shell.interrupts.has_prompt.store(true, Relaxed);
    // A first session has no history yet.
    let _ = editor.load_history(HISTORY);
    while !shell.has_ended {
        let dialect = shell.session.copied_config().options().sql_parser.dialect;
        editor.set_helper(Some(CliHelper::new(&dialect, shell.printing.color)));
        let text = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            text => text?,
        };
        editor.add_history_entry(text.trim_end())?;
        shell.run_script(text.as_bytes(), OnError::GoOn).await?;
        if std::mem::take(&mut shell.is_cancelled) {
            println!("^C");
        }
    }
    editor.save_history(HISTORY)
}
