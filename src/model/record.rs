//! A message as it comes from Kafka or from a dump, before decoding.

use std::ffi::CStr;

use super::Millis;

pub struct Record<'a> {
    pub partition: i32,
    pub offset: i64,
    /// `None` for a dump's lines, which are then dated by the message itself.
    pub timestamp_ms: Option<Millis>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a dyn Headers,
}

impl Record<'_> {
    pub fn bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// Headers are looked up on demand, since ordinary changes need none.
pub trait Headers {
    fn last(&self, name: &CStr) -> Option<&[u8]>;
}

pub struct NoHeaders;

impl Headers for NoHeaders {
    fn last(&self, _: &CStr) -> Option<&[u8]> {
        None
    }
}
