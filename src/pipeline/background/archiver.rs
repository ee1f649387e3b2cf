//! The thread that puts sealed segments in the store. The index never waits for it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::archive::{Archive, KnownTopic, Rereader};
use crate::index::{Index, SealedSegment};
use crate::model::{Error, Offset, OffsetRange, Result};
use crate::pipeline::shared::{Shared, Waited};
use crate::pipeline::spools::{Place, Spools};
use crate::policy::archive::manifest::{Archived, Uploaded};
use crate::policy::shaping::RuleBook;
use crate::scheduler::{Activity, Job, Outcome, Worker};
use crate::telemetry::metrics::{ARCHIVED, REREAD};

const IDLE: Duration = Duration::from_millis(250);
/// How often the spools of partitions that this controller no longer owns are dropped.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

struct Archiver<'a> {
    shared: &'a Shared,
    spools: &'a Spools,
    index: Index,
    /// Reads segments from Kafka again. It is dropped when the archiver is idle, since it has threads and buffers.
    rereader: Option<Rereader>,
    is_attached: bool,
    /// The ledger may name files that the manifest does not.
    is_manifest_behind: bool,
    publish_at: Instant,
}

pub fn run(shared: &Shared, spools: &Spools) {
    let mut archiver = Archiver {
        shared,
        spools,
        index: shared.index(),
        rereader: None,
        is_attached: false,
        is_manifest_behind: false,
        publish_at: Instant::now(),
    };
    let mut tidy_at = Instant::now();
    loop {
        match shared.work_once(Worker::Archiver, IDLE, |job| archiver.archive_topic(job)) {
            Waited::Worked => {}
            Waited::Idle => archiver.rereader = None,
            Waited::Done => return archiver.publish(),
        }
        archiver.publish_if_due();
        if Instant::now() >= tidy_at {
            tidy_at = Instant::now() + TIDY_INTERVAL;
            archiver.drop_unowned_spools();
        }
    }
}

impl Archiver<'_> {
    fn archive_topic(&mut self, job: &Job) -> Result<Outcome> {
        if !self.is_attached {
            self.spools.archive.attach(&mut self.index, &self.shared.id)?;
            self.is_attached = true;
        }
        let mut sealed = self.index.read(|tx| tx.ledger().segments().unarchived(job.number))?;
        self.drop_archived_spools(job, &sealed);
        // A write that is under way seals its segment a moment before it has spooled the last of it. Such a
        // segment is left to the job that follows that write.
        sealed.retain(|sealed| {
            job.owned.get(&sealed.partition).is_some_and(|owned| owned.ledger.has_passed_all(sealed.range))
        });
        let mut known = None;
        for SealedSegment { partition, mut range } in sealed {
            while !range.is_empty() {
                let segment = Archived {
                    topic: job.topic.clone(),
                    log: job.number,
                    partition,
                    range,
                    ..Archived::default()
                };
                range.from = self.archive_segment(segment, &job.settings.table.rules, &mut known)?;
                self.publish_if_due();
            }
        }
        Ok(Outcome::default())
    }

    /// Returns how far the segment is now archived. `known` is read once, if any segment needs Kafka.
    fn archive_segment(
        &mut self,
        sealed: Archived,
        book: &RuleBook,
        known: &mut Option<KnownTopic>,
    ) -> Result<Offset> {
        let archive = &self.spools.archive;
        let range = sealed.range;
        let place = Place { topic: sealed.log, partition: sealed.partition, from: range.from };
        let edited = self.index.read(|tx| {
            // A refill may have been given newer properties than this controller has.
            let checked = tx.ledger().catalog().check_rules(&sealed.topic, book);
            checked
                .map_err(|error| Error::outage(error.cause, "Give every controller the same properties"))?;
            tx.ledger().catalog().edited()
        })?;
        // A spool from before a mask was set has values that must not be archived.
        let spooled = self
            .spools
            .take(place, range)
            .filter(|spooled| Archive::is_current(&spooled.spool, book, &edited));
        if let Some(mut spooled) = spooled {
            let uploaded = archive.upload(sealed, &mut spooled.spool, &edited);
            let result = uploaded.and_then(|uploaded| self.commit(&uploaded, range));
            return result.inspect_err(|_| self.spools.put_back(place, spooled));
        }
        let rereader = self.rereader.take().map_or_else(|| Rereader::connect(&self.shared.config), Ok)?;
        let known = match known {
            Some(known) => known,
            None => known.insert(KnownTopic::read(&mut self.index, &sealed.topic, sealed.log)?),
        };
        let uploaded = archive.upload_from_kafka(self.rereader.insert(rereader), known, &sealed, &edited)?;
        // Some of these changes may have been applied before the lists came to leave their tables out.
        let excluded = known.excluded_tables(&self.shared.config);
        if !excluded.is_empty() {
            self.index.transact(|tx| tx.ledger().catalog().mark_unarchived(excluded))?;
        }
        REREAD.add([&sealed.topic], uploaded.segment.range.len() as u64);
        self.commit(&uploaded, range)
    }

    fn commit(&mut self, uploaded: &Uploaded, sealed: OffsetRange) -> Result<Offset> {
        let segment = &uploaded.segment;
        // Set first, since a commit whose reply is lost has still happened.
        self.is_manifest_behind = true;
        let is_added = self.index.transact(|tx| {
            tx.ledger().topics().under_number(&segment.topic, segment.log)?;
            tx.ledger().archive().add_sealed(uploaded, sealed)
        })?;
        if !is_added {
            return Ok(sealed.to);
        }
        for missed in &segment.missed {
            tracing::error!(
                topic = segment.topic,
                partition = segment.partition,
                "offsets {missed} are in the index, but could not be read again for the archive"
            );
        }
        ARCHIVED.add([&segment.topic], segment.files.iter().map(|file| file.rows).sum());
        Ok(segment.range.to)
    }

    /// Drops the spools of segments that are archived already. A commit whose reply is lost puts its spool back,
    /// and nothing would ever take it.
    fn drop_archived_spools(&self, job: &Job, unarchived: &[SealedSegment]) {
        let waiting: HashSet<(i32, Offset)> =
            unarchived.iter().map(|sealed| (sealed.partition, sealed.range.from)).collect();
        self.spools.retain(|place| {
            if place.topic != job.number {
                return true;
            }
            let Some(owned) = job.owned.get(&place.partition) else { return true };
            let is_open = owned.ledger.open_segments().any(|open| open.range.from == place.from);
            is_open
                || !owned.ledger.has_passed(place.from)
                || waiting.contains(&(place.partition, place.from))
        });
    }

    fn drop_unowned_spools(&self) {
        let positions = self.shared.view(|view| view.positions());
        let owned: HashSet<_> =
            positions.iter().map(|position| (position.number, position.partition)).collect();
        self.spools.retain(|place| owned.contains(&(place.topic, place.partition)));
    }

    fn publish_if_due(&mut self) {
        if Instant::now() >= self.publish_at {
            self.publish();
        }
    }

    /// A manifest lists the whole archive, so writing it is held to a tenth of the time.
    fn publish(&mut self) {
        if !self.is_manifest_behind {
            return;
        }
        let began = Instant::now();
        let result = self.spools.archive.publish(&mut self.index);
        self.is_manifest_behind = result.is_err();
        let rested_at = Instant::now() + IDLE.max(10 * began.elapsed());
        let retry_at = self.shared.tried(Activity::PublishManifest, result);
        self.publish_at = retry_at.map_or(rested_at, |retry_at| retry_at.max(rested_at));
    }
}
