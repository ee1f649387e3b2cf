//! The state that the pipeline's threads share. Its lock is never held across I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::post::Post;
use super::topic::{Bootstrap, Topic};
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Millis};
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::ledger::view::LedgerView;
use crate::telemetry::now_ms;

pub struct Board {
    pub config: Arc<Config>,
    /// This controller's name in the ledger.
    pub id: String,
    pub started_ms: Millis,
    state: Mutex<State>,
    /// Wakes writers: a chunk has come, or a job may have become due.
    pub work: Condvar,
    /// Wakes everyone else.
    pub changed: Condvar,
    /// For each reader, whether `State::changed_topics` has anything for it, so that it need not lock to see.
    has_news: Vec<AtomicBool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Phase {
    #[default]
    Run,
    StopReading,
    Drain,
    Archive,
    Close,
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    pub failure: Option<Error>,
    /// The topics that this controller is to read.
    pub topics: BTreeMap<String, Topic>,
    /// Topics that have been removed: at which revision, and what the group has yet to take back.
    pub removed: BTreeMap<String, (u64, BTreeSet<i32>)>,
    /// For each reader.
    pub changed_topics: Vec<BTreeSet<String>>,
    /// `None` until the ledger has been read.
    pub snapshot: Option<Arc<LedgerView>>,
    pub index_error: Option<Error>,
    /// The last failure to archive a segment or to write the manifest.
    pub archive_error: Option<Error>,
    pub control_error: Option<String>,
    /// The survey has listed the cluster's topics at least once.
    pub has_surveyed: bool,
    /// Set when the survey has something new to look at.
    pub wants_survey: bool,
    /// The topics for which the group has answered this controller's subscription.
    pub joined: Vec<String>,
    pub wants_rejoin: bool,
    /// Removed topics whose last job has just ended, and may have brought their series back.
    pub departed: Vec<String>,
    /// One review at a time, or two topics could both pass the cap on backfills.
    pub is_reviewing: bool,
    /// When the last backfill transaction ended. Chunks read at the head before then go first.
    pub backfilled_at: Option<Instant>,
    /// Each topic's recent index lag and completeness lag, with the time, for the status page.
    pub lags: BTreeMap<String, VecDeque<(Millis, f64, f64)>>,
}

impl Board {
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        let host =
            gethostname::gethostname().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let posts = || Post::all(config.settings.readers);
        let board = Self {
            id: format!("{host:.36}-{}-{:04x}", std::process::id(), fastrand::u16(..)),
            started_ms: now_ms(),
            state: Mutex::new(State {
                changed_topics: posts().map(|_| BTreeSet::new()).collect(),
                ..State::default()
            }),
            work: Condvar::new(),
            changed: Condvar::new(),
            has_news: posts().map(|_| AtomicBool::new(false)).collect(),
            config,
        };
        for name in board.config.named_topics() {
            board.adopt(name, TopicLedger::default());
        }
        Arc::new(board)
    }

    /// A connection of this controller's, made when it is first needed.
    pub fn index(&self) -> Index {
        Index::new(&self.config.settings.index_url, Some(&self.id))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Tells the other threads that a topic has changed.
    pub fn announce(&self, state: &mut State, topic: &str) {
        for (topics, has_news) in state.changed_topics.iter_mut().zip(&self.has_news) {
            if !topics.contains(topic) {
                topics.insert(topic.to_owned());
            }
            has_news.store(true, Ordering::Release);
        }
        self.work.notify_all();
        self.changed.notify_all();
    }

    pub fn take_news(&self, post: Post) -> bool {
        let has_news = &self.has_news[post.at()];
        has_news.load(Ordering::Relaxed) && has_news.swap(false, Ordering::Acquire)
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = self.lock();
        state.phase = phase;
        self.announce(&mut state, "");
    }

    /// Ends the controller.
    pub fn fail(&self, error: Error) {
        self.lock().failure.get_or_insert(error);
    }

    pub fn failure(&self) -> Option<Error> {
        self.lock().failure.clone()
    }

    /// Waits out `pause`, unless `wakes` comes true. Returns false once the pipeline is closing.
    pub fn rest(&self, pause: Duration, wakes: impl Fn(&State) -> bool) -> bool {
        let mut state = self.lock();
        self.changed.wait_while_for(&mut state, |state| state.phase < Phase::Close && !wakes(state), pause);
        state.phase < Phase::Close
    }

    pub fn set_control_error(&self, error: Option<String>) {
        self.lock().control_error = error;
    }

    pub fn set_index_error(&self, error: Option<Error>) {
        self.lock().index_error = error;
    }

    /// Takes in a topic's ledger, unless a newer one is known.
    pub fn adopt(&self, name: &str, ledger: TopicLedger) {
        self.adopt_locked(&mut self.lock(), name, &ledger);
    }

    /// The answer to a [`super::AskToBootstrap`].
    pub fn bootstrapped(&self, name: &str, ledger: TopicLedger) {
        let mut state = self.lock();
        self.adopt_locked(&mut state, name, &ledger);
        if let Some(topic) = state.topics.get_mut(name) {
            topic.bootstrap = Bootstrap::Done;
        }
        self.announce(&mut state, name);
    }

    pub fn adopt_locked(&self, state: &mut State, name: &str, ledger: &TopicLedger) {
        let known = state.topics.get(name).map(|topic| topic.ledger.revision);
        if known
            .or(state.removed.get(name).map(|(revision, _)| *revision))
            .is_some_and(|known| known >= ledger.revision)
        {
            return;
        }
        if ledger.is_wanted(self.config.selects(name)) {
            let settings = self.config.topic(name, &ledger.overrides);
            match state.topics.get_mut(name) {
                Some(topic) => topic.adopt(ledger.clone(), settings),
                None => {
                    let (_, assigned) = state.removed.remove(name).unwrap_or_default();
                    state
                        .topics
                        .insert(name.to_owned(), Topic { assigned, ..Topic::new(settings, ledger.clone()) });
                }
            }
            state.wants_survey |= known.is_none() || ledger.log.is_none();
        } else if let Some(topic) = state.topics.remove(name) {
            state.removed.insert(name.to_owned(), (ledger.revision, topic.assigned));
        } else {
            return;
        }
        self.admit_backfills(state);
        self.announce(state, name);
    }

    /// Lets topics backfill up to the cap, by priority and then by the age of their gaps. The rest wait their turn.
    pub fn admit_backfills(&self, state: &mut State) {
        let opened_ms = |topic: &Topic| {
            topic.owned.values().filter_map(|owned| Some(owned.ledger.gaps.first()?.opened_ms)).min()
        };
        let running = state.topics.iter().filter(|(_, topic)| topic.is_running());
        let mut waiting = Vec::from_iter(running.filter_map(|(name, topic)| {
            Some((!topic.may_backfill, Reverse(topic.settings.priority), opened_ms(topic)?, name.clone()))
        }));
        waiting.sort();
        waiting.truncate(self.config.settings.max_backfills.map_or(usize::MAX, |cap| cap as usize));
        let mut changed = Vec::new();
        for (name, topic) in &mut state.topics {
            let may_backfill = waiting.iter().any(|(.., admitted)| admitted == name);
            if std::mem::replace(&mut topic.may_backfill, may_backfill) != may_backfill {
                topic.backfill.restart();
                changed.push(name.clone());
            }
        }
        changed.iter().for_each(|name| self.announce(state, name));
    }
}
