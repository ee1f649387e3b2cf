//! The thread that puts sealed segments in the store. The index never waits for it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::archive::{KnownTopic, Rereader};
use crate::index::{Index, SealedSegment};
use crate::model::{Error, ErrorKind, OffsetRange, Result, TopicNumber};
use crate::pipeline::shared::{Board, Phase, State};
use crate::pipeline::spools::Spools;
use crate::pipeline::topic::Activity;
use crate::policy::archive::manifest::Archived;
use crate::policy::retry::Backoff;
use crate::telemetry::metrics::{ARCHIVE_FAILURES, ARCHIVED, REREAD};

const TICK: Duration = Duration::from_millis(250);

/// Whether a topic has sealed segments that are not archived.
pub struct Archiving {
    pub is_wanted: bool,
    backoff: Backoff,
    retry_at: Instant,
}

struct Archiver<'a> {
    board: &'a Board,
    spools: &'a Spools,
    index: Index,
    /// Kept only while it is needed, since it has threads and buffers.
    log: Option<Rereader>,
    is_attached: bool,
    /// When the manifest is to be written, if it is behind.
    publish_at: Option<Instant>,
    published_at: Instant,
}

impl Default for Archiving {
    fn default() -> Self {
        Self { is_wanted: false, backoff: Backoff::default(), retry_at: Instant::now() }
    }
}

impl Archiving {
    fn is_pending(&self, phase: Phase) -> bool {
        self.is_wanted && (phase < Phase::Archive || !self.backoff.has_outlasted_a_stop())
    }
}

pub fn run(board: &Board, spools: &Spools) {
    let index = board.index();
    let mut archiver = Archiver {
        board,
        spools,
        index,
        log: None,
        is_attached: false,
        publish_at: None,
        published_at: Instant::now(),
    };
    let is_due = |state: &State| {
        state.topics.values().any(|topic| {
            topic.archiving.is_pending(state.phase) && topic.archiving.retry_at <= Instant::now()
        })
    };
    while board.rest(TICK, |state| is_due(state) || state.phase == Phase::Archive) {
        let mut state = board.lock();
        let (phase, now) = (state.phase, Instant::now());
        let owned = state
            .topics
            .values()
            .flat_map(|topic| topic.owned.keys().map(|partition| (topic.ledger.log, *partition)));
        let owned = HashSet::<(TopicNumber, i32)>::from_iter(owned);
        let pending = state.topics.iter_mut().filter(|(_, topic)| topic.archiving.is_pending(phase));
        let next = pending.min_by_key(|(_, topic)| topic.archiving.retry_at).map(|(name, topic)| {
            let retry_at = topic.archiving.retry_at;
            topic.archiving.is_wanted = retry_at > now;
            (name.clone(), topic.ledger.log, retry_at)
        });
        drop(state);
        spools.retain(|log, partition| owned.contains(&(log, partition)));
        match next {
            Some((name, log, retry_at)) if retry_at <= now => {
                let result = archiver.archive_topic(&name, log, &owned);
                archiver.finish(&name, result);
            }
            Some((.., retry_at)) => std::thread::sleep(TICK.min(retry_at - now)),
            None if phase == Phase::Archive => return archiver.publish(true),
            None => archiver.log = None,
        }
        archiver.publish(false);
    }
}

