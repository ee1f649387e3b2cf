//! Archives a sealed segment from Kafka when its spool is gone, as after a crash.

use super::folder::Archive;
use super::reread::{InKafka, KnownTopic, Rereader};
use crate::model::{Error, OffsetRange, Result};
use crate::policy::archive::manifest::{Archived, EditedTables, Uploaded};

impl Archive {
    /// A large segment is archived a part at a time, so the result may cover only the start of `sealed`.
    /// Offsets that cannot be read again are listed in it as missed.
    pub fn upload_from_kafka(
        &self,
        kafka: &mut Rereader,
        topic: &KnownTopic,
        sealed: &Archived,
        edited: &EditedTables,
    ) -> Result<Uploaded> {
        let in_kafka = kafka.find(topic)?;
        if in_kafka == InKafka::Absent {
            let cause = format!("Kafka has no topic {}", topic.name);
            return Err(Error::outage(cause, "Check that this user may describe it"));
        }
        let readable = sealed.range.within(kafka.extent(topic, in_kafka, sealed.partition)?);
        let max_bytes = topic.settings(&self.config).seal.bytes;
        let mut spool = self.spool()?;
        let reread = kafka
            .read(topic, sealed.partition, readable, max_bytes, &mut |tablet| spool.push_all(&[tablet]))?;

        let mut segment = sealed.clone();
        if reread.to < readable.to {
            segment.range.to = reread.to;
        }
        let bad = reread.bad.iter().map(|&offset| OffsetRange::new(offset, offset + 1));
        segment.missed = OffsetRange::joined(bad.chain(segment.range.without(&[readable])));
        self.upload(segment, &mut spool, edited)
    }
}
