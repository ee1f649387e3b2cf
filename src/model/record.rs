//! A message as it comes from Kafka or from a dump, before decoding.

use std::ffi::CStr;

use super::offsets::Offset;
use super::temporal::Millis;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: i32,
    pub offset: Offset,
    /// `None` for a dump's lines, which are then dated by the message itself.
    pub timestamp_ms: Option<Millis>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a dyn Headers,
}

impl Record<'_> {
    /// The size of the key and the value, without headers.
    pub fn bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// A name, and a value unless that is null.
pub type Header = (String, Option<Vec<u8>>);

/// Headers are looked up on demand, since ordinary changes need none.
pub trait Headers {
    /// The value of the last header of this name, unless that value is null.
    fn last(&self, name: &CStr) -> Option<&[u8]>;

    fn all(&self) -> Vec<Header>;
}

pub struct NoHeaders;

impl Headers for NoHeaders {
    fn last(&self, _: &CStr) -> Option<&[u8]> {
        None
    }

    fn all(&self) -> Vec<Header> {
        Vec::new()
    }
}

impl Headers for Vec<Header> {
    fn last(&self, name: &CStr) -> Option<&[u8]> {
        self.iter().rfind(|(own, _)| own.as_bytes() == name.to_bytes())?.1.as_deref()
    }

    fn all(&self) -> Vec<Header> {
        self.clone()
    }
}

/// A record that outlives the fetch or the file that it came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnedRecord {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp_ms: Option<Millis>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl OwnedRecord {
    pub fn of(record: &Record<'_>) -> Self {
        let Record { partition, offset, timestamp_ms, key, value, headers } = *record;
        Self {
            partition,
            offset,
            timestamp_ms,
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            headers: headers.all(),
        }
    }

    pub fn borrowed(&self) -> Record<'_> {
        let Self { partition, offset, timestamp_ms, .. } = *self;
        Record {
            partition,
            offset,
            timestamp_ms,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: &self.headers,
        }
    }
}
