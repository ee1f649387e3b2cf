//! The scheduler behind its lock, which is where a controller's threads meet.
//!
//! The lock is private to this file, and is held only for a call into the scheduler. Threads are woken and
//! reports are logged after it is released, so a blocked log pipe stalls only the thread that writes to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::bell::Bell;
use super::lag_history::LagHistory;
use super::reports;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Millis, Result};
use crate::scheduler::{
    Activity, ControllerState, Event, Job, Next, Now, Outcome, Phase, ReaderId, Report, Scheduler, Thread,
    View, Worker,
};
use crate::status::Status;
use crate::telemetry::now_ms;

pub struct Shared {
    pub config: Arc<Config>,
    /// This controller's name in the ledger.
    pub id: String,
    pub started_ms: Millis,
    pub lags: Mutex<LagHistory>,
    /// Removed topics whose metrics the lag sampler has yet to end.
    pub(super) departed: Mutex<Vec<String>>,
    /// Rings when the properties are to be read again at once.
    pub(super) hangup: Bell,
    scheduler: Mutex<Scheduler>,
    bells: BTreeMap<Thread, Bell>,
    is_closing: Mutex<bool>,
    closing: Condvar,
}

/// What came of asking for one job.
#[derive(PartialEq)]
pub(super) enum Waited {
    Worked,
    /// No job came in time.
    Idle,
    /// The controller is stopping, and has nothing more for this worker.
    Done,
}

fn now() -> Now {
    Now { at: Instant::now(), ms: now_ms() }
}

impl Shared {
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        let host =
            gethostname::gethostname().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let id = format!("{host:.36}-{}-{:04x}", std::process::id(), fastrand::u16(..));
        let started = now();
        let threads = (ReaderId::all(config.settings.readers).map(Thread::Reader))
            .chain(Worker::ALL.map(Thread::Worker))
            .chain([Thread::Discovery, Thread::Membership]);
        let controller = ControllerState::new(config.clone(), id.clone(), started.ms);
        Arc::new(Self {
            id,
            started_ms: started.ms,
            lags: Mutex::default(),
            departed: Mutex::default(),
            hangup: Bell::default(),
            scheduler: Mutex::new(Scheduler::new(controller, started)),
            bells: threads.map(|thread| (thread, Bell::default())).collect(),
            is_closing: Mutex::new(false),
            closing: Condvar::new(),
            config,
        })
    }

    /// A connection of this controller's, made when it is first needed.
    pub fn index(&self) -> Index {
        Index::new(&self.config.settings.index_url, Some(&self.id))
    }

    /// Asks the scheduler something. `ask` runs under the lock, so it must not wait or log.
    pub fn view<T>(&self, ask: impl FnOnce(View<'_>) -> T) -> T {
        ask(self.scheduler.lock().view())
    }

    pub fn ask_to_reload(&self) {
        self.hangup.ring();
    }

    pub fn status(&self) -> Status {
        self.view(|view| view.status(now_ms()))
    }

    /// Makes one call that changes the scheduler, and then carries out its effects.
    pub(super) fn call<T>(&self, call: impl FnOnce(&mut Scheduler, Now) -> T) -> T {
        let mut scheduler = self.scheduler.lock();
        let answer = call(&mut scheduler, now());
        let effects = scheduler.take_effects();
        drop(scheduler);
        for thread in effects.wake {
            self.bell(thread).ring();
        }
        for report in effects.reports {
            reports::emit(&report);
            if let Report::Departed { topic } = report {
                self.departed.lock().push(topic);
            }
        }
        answer
    }

    pub fn step(&self, event: Event) {
        self.call(|scheduler, now| scheduler.step(event, now));
    }

    /// Ends the controller.
    pub(super) fn fail(&self, error: Error) {
        self.step(Event::Failed(error));
    }

    /// Tells how one of the controller's own activities went. After a failure, returns when to try again.
    pub fn tried(&self, activity: Activity, result: Result<()>) -> Option<Instant> {
        self.call(|scheduler, now| {
            scheduler.step(Event::Tried { topic: None, activity, result }, now);
            scheduler.view().retry_at(activity)
        })
    }

    /// Tells how one of a topic's activities went.
    pub(super) fn tried_for(&self, topic: &str, activity: Activity, result: Result<()>) {
        self.step(Event::Tried { topic: Some(topic.to_owned()), activity, result });
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.step(Event::Entered(phase));
        if phase == Phase::Close {
            *self.is_closing.lock() = true;
            self.closing.notify_all();
        }
    }

    pub(super) fn bell(&self, thread: Thread) -> &Bell {
        &self.bells[&thread]
    }

    /// Sleeps, unless the controller closes. Returns whether it is still open.
    pub(super) fn pause(&self, duration: Duration) -> bool {
        let mut is_closing = self.is_closing.lock();
        self.closing.wait_while_for(&mut is_closing, |is_closing| !*is_closing, duration);
        !*is_closing
    }

    /// Waits up to `patience` for a job, has `perform` do it, and tells the scheduler how that went.
    pub(super) fn work_once(
        &self,
        worker: Worker,
        patience: Duration,
        perform: impl FnOnce(&mut Job) -> Result<Outcome>,
    ) -> Waited {
        let deadline = Instant::now() + patience;
        loop {
            match self.call(|scheduler, now| scheduler.next_job(worker, now)) {
                Next::Run(mut job) => {
                    let result = Box::new(perform(&mut job));
                    self.step(Event::JobEnded { job, result });
                    return Waited::Worked;
                }
                Next::Done => return Waited::Done,
                Next::Wait(_) if Instant::now() >= deadline => return Waited::Idle,
                Next::Wait(until) => {
                    let until = until.map_or(deadline, |until| until.min(deadline));
                    self.bell(Thread::Worker(worker)).wait_until(until);
                }
            }
        }
    }

    /// Does one job after another, until the controller stops.
    pub(super) fn work(&self, worker: Worker, mut perform: impl FnMut(&mut Job) -> Result<Outcome>) {
        while self.work_once(worker, Duration::from_secs(3600), &mut perform) != Waited::Done {}
    }
}
