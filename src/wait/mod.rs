//! Waits until a write is readable. `freshet wait` and `GET /wait` both come here.
//!
//! It goes by the committed ledger alone, so it needs no controller's help and costs the writers nothing.

mod goal;
mod request;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::goal::{Goal, Outlook, Reach};
use self::request::Target;
pub use self::request::{Request, parse_offset, parse_timeout};
use crate::config::Config;
use crate::index::Index;
use crate::kafka::{Bound, Clients, Cluster};
use crate::model::{Error, ErrorKind, Offset, Response, Result};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::group::{Reason, Standing};
use crate::policy::ledger::topic::unknown;
use crate::policy::ledger::view::LedgerView;

/// The least time between two readings of the ledger, however many wait.
const INTERVAL: Duration = Duration::from_millis(4);
/// A large ledger is left alone for this many times as long as it took to read.
const REST: u32 = 3;
/// How much longer than its timeout a wait may take to connect and to look once.
pub const OVERRUN: Duration = Duration::from_secs(4);
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

pub fn no_answer() -> Error {
    Error::outage("Kafka or the index does not answer", "Wait again, or see `freshet status`")
}

/// Any number of threads may wait through one of these. They share its readings of the ledger.
pub struct Waiter {
    config: Arc<Config>,
    ledger: Mutex<LedgerReader>,
    /// Made when Kafka is first asked.
    cluster: Mutex<Option<Arc<Cluster>>>,
}

struct LedgerReader {
    index: Index,
    /// The last reading, with when it began.
    last: Option<(Instant, Arc<LedgerView>)>,
    next_at: Instant,
}

impl Waiter {
    pub fn new(config: &Arc<Config>) -> Self {
        let index = Index::new(&config.settings.index_url, None);
        Self {
            config: config.clone(),
            ledger: Mutex::new(LedgerReader { index, last: None, next_at: Instant::now() }),
            cluster: Mutex::default(),
        }
    }

    /// Like [`Self::wait`], for a caller that must not be kept by a request to Kafka or the index that hangs.
    pub fn wait_by_deadline(self, request: Request) -> Result<()> {
        let (answer, answered) = mpsc::channel();
        let limit = request.timeout.saturating_add(OVERRUN);
        std::thread::spawn(move || answer.send(self.wait(&request)));
        answered.recv_timeout(limit).unwrap_or_else(|_| Err(no_answer()))
    }

    /// The error is an outage if the time is up, a usage error if the request can never be met, and a conflict if it
    /// takes a person to meet it.
    pub fn wait(&self, request: &Request) -> Result<()> {
        let began = Instant::now();
        let mut since = began;
        let mut goal = None;
        loop {
            let waiting = match self.look(request, &mut goal, &mut since) {
                Ok(Outlook::Arrived) => return Ok(()),
                Ok(Outlook::Waiting(cause)) => cause,
                Err(error) if error.response() == Response::Retry => {
                    std::thread::sleep(OUTAGE_PAUSE.min(request.timeout.saturating_sub(began.elapsed())));
                    error.cause
                }
                Err(error) => return Err(error),
            };
            if began.elapsed() >= request.timeout {
                let cause =
                    format!("not readable after {}: {waiting}", humantime::format_duration(request.timeout));
                return Err(Error::outage(cause, "Wait again, or see `freshet status`"));
            }
        }
    }

    fn look(&self, request: &Request, goal: &mut Option<Goal>, since: &mut Instant) -> Result<Outlook> {
        let view = self.read_ledger(since)?;
        let goal = match goal {
            Some(goal) => goal,
            None => goal.insert(self.goal_of(request, &view)?),
        };
        let outlook = goal.outlook(&view)?;
        if outlook == Outlook::Arrived {
            self.check_dead_letters(goal, &view)?;
            goal.doubtful_group(&view).map_or(Ok(()), |standing| self.check_complete(standing))?;
        }
        Ok(outlook)
    }

