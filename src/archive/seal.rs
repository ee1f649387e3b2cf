//! Archives a sealed segment.

use super::Archive;
use super::reread::{KnownTopic, Rereader};
use crate::model::{Error, OffsetRange, Result};
use crate::policy::archive::manifest::{Archived, Uploaded};

impl Archive {
    /// For a segment whose changes are no longer at hand, as after a crash. A large one is archived a
    /// part at a time, so the result may cover only the start of `sealed`.
    pub fn upload_from_kafka(
        &self,
        log: &Rereader,
        source: &KnownTopic,
        sealed: &Archived,
    ) -> Result<Uploaded> {
        let mut spool = self.spool()?;
        let absent = || {
            Error::outage(
                format!("Kafka has no topic {}", sealed.topic),
                "Check that this user may describe it",
            )
        };
        let held = if log.has(source)?.ok_or_else(absent)? {
            log.held(source, sealed.partition)?
        } else {
            OffsetRange::default()
        };
        let (readable, mut segment) = (sealed.range.within(held), sealed.clone());
        let max_bytes = self.config.topic(&sealed.topic, &source.ledger.overrides).seal.bytes;
        let reread =
            log.read(source, sealed.partition, readable, max_bytes, &mut |tablet| spool.push_all(&[tablet]))?;
        if reread.to < readable.to {
            segment.range.to = reread.to;
        }
        segment.missed = segment.range.without(&[readable]);
        for offset in reread.bad {
            match segment.missed.last_mut().filter(|last| last.to == offset) {
                Some(last) => last.to += 1,
                None => segment.missed.push(OffsetRange::new(offset, offset + 1)),
            }
        }
        self.upload(segment, &mut spool)
    }
}
