//! Splits a dump into records, however it was saved.
//!
//! A record is a value, or a key, a TAB and a value. JSON may spread over lines, stand in one array, or
//! be the wrapping that `kcat -J` gives it. Only one record is in memory at a time.

use std::io::BufRead;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{Error, Header, Millis, Offset, OwnedRecord, Result};

const BOM: &[u8] = "\u{feff}".as_bytes();

pub struct Dump<R> {
    text: R,
    /// The limit for one key or one value.
    max_bytes: usize,
    /// The line that is being read, counted from 1.
    line: u64,
    record_line: u64,
    /// The last byte that was read, so that a CR LF across two buffers counts as one line break.
    last_byte: u8,
    /// Whether the messages stand in a JSON array that is still open.
    in_array: bool,
}

pub struct Entry {
    /// Only `kcat -J` names the topic.
    pub topic: Option<String>,
    pub record: OwnedRecord,
}

/// A record as `kcat -J` prints it. The partition and the offset are required only to tell it from a row.
#[derive(Deserialize)]
struct Kcat<'a> {
    topic: String,
    #[serde(rename = "partition")]
    _partition: i32,
    #[serde(rename = "offset")]
    _offset: Offset,
    ts: Option<Millis>,
    #[serde(default)]
    headers: serde_json::Value,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    payload: Option<&'a RawValue>,
}

impl<R: BufRead> Dump<R> {
    pub fn new(text: R, max_bytes: usize) -> Self {
        Self { text, max_bytes, line: 1, record_line: 1, last_byte: 0, in_array: false }
    }

    /// The line on which the last record began, or the one that could not be read.
    pub fn record_line(&self) -> u64 {
        self.record_line
    }

    /// `None` at the end of the dump.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(first) = self.first_item()? else { return Ok(None) };
        self.skip(|byte| byte == b' ')?;
        let has_tab = !self.in_array && self.skip(|byte| byte == b'\t' || byte == b' ')? > 0;
        let (key, value) = match self.peek()? {
            _ if !has_tab => (None, first),
            None | Some(b'\n' | b'\r') if is_a_message(&first) => (None, first),
            _ => (Some(first), self.item(Vec::new())?),
        };
        if key.is_none()
            && let Some(entry) = from_kcat(&value)
        {
            return Ok(Some(entry));
        }
        // These are what kcat and Kafka's console consumer print for a null key or value.
        let present = |bytes: &Vec<u8>| !matches!(&bytes[..], b"" | b"NULL" | b"null");
        let record = OwnedRecord {
            key: key.filter(present),
            value: Some(value).filter(present),
            ..OwnedRecord::default()
        };
        Ok(Some(Entry { topic: None, record }))
    }

    /// Reads the next record's first item, which is its key or its value. It skips blank lines, comments, and the
    /// brackets and commas of an array of messages.
    fn first_item(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            self.skip(|byte| byte.is_ascii_whitespace() || byte == b',')?;
            self.record_line = self.line;
            let mut begun = Vec::new();
            match self.peek()? {
                None if self.in_array => {
                    return Err(Error::bad_record(
                        "the array of messages is not closed",
                        "Check that the file is whole",
                    ));
                }
                None => return Ok(None),
                // Files that were joined with `cat` can have a byte order mark on any line.
                Some(0xEF) => {
                    self.take(&mut begun, counted(BOM.len()))?;
                    if begun == BOM {
                        continue;
                    }
                }
                Some(b']') if self.in_array => {
                    self.take(&mut begun, counted(1))?;
                    self.in_array = false;
                    continue;
                }
                // This opens an array of messages only if an object follows. Maxwell's keys may be arrays too, but
                // they begin with a string.
                Some(b'[') if !self.in_array => {
                    self.take(&mut begun, counted(1))?;
                    self.skip(|byte| byte.is_ascii_whitespace())?;
                    self.in_array = matches!(self.peek()?, Some(b'{' | b']'));
                    if self.in_array {
                        continue;
                    }
                }
                Some(_) => {}
            }
            let item = self.item(begun)?;
            let is_comment = [&b"#"[..], b"//", b"% "].iter().any(|mark| item.starts_with(mark));
            if !is_comment || self.peek()? == Some(b'\t') {
                return Ok(Some(item));
            }
        }
    }

    /// Reads the rest of an item that begins with these bytes. An object or an array runs to its closing bracket,
    /// and anything else to a TAB or the end of its line.
    fn item(&mut self, mut item: Vec<u8>) -> Result<Vec<u8>> {
        if !matches!(item.first().copied().or(self.peek()?), Some(b'{' | b'[')) {
            self.take(&mut item, |byte| !matches!(byte, b'\t' | b'\n' | b'\r'))?;
            item.truncate(item.trim_ascii_end().len());
            return Ok(item);
        }
        // All that can have been read of it is one opening bracket.
        let mut depth = item.len();
        let mut is_done = false;
        let mut in_string = false;
        let mut is_escaped = false;
        self.take(&mut item, |byte| {
            // No string holds a line break, so a line that was cut short does not swallow the next.
            if is_done || (in_string && matches!(byte, b'\n' | b'\r')) {
                return false;
            }
            match byte {
                _ if is_escaped => is_escaped = false,
                b'"' => in_string = !in_string,
                b'\\' => is_escaped = in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string => {
                    depth -= 1;
                    is_done = depth == 0;
                }
                _ => {}
            }
            true
        })?;
        Ok(item)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.text.fill_buf().map_err(unreadable)?.first().copied())
    }

    /// Skips bytes for as long as they are `wanted`, and returns how many.
    fn skip(&mut self, wanted: impl FnMut(u8) -> bool) -> Result<usize> {
        let mut skipped = Vec::new();
        self.take(&mut skipped, wanted)?;
        Ok(skipped.len())
    }

    /// Moves bytes into `item` for as long as they are `wanted`.
    fn take(&mut self, item: &mut Vec<u8>, mut wanted: impl FnMut(u8) -> bool) -> Result<()> {
        loop {
            let buffer = self.text.fill_buf().map_err(unreadable)?;
            let taken = &buffer[..buffer.iter().position(|&byte| !wanted(byte)).unwrap_or(buffer.len())];
            for at in memchr::memchr2_iter(b'\n', b'\r', taken) {
                let before = if at == 0 { self.last_byte } else { taken[at - 1] };
                if [before, taken[at]] != *b"\r\n" {
                    self.line += 1;
                }
            }
            self.last_byte = taken.last().copied().unwrap_or(self.last_byte);
            item.extend_from_slice(taken);
            let count = taken.len();
            let is_over = count < buffer.len() || buffer.is_empty();
            self.text.consume(count);
            if item.len() > self.max_bytes {
                return Err(Error::bad_record(
                    format!("the message does not end within {} bytes", self.max_bytes),
                    "Check that its brackets are closed, or raise decode.max.message.size",
                ));
            }
            if is_over {
                return Ok(());
            }
        }
    }
}

