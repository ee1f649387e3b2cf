//! Prints results.

use std::io::Write;

/// Prints a line to stdout. A closed pipe, as after `| head`, is not an error.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Replaces control characters, so that text from Kafka or a database cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Such as `1 partition` or `2 partitions`.
pub fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
