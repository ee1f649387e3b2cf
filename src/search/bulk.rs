//! Sends documents in `_bulk` requests, and reads what has become of each.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use itertools::Itertools;
use regex::Regex;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::client::{Client, Refusal, Reply};
use super::ids::id_of;
use super::source::{SourceWriter, put};
use crate::config::SearchServer;
use crate::follow::Outcome;
use crate::index::{Document, Join};
use crate::model::{Error, Result};
use crate::threads::returned;

/// Less than this is not worth a request of its own.
const MIN_REQUEST_BYTES: usize = 64 << 10;

/// The lines of some documents, one after the other.
pub struct Lines {
    bytes: Bytes,
    /// Where each document begins, and then where the last ends.
    offsets: Vec<usize>,
}

pub struct Sender {
    requests: usize,
    max_request_bytes: usize,
    /// Falls when a request is too large, and slowly rises again.
    request_bytes: AtomicUsize,
}

/// Where a request goes.
pub struct Address<'a> {
    pub client: &'a Client,
    pub alias: String,
    /// The index that the alias should lead to.
    pub index: String,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Index(Item),
    Delete(Item),
}

#[derive(Deserialize)]
struct Item {
    #[serde(rename = "_index")]
    index: String,
    status: u16,
    error: Option<Refusal>,
}

impl Lines {
    pub fn of(join: &Join, documents: &[&Document], version: i64) -> Self {
        let writer = SourceWriter::new(join);
        let types = join.key_fields().map(|field| field.ty).collect_vec();
        let mut bytes = Vec::new();
        let mut offsets = vec![0];
        for Document { key, contents } in documents {
            let action = if contents.is_some() { "index" } else { "delete" };
            let _ = write!(bytes, r#"{{"{action}":{{"version":{version},"version_type":"external","_id":"#);
            put(&mut bytes, &id_of(&types, key));
            bytes.extend_from_slice(b"}}\n");
            if let Some(contents) = contents {
                writer.write(&mut bytes, contents);
                bytes.push(b'\n');
            }
            offsets.push(bytes.len());
        }
        Self { bytes: bytes.into(), offsets }
    }

    fn body(&self, documents: &Range<usize>) -> Bytes {
        self.bytes.slice(self.offsets[documents.start]..self.offsets[documents.end])
    }

    /// As many of the first documents as fit, and at least one.
    fn first_part(&self, documents: Range<usize>, max_bytes: usize) -> Range<usize> {
        let start = documents.start;
        let fitting = documents.take_while(|&at| self.offsets[at + 1] - self.offsets[start] <= max_bytes);
        start..start + fitting.count().max(1)
    }
}

impl Sender {
    pub fn new(server: &SearchServer) -> Self {
        let SearchServer { requests, request_bytes, .. } = *server;
        Self { requests, max_request_bytes: request_bytes, request_bytes: request_bytes.into() }
    }

    /// Gives each document's outcome, in order.
    pub fn send(&self, address: &Address<'_>, lines: &Lines) -> Result<Vec<Outcome>> {
        let size = self.request_bytes.load(Ordering::Relaxed);
        self.request_bytes
            .store(size.saturating_add(size.div_ceil(32)).min(self.max_request_bytes), Ordering::Relaxed);
        let documents = lines.offsets.len() - 1;
        let shares = self.requests.min(lines.bytes.len().div_ceil(MIN_REQUEST_BYTES)).max(1);
        let shares = (0..shares).map(|share| share * documents / shares..(share + 1) * documents / shares);
        let sent: Vec<Result<Vec<Outcome>>> = std::thread::scope(|scope| {
            let threads = shares
                .map(|share| scope.spawn(move || self.send_in_turn(address, lines, share)))
                .collect_vec();
            threads.into_iter().map(|thread| returned(thread.join())).collect()
        });
        sent.into_iter().flatten_ok().collect()
    }

    fn send_in_turn(
        &self,
        address: &Address<'_>,
        lines: &Lines,
        documents: Range<usize>,
    ) -> Result<Vec<Outcome>> {
        let path = format!("{}/_bulk?require_alias=true", address.alias);
        let mut outcomes = Vec::new();
        while outcomes.len() < documents.len() {
            let left = documents.start + outcomes.len()..documents.end;
            let part = lines.first_part(left, self.request_bytes.load(Ordering::Relaxed));
            let body = lines.body(&part);
            let half = body.len() / 2;
            // A server or a proxy may hang up on a request that it finds too large.
            let reply = address.client.send(Method::POST, &path, Some(body)).inspect_err(|_| {
                self.request_bytes.fetch_min(half.max(MIN_REQUEST_BYTES), Ordering::Relaxed);
            })?;
            if is_too_large(&reply) && part.len() == 1 {
                outcomes
                    .push(Outcome::Refused("it is larger than a request to the search server may be".into()));
            } else if is_too_large(&reply) {
                self.request_bytes.fetch_min(half, Ordering::Relaxed);
            } else if reply.status.is_client_error() {
                outcomes.resize(documents.len(), Outcome::Again(reply.refusal().error(reply.status)));
            } else {
                outcomes.extend(read_outcomes(&reply, &address.index, part.len())?);
            }
        }
        Ok(outcomes)
    }
}

/// A server also answers 429 to a request that alone is more than it lets all requests hold.
fn is_too_large(reply: &Reply) -> bool {
    static SIZES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"operation_bytes=(\d+), max_\w+=(\d+)").expect("the pattern is well formed")
    });
    let exceeds_limit = || {
        let reason = reply.refusal().reason?;
        let (_, [own, limit]) = SIZES.captures(&reason)?.extract();
        Some(own.parse::<u64>().ok()? > limit.parse().ok()?)
    };
    reply.status == StatusCode::PAYLOAD_TOO_LARGE
        || (reply.status == StatusCode::TOO_MANY_REQUESTS && exceeds_limit() == Some(true))
}

fn read_outcomes(reply: &Reply, index: &str, documents: usize) -> Result<Vec<Outcome>> {
    let Answer { items } = reply.json()?;
    if items.len() != documents {
        let cause = format!("the search server has answered for {} of {documents} documents", items.len());
        return Err(Error::outage(cause, "Check what lies between Freshet and the server"));
    }
    Ok(items.into_iter().map(|(Action::Index(item) | Action::Delete(item))| item.outcome(index)).collect())
}

impl Item {
    fn outcome(self, index: &str) -> Outcome {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        match self.error {
            // A delete does not heed `require_alias`. It makes an index of the alias's name, and finds nothing there.
            _ if self.index != index && self.error.is_none() => {
                Outcome::Again(Error::outage("the alias to write through has gone", "It is made again"))
            }
            None => Outcome::Done,
            Some(refusal) if status == StatusCode::CONFLICT => Outcome::Refused(format!(
                "something else has written a later version of it: {}",
                refusal.cause()
            )),
            Some(refusal)
                if status == StatusCode::BAD_REQUEST && self.index == index && !refusal.is_of_index() =>
            {
                Outcome::Refused(refusal.cause())
            }
            Some(refusal) => Outcome::Again(refusal.error(status)),
        }
    }
}
