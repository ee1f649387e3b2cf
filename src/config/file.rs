//! The syntax of a properties file, as editors really save it.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::syntax::trim;
use crate::model::{Error, Result};

pub struct Line {
    /// Where the line begins in its file, counted from 1.
    pub number: usize,
    pub text: String,
}

/// Reads a text file. A byte order mark selects UTF-8 or UTF-16. Without one it is UTF-8, or else Latin-1.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let mut decoder = DecodeReaderBytesBuilder::new();
    std::fs::File::open(path)
        .and_then(|file| decoder.strip_bom(true).bom_override(true).build(file).read_to_end(&mut bytes))
        .map_err(|error| Error::usage(error, "Name a file that can be read").at(path.display()))?;
    // Java's own default for properties files is Latin-1.
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().map(|&byte| char::from(byte)).collect()))
}

/// The lines that hold a property, with continuations joined.
pub fn read(path: &Path) -> Result<Vec<Line>> {
    let text = read_text(path)?;
    let mut lines: Vec<Line> = Vec::new();
    let mut continues = false;
    for (number, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let text = trim(text);
        if !continues && (text.is_empty() || text.starts_with(['#', '!'])) {
            continue;
        }
        // An odd number of backslashes at the end joins the next line to this one.
        let goes_on = (text.len() - text.trim_end_matches('\\').len()) % 2 == 1;
        let text = unescape(&text[..text.len() - usize::from(goes_on)]);
        match lines.last_mut() {
            Some(last) if continues => last.text += &text,
            _ => lines.push(Line { number, text }),
        }
        continues = goes_on;
    }
    Ok(lines)
}

/// Undoes the escapes that Java's tools write. Any other backslash stays, so a pattern needs no doubling.
fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        let escaped = if next == '\\' { chars.next_if(|c| r"\:=#!".contains(*c)) } else { None };
        plain.push(escaped.unwrap_or(next));
    }
    plain
}

/// Splits at the first `=` or `:`.
pub fn split(line: &str) -> Option<(&str, &str)> {
    line.split_once(['=', ':']).map(|(key, value)| (trim(key), trim(value)))
}

/// Replaces each `${NAME}` with that environment variable, and each `${file:PATH}` with that file's text.
pub fn expand(text: &str, env: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) =
            after.split_once('}').ok_or_else(|| Error::usage("a ${ is never closed", "Write ${NAME}"))?;
        expanded += before;
        expanded += &match name.strip_prefix("file:") {
            Some(path) => read_value(Path::new(path))?,
            None => env(name).ok_or_else(|| {
                Error::usage(
                    format!("the environment variable {name} is not set"),
                    "Export it, or write the value itself",
                )
            })?,
        };
        rest = after;
    }
    Ok(expanded + rest)
}

/// Editors and `echo` end a file with a line break, which is no part of a password.
fn read_value(path: &Path) -> Result<String> {
    match trim(&read_text(path)?) {
        "" => Err(Error::usage("the file is empty", "Write the value in it").at(path.display())),
        value => Ok(value.to_owned()),
    }
}