/// A test for [`Dump::take`] that accepts the next `left` bytes, whatever they are.
fn counted(mut left: usize) -> impl FnMut(u8) -> bool {
    move |_| {
        if left == 0 {
            return false;
        }
        left -= 1;
        true
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::conflict(error, "Check that the file can be read")
}

/// Whether JSON with only a TAB after it looks like a whole message. If not, it is taken for a tombstone's key.
fn is_a_message(json: &[u8]) -> bool {
    let has = |name: &str| memchr::memmem::find(json, format!("\"{name}\"").as_bytes()).is_some();
    (has("op") && has("source"))
        || (has("type") && has("data"))
        || has("__deleted")
        || has("__op")
        || from_kcat(json).is_some()
}

/// `None` unless the JSON is a record as `kcat -J` prints it.
fn from_kcat(json: &[u8]) -> Option<Entry> {
    memchr::memmem::find(json, b"\"offset\"")?;
    let Kcat { topic, ts, headers, key, payload, .. } = serde_json::from_slice(json).ok()?;
    // kcat prints a key or a value as a string. With `-s avro`, or after `jq`, it is nested JSON instead.
    let bytes = |raw: &RawValue| {
        serde_json::from_str::<String>(raw.get()).unwrap_or_else(|_| raw.get().to_owned()).into_bytes()
    };
    let header = |name: &str, value: &serde_json::Value| -> Header {
        (name.to_owned(), value.as_str().map(Vec::from))
    };
    let headers = match &headers {
        serde_json::Value::Array(list) => {
            list.chunks_exact(2).map(|pair| header(pair[0].as_str().unwrap_or_default(), &pair[1])).collect()
        }
        map => map.as_object().into_iter().flatten().map(|(name, value)| header(name, value)).collect(),
    };
    let record = OwnedRecord {
        timestamp_ms: ts.filter(|ts| *ts > 0),
        key: key.map(bytes),
        value: payload.map(bytes),
        headers,
        ..OwnedRecord::default()
    };
    Some(Entry { topic: Some(topic), record })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record as `line:key>value`, read through the smallest of buffers.
    fn split(text: &str) -> Vec<String> {
        let mut dump = Dump::new(std::io::BufReader::with_capacity(1, text.as_bytes()), 200);
        let show = |bytes: Option<Vec<u8>>| String::from_utf8(bytes.unwrap_or("-".into())).unwrap();
        let mut records = Vec::new();
        loop {
            match dump.next_entry() {
                Ok(Some(Entry { record, .. })) => records.push(format!(
                    "{}:{}>{}",
                    dump.record_line(),
                    show(record.key),
                    show(record.value)
                )),
                Ok(None) => return records,
                Err(error) => {
                    return [records, vec![format!("{}: {}", dump.record_line(), error.cause)]].concat();
                }
            }
        }
    }

    #[test]
    fn records_are_found_however_they_were_saved() {
        assert_eq!(
            split("\u{feff}{}\r\n\r\n# note\r\u{feff}k\t{\"a\":\"}\\\"\"} \n"),
            ["1:->{}", "4:k>{\"a\":\"}\\\"\"}"]
        );
        assert_eq!(
            split("[\n {\n\t\"a\": 1\n },\n {}\n]\n{}{}"),
            ["2:->{\n\t\"a\": 1\n }", "5:->{}", "7:->{}", "7:->{}"]
        );
        assert_eq!(
            split("{\"id\":1}\t\n#2\tNULL\n[\"d\",[1]]\t{}\nnull\t{}"),
            ["1:{\"id\":1}>-", "2:#2>-", "3:[\"d\",[1]]>{}", "4:->{}"]
        );
        let kcat = r#"{"topic":"t","partition":0,"offset":9,"ts":5,"headers":["h","v"],"key":"{\"id\":1}","payload":null}"#;
        assert_eq!(split(kcat), ["1:{\"id\":1}>-"]);
    }

    #[test]
    fn a_record_that_never_ends_is_named_by_its_first_line() {
        assert_eq!(split("{\"a\":\"cut\n{}"), ["1:->{\"a\":\"cut", "2:->{}"]);
        assert_eq!(
            split(&format!("\n{{\n{}", "{}\n".repeat(100))),
            ["2: the message does not end within 200 bytes"]
        );
        assert_eq!(split("[{},"), ["1:->{}", "1: the array of messages is not closed"]);
    }
}
