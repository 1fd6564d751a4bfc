//! Cuts a script into statements and backslash commands, as its lines arrive.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

/// Past this size, text that ends within a string is looked at again only when it has doubled.
/// A quote that is never closed would otherwise take quadratic time.
const MAX_BYTES_TO_RESCAN: usize = 64 << 10;

pub enum Step {
    Sql(String),
    /// Without its backslash.
    Command(String),
}

pub struct Script<Lines> {
    lines: Lines,
    ready: VecDeque<io::Result<Step>>,
    /// The text after the last semicolon.
    pending: String,
    scanned_bytes: usize,
}

impl<Lines: BufRead> Script<Lines> {
    pub fn new(lines: Lines) -> Self {
        Self { lines, ready: VecDeque::new(), pending: String::new(), scanned_bytes: 0 }
    }

    /// The dialect decides what is a string or a comment, and a statement may change it.
    pub fn next(&mut self, dialect: &dyn Dialect) -> io::Result<Option<Step>> {
        while self.ready.is_empty() {
            let mut line = String::new();
            if self.lines.read_line(&mut line)? == 0 {
                if self.cut_statements(dialect) {
                    self.ready.push_back(Ok(Step::Sql(std::mem::take(&mut self.pending))));
                }
                break;
            }
            self.push_line(if self.pending.is_empty() { line.trim_start_matches('\u{feff}') } else { &line }, dialect);
        }
        self.ready.pop_front().transpose()
    }

    fn push_line(&mut self, line: &str, dialect: &dyn Dialect) {
        let may_scan = self.scanned_bytes < MAX_BYTES_TO_RESCAN || self.pending.len() >= 2 * self.scanned_bytes;
        if (line.starts_with('\\') || line.starts_with("#!")) && may_scan && !self.cut_statements(dialect) {
            self.refuse_hidden_lines(line);
            self.ready.extend(line.strip_prefix('\\').map(|command| Ok(Step::Command(command.into()))));
            return;
        }
        self.pending.push_str(line);
        if line.trim_end().ends_with(';') && may_scan {
            self.cut_statements(dialect);
        }
    }

    /// A comment or a command runs to the next line feed, and would swallow lines that end in a carriage return alone.
    fn refuse_hidden_lines(&mut self, rest_of_line: &str) {
        if rest_of_line.trim_end().contains('\r') {
            self.ready.push_back(Err(io::Error::other("a line ends in CR alone; save the script with LF or CRLF")));
        }
    }

    /// Moves the complete statements out of `pending`, and returns whether another one has begun.
    fn cut_statements(&mut self, dialect: &dyn Dialect) -> bool {
        let (text, mut tokens) = (std::mem::take(&mut self.pending), Vec::new());
        let is_unclosed = Tokenizer::new(dialect, &text).tokenize_with_location_into_buf(&mut tokens).is_err();
        let mut offsets = located(&text);
        let (mut start, mut has_begun) = (0, false);
        for token in tokens {
            match token.token {
                Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => self.refuse_hidden_lines(&comment),
                Token::Whitespace(_) => {}
                Token::SemiColon => {
                    let end =
                        offsets.find(|(location, _)| *location == token.span.start).map_or(start, |(_, at)| at + 1);
                    self.ready.extend(has_begun.then(|| Ok(Step::Sql(text[start..end].trim_start().into()))));
                    (start, has_begun) = (end, false);
                }
                _ => has_begun = true,
            }
        }
        if has_begun || is_unclosed {
            self.pending = text[start..].into();
        }
        self.scanned_bytes = self.pending.len();
        has_begun || is_unclosed
    }
}

/// Each character's line and column, as the tokenizer counts them, and its offset in bytes.
fn located(text: &str) -> impl Iterator<Item = (Location, usize)> {
    text.char_indices().scan(Location::new(1, 1), |next, (offset, character)| {
        let here = *next;
        *next =
            if character == '\n' { Location::new(here.line + 1, 1) } else { Location::new(here.line, here.column + 1) };
        Some((here, offset))
    })
}