    /// A reading that began after `since`, which is then moved on.
    fn read_ledger(&self, since: &mut Instant) -> Result<Arc<LedgerView>> {
        let mut reader = self.ledger.lock();
        if let Some((began, view)) = reader.last.as_ref().filter(|(began, _)| began > since) {
            *since = *began;
            return Ok(view.clone());
        }
        std::thread::sleep(reader.next_at.saturating_duration_since(Instant::now()));
        if reader.last.is_none() && !reader.index.has_ledger()? {
            return Err(Error::outage(format!("{} has no ledger yet", self.config.settings.index_url), ""));
        }
        let began = Instant::now();
        let view = Arc::new(reader.index.read(|tx| tx.ledger().progress())?);
        reader.next_at = Instant::now() + INTERVAL.max(REST * began.elapsed());
        reader.last = Some((began, view.clone()));
        *since = began;
        Ok(view)
    }

    fn goal_of(&self, request: &Request, view: &LedgerView) -> Result<Goal> {
        let is_read = |name: &str| {
            let ledger = view.topics.get(name).map(|topic| topic.ledger.clone()).unwrap_or_default();
            ledger.is_wanted(self.config.selects(name) || !ledger.log.is_none())
        };
        if let Some(name) = request.topics.iter().find(|name| !is_read(name)) {
            return Err(Error { kind: ErrorKind::Usage, ..unknown(name) });
        }
        match &request.target {
            Target::Source(positions) => Ok(Goal::Source {
                topics: request.topics.clone(),
                positions: positions.clone(),
                members: self.members(view)?,
            }),
            Target::Offsets(offsets) => {
                let mut ends = BTreeMap::new();
                for &(partition, offset) in offsets {
                    let end = ends.entry(partition).or_insert(Offset::ZERO);
                    *end = (offset + 1).max(*end);
                }
                // The ledger may still be that of an earlier topic of this name.
                let name = &request.topics[0];
                self.check_partitions(name, &ends, view)?;
                let kafka_id = self.cluster()?.topic_ids(&[name])?.remove(name).filter(|id| !id.is_empty());
                Ok(Goal::Offsets([(name.clone(), Reach { ends, kafka_id, is_exact: true })].into()))
            }
            Target::Now if request.topics.is_empty() => {
                // With no selection of its own, a command goes by what the controllers have read.
                let is_meant = |name: &str| match self.config.has_topics() {
                    true => {
                        let ledger =
                            view.topics.get(name).map(|topic| topic.ledger.clone()).unwrap_or_default();
                        ledger.is_wanted(self.config.selects(name))
                    }
                    false => is_read(name),
                };
                let ends = self.ends(is_meant)?;
                if ends.is_empty() {
                    return Err(Error::usage(
                        "Kafka has none of the topics",
                        "Give this command the controllers' --config",
                    ));
                }
                Ok(Goal::Offsets(ends))
            }
            Target::Now => {
                let ends = self.ends(|name| request.topics.iter().any(|named| named == name))?;
                match request.topics.iter().find(|name| !ends.contains_key(*name)) {
                    Some(name) => Err(Error::usage(format!("Kafka has no topic {name}"), "Check its name")),
                    None => Ok(Goal::Offsets(ends)),
                }
            }
        }
    }

    /// The topics that the properties put in a group, each with its transaction topic. A command that has no selection
    /// of its own goes by the ledger's groups alone.
    fn members(&self, view: &LedgerView) -> Result<BTreeMap<String, String>> {
        if !self.config.has_topics() {
            return Ok(BTreeMap::new());
        }
        let leader_of = |name: &str| {
            let ledger = view.topics.get(name).map(|topic| topic.ledger.clone()).unwrap_or_default();
            ledger
                .is_wanted(self.config.selects(name))
                .then(|| self.config.topic(name, &ledger.overrides).transaction_topic.clone())
        };
        let names = self.cluster()?.topics()?.into_keys();
        let wanted: Vec<_> = names.filter_map(|name| Some((leader_of(&name)?, name))).collect();
        if !wanted.is_empty() && wanted.iter().all(|(leader, _)| leader.is_none()) && view.groups.is_empty() {
            return Err(Error::usage(
                "a source position is known only for topics that are applied in whole transactions",
                "Set stream.kafka.transaction.topic, or wait without a position",
            ));
        }
        Ok(wanted.into_iter().filter_map(|(leader, name)| Some((name, leader?))).collect())
    }