impl Archiver<'_> {
    fn archive_topic(
        &mut self,
        topic: &str,
        log: TopicNumber,
        owned: &HashSet<(TopicNumber, i32)>,
    ) -> Result<()> {
        if !self.is_attached {
            self.spools.archive.attach(&mut self.index, &self.board.id)?;
            self.is_attached = true;
        }
        let mut sealed = self.index.read(|tx| tx.ledger().segments().unarchived(log))?;
        sealed.retain(|sealed| owned.contains(&(log, sealed.partition)));
        let mut known = None;
        for SealedSegment { partition, mut range } in sealed {
            while !range.is_empty() {
                range.from = self.archive_segment(
                    Archived { topic: topic.to_owned(), log, partition, range, ..Archived::default() },
                    &mut known,
                )?;
                self.publish(false);
            }
        }
        Ok(())
    }

    /// Returns how far the segment is now archived.
    fn archive_segment(&mut self, sealed: Archived, known: &mut Option<KnownTopic>) -> Result<i64> {
        let (archive, &Archived { log, partition, range, .. }) = (&self.spools.archive, &sealed);
        let Some(mut spooled) = self.take_spool(&sealed) else {
            let kafka = self.log.take().map_or_else(|| Rereader::connect(&self.board.config), Ok)?;
            let known = match known {
                Some(known) => known,
                None => known.insert(KnownTopic::read(&mut self.index, &sealed.topic, log)?),
            };
            let uploaded = archive.upload_from_kafka(self.log.insert(kafka), known, &sealed)?;
            REREAD.add([&sealed.topic], uploaded.segment.range.len() as u64);
            return self.commit(&uploaded.segment, range, uploaded.began_ms);
        };
        let result = archive
            .upload(sealed, &mut spooled.spool)
            .and_then(|uploaded| self.commit(&uploaded.segment, range, uploaded.began_ms));
        result.inspect_err(|_| self.spools.put_back(log, partition, spooled))
    }

    /// The ledger shows a segment as sealed a moment before its writer has spooled the last of it.
    fn take_spool(&self, sealed: &Archived) -> Option<crate::pipeline::spools::Spooled> {
        let mut state = self.board.lock();
        let is_unfinished = |state: &mut State| {
            let topic = state
                .topics
                .get(&sealed.topic)
                .filter(|topic| topic.work.is_busy && state.phase < Phase::Close);
            topic
                .and_then(|topic| topic.owned.get(&sealed.partition))
                .is_some_and(|owned| !owned.ledger.has_passed(sealed.range.to - 1))
        };
        self.board.changed.wait_while(&mut state, is_unfinished);
        drop(state);
        self.spools.take(sealed.log, sealed.partition, sealed.range)
    }

    fn commit(&mut self, segment: &Archived, sealed: OffsetRange, began_ms: i64) -> Result<i64> {
        if !self.index.transact(|tx| tx.ledger().archive().add_sealed(segment, sealed, began_ms))? {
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
        self.publish_at.get_or_insert(self.published_at);
        Ok(segment.range.to)
    }

    fn finish(&mut self, name: &str, result: Result<()>) {
        let mut state = self.board.lock();
        let Some(topic) = state.topics.get_mut(name) else { return };
        let archiving = &mut topic.archiving;
        archiving.retry_at = Instant::now();
        match result {
            Err(error) if error.kind == ErrorKind::Usage => drop(state.failure.get_or_insert(error)),
            Err(error) if error.kind != ErrorKind::Fenced => {
                (archiving.is_wanted, archiving.retry_at) = (true, Instant::now() + archiving.backoff.fail());
                if archiving.backoff.is_worth_logging() {
                    tracing::warn!(topic = name, "will try archiving again: {error}");
                }
                ARCHIVE_FAILURES.add([], 1);
                topic.retrying.insert(Activity::Archive, format!("archiving: {error}"));
                state.archive_error = Some(error);
            }
            _ => {
                archiving.backoff.succeed();
                topic.retrying.remove(&Activity::Archive);
            }
        }
    }

    /// A manifest lists the whole archive, so writing it takes at most a tenth of the time.
    fn publish(&mut self, is_last: bool) {
        let began = Instant::now();
        if self.publish_at.is_some_and(|at| at <= began || is_last) {
            let result = self.spools.archive.publish(&mut self.index);
            self.published_at = Instant::now() + TICK.max(10 * began.elapsed());
            self.publish_at = result.is_err().then_some(self.published_at + 4 * TICK);
            self.board.lock().archive_error =
                result.inspect_err(|error: &Error| tracing::debug!("the manifest: {error}")).err();
        }
    }
}
