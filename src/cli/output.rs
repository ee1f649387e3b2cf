//! Prints results.

use std::fmt::Display;
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};

/// A progress bar on stderr, if that is a terminal. Dropping it clears the bar.
pub struct Progress(ProgressBar);

impl Progress {
    /// `things` names what is counted, such as `rows`.
    pub fn of(things: &str) -> Self {
        let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {things}, {{eta}} left");
        let style = ProgressStyle::with_template(&template).unwrap_or(ProgressStyle::default_bar());
        Self(ProgressBar::no_length().with_style(style))
    }

    /// `total` may be an estimate.
    pub fn show(&self, done: u64, total: u64) {
        self.0.set_length(total.max(done));
        self.0.set_position(done);
    }

    /// Prints a line to stdout, above the bar.
    pub fn say(&self, line: &str) {
        self.0.suspend(|| say(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Prints a line to stdout. A closed pipe, as after `| head`, is not an error.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Prints a line that may hold text from Kafka or a database. See [`printable`].
pub fn say_printable(line: &str) {
    say(&printable(line));
}

/// Replaces control characters, so that text from Kafka or a database cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Such as `1 partition` or `2 partitions`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