    /// Kafka is asked only about a partition that the ledger does not have.
    fn check_partitions(&self, name: &str, ends: &BTreeMap<i32, Offset>, view: &LedgerView) -> Result<()> {
        let is_known = |partition: &i32| {
            view.topics.get(name).is_some_and(|topic| topic.partitions.contains_key(partition))
        };
        let Some(partition) = ends.keys().rfind(|partition| !is_known(partition)) else { return Ok(()) };
        match self.cluster()?.topics()?.get(name) {
            Some(info) if *partition >= info.partitions => Err(Error::usage(
                format!("topic {name} has no partition {partition}"),
                format!("Give one below {}", info.partitions),
            )),
            _ => Ok(()),
        }
    }

    fn cluster(&self) -> Result<Arc<Cluster>> {
        Ok(match &mut *self.cluster.lock() {
            Some(cluster) => cluster.clone(),
            none => none.insert(Clients::new(&self.config.settings.kafka)?.cluster()?.into()).clone(),
        })
    }

    /// Where the chosen topics end at this moment, by fresh metadata.
    fn ends(&self, is_chosen: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Reach>> {
        let cluster = self.cluster()?;
        let mut topics = cluster.topics()?;
        topics.retain(|name, _| is_chosen(name));
        let led = topics
            .iter()
            .flat_map(|(name, info)| info.led.iter().map(move |partition| (&**name, *partition)));
        let offsets = cluster.offsets(led, Bound::End)?;
        let mut ids = cluster.topic_ids(&topics.keys().map(String::as_str).collect::<Vec<_>>())?;
        let mut reaches = BTreeMap::new();
        for (name, info) in topics {
            let silent = |what: String| Error::outage(format!("Kafka gives no answer for {what}"), "");
            let mut ends = BTreeMap::new();
            for partition in 0..info.partitions {
                let end = offsets.get(&(name.clone(), partition));
                ends.insert(
                    partition,
                    *end.ok_or_else(|| silent(format!("topic {name}, partition {partition}")))?,
                );
            }
            let id = ids.remove(&name).ok_or_else(|| silent(format!("topic {name}")))?;
            reaches.insert(
                name,
                Reach { ends, kafka_id: Some(id).filter(|id| !id.is_empty()), is_exact: false },
            );
        }
        Ok(reaches)
    }

    /// A transaction that was unblocked, or whose dead letter was discarded, has been passed without all its changes.
    fn check_complete(&self, standing: &Standing) -> Result<()> {
        let view = self.ledger.lock().index.read(|tx| tx.ledger().view())?;
        if view.inconsistency(standing).contains(&Reason::Incomplete) {
            return Err(Error::conflict(Reason::Incomplete.cause(), "See `freshet status`"));
        }
        Ok(())
    }

    /// The ledger passes a bad record, but its change is not in the table.
    fn check_dead_letters(&self, goal: &Goal, view: &LedgerView) -> Result<()> {
        for (name, reach) in goal.reaches(view) {
            let Some(topic) = view.topics.get(&name) else { continue };
            if !reach.is_exact && topic.partitions.values().all(|ledger| ledger.dead_letters == 0) {
                continue;
            }
            for letter in
                self.ledger.lock().index.read(|tx| tx.ledger().dead_letters().of(topic.ledger.log))?
            {
                let Some(&end) = reach.ends.get(&letter.partition) else { continue };
                let fate = match letter.fate {
                    Fate::Pending if letter.offset < end => "is a pending dead letter",
                    Fate::Discarded if reach.is_exact && letter.offset + 1 == end => {
                        "was a bad record, and has been discarded"
                    }
                    _ => continue,
                };
                return Err(Error::conflict(
                    format!("topic {name}, partition {}, offset {} {fate}", letter.partition, letter.offset),
                    format!("See `freshet dead-letters list {name}`"),
                ));
            }
        }
        Ok(())
    }
}
