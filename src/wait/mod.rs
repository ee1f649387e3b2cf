//! Waits until a write is readable. `freshet wait` and `GET /wait` both come here.
//!
//! It goes by the committed ledger alone, so it needs no controller's help and costs the writers nothing.

mod aim;
mod goal;
mod request;
mod search;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::aim::Aim;
use self::goal::Goal;
pub use self::request::{Request, parse_offset, parse_timeout};
pub use self::search::SearchGoals;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Response, Result};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::group::{Reason, Standing};
use crate::policy::ledger::view::LedgerView;

/// The least time between two readings of the ledger, however many wait.
const INTERVAL: Duration = Duration::from_millis(4);
/// After reading a large ledger, waiters pause for this many times as long as the reading took.
const REST: u32 = 3;
/// How much longer than its timeout a wait may take to connect and to look once.
pub const OVERRUN: Duration = Duration::from_secs(4);
/// The time between two looks at the search indexes, which waiters do not share.
const SEARCH_INTERVAL: Duration = Duration::from_millis(25);
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

const WAIT_AGAIN: &str = "Wait again, or see `freshet status`";

pub fn no_answer() -> Error {
    Error::outage("Kafka or the index does not answer", WAIT_AGAIN)
}

/// Any number of threads may wait through one of these. They share its readings of the ledger.
pub struct Waiter {
    config: Arc<Config>,
    ledger: Mutex<LedgerReader>,
    aim: Aim,
}

struct LedgerReader {
    index: Index,
    /// The last reading, with when it began.
    last: Option<(Instant, Arc<LedgerView>)>,
    next_at: Instant,
}

impl Waiter {
    pub fn new(config: &Arc<Config>) -> Self {
        let index = Index::for_command(config);
        Self {
            config: config.clone(),
            ledger: Mutex::new(LedgerReader { index, last: None, next_at: Instant::now() }),
            aim: Aim::new(config),
        }
    }

    /// Like [`Self::wait`], but it returns in time even if a request to Kafka or the index hangs.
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
        Self::look_until_arrived(request, began, || self.look(request, &mut goal, &mut since))?;
        if !request.covers_search {
            return Ok(());
        }
        let mut goals = None;
        Self::look_until_arrived(request, began, || self.look_at_search(request, &mut goals))
    }

    /// `look` returns what is still waited for, or `None` once nothing is.
    fn look_until_arrived(
        request: &Request,
        began: Instant,
        mut look: impl FnMut() -> Result<Option<String>>,
    ) -> Result<()> {
        loop {
            let waiting = match look() {
                Ok(None) => return Ok(()),
                Ok(Some(cause)) => cause,
                Err(error) if error.response() == Response::Retry => {
                    std::thread::sleep(OUTAGE_PAUSE.min(request.timeout.saturating_sub(began.elapsed())));
                    error.cause
                }
                Err(error) => return Err(error),
            };
            if began.elapsed() >= request.timeout {
                let cause =
                    format!("not readable after {}: {waiting}", humantime::format_duration(request.timeout));
                return Err(Error::outage(cause, WAIT_AGAIN));
            }
        }
    }

    fn look(
        &self,
        request: &Request,
        goal: &mut Option<Goal>,
        since: &mut Instant,
    ) -> Result<Option<String>> {
        let view = self.read_ledger(since)?;
        let goal = match goal {
            Some(goal) => goal,
            None => goal.insert(self.aim.goal_of(request, &view)?),
        };
        let awaited = goal.awaited(&view)?;
        if awaited.is_none() {
            self.check_dead_letters(goal, &view)?;
            if let Some(standing) = goal.doubtful_group(&view) {
                self.check_complete(standing)?;
            }
        }
        Ok(awaited)
    }

    fn look_at_search(&self, request: &Request, goals: &mut Option<SearchGoals>) -> Result<Option<String>> {
        let goals = match goals {
            Some(goals) => {
                std::thread::sleep(SEARCH_INTERVAL);
                goals
            }
            None => goals.insert(SearchGoals::of_topics(
                &mut self.ledger.lock().index,
                &self.config,
                &request.topics,
            )?),
        };
        goals.awaited(&mut self.ledger.lock().index)
    }

    /// Returns a reading of the ledger that began after `since`, and sets `since` to when it began. It may be one that
    /// another waiter has made.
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

    /// Fails if the group has passed a transaction without all of its changes, as it does when it is unblocked or a
    /// dead letter is discarded.
    fn check_complete(&self, standing: &Standing) -> Result<()> {
        let view = self.ledger.lock().index.read(|tx| tx.ledger().view())?;
        if view.inconsistency(standing).contains(&Reason::Incomplete) {
            return Err(Error::conflict(Reason::Incomplete.cause(), "See `freshet status`"));
        }
        Ok(())
    }

    /// Fails if a record that is waited for is a dead letter. The ledger's head is past it, but its change is not in the
    /// table.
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
