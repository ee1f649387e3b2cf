//! The scheduler itself: it routes each event to its topic, and keeps what is derived from topics up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::{Activity, JobKind, PEEKERS, Worker};
use super::admission::Admission;
use super::agenda::{Agenda, Due};
use super::complete::Completion;
use super::controller::{ControllerState, Phase};
use super::due::{self, Rules};
use super::effects::{Effects, Report, Thread};
use super::event::{Event, KafkaTopic};
use super::group::{Context, Groups};
use super::hand_out::HandOut;
use super::job::{Job, Next, Outcome};
use super::lanes::{LanePlan, ReaderNews};
use super::memory::Memory;
use super::news::{News, has_room};
use super::now::Now;
use super::partition::End;
use super::queue::Generation;
use super::reader::ReaderId;
use super::topic::{Exit, Topic};
use super::view::View;
use super::{jump, outage};
use crate::model::{ErrorKind, LaneKind, Offset, Result};
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::ledger::view::LedgerView;

/// How long a topic that has given its memory up waits before it reads again.
const RELEASE_PAUSE: Duration = Duration::from_secs(3);
/// The scan window's rules count on one report a second.
const WINDOW_REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Scheduler {
    controller: ControllerState,
    topics: BTreeMap<String, Topic>,
    /// The topics that are applied in whole transactions.
    groups: Groups,
    /// The topics that have changed since they were last refreshed. Empty between calls.
    changed: BTreeSet<String>,

    // These four are derived from `topics`, in `refresh`.
    agenda: Agenda,
    admission: Admission,
    memory: Memory,
    news: News,

    /// How many jobs of each kind are running, over all topics.
    running: BTreeMap<JobKind, usize>,
    /// When the last backfill transaction ended. Chunks that the head read before then go first.
    backfilled_at: Instant,
    report_windows_at: Instant,
    wants_rejoin: bool,
    effects: Effects,
}

impl Scheduler {
    pub fn new(controller: ControllerState, now: Now) -> Self {
        let config = controller.config.clone();
        let mut scheduler = Self {
            controller,
            topics: BTreeMap::new(),
            groups: Groups::default(),
            changed: BTreeSet::new(),
            agenda: Agenda::default(),
            admission: Admission::new(config.settings.max_backfills),
            memory: Memory::new(config.settings.budget),
            news: News::new(config.settings.readers),
            running: BTreeMap::new(),
            backfilled_at: now.at,
            report_windows_at: now.at,
            wants_rejoin: false,
            effects: Effects::default(),
        };
        // A topic that is named has a lag from the start, before Kafka or the index has answered.
        for name in config.named_topics() {
            scheduler.take_ledger(&name, &TopicLedger::default(), now);
        }
        scheduler.refresh_changed(now);
        scheduler
    }

    /// Takes in something that has happened.
    pub fn step(&mut self, event: Event, now: Now) {
        match event {
            Event::LedgerRead { view, began } => self.ledger_read(view, began, now),
            Event::TopicChanged { topic, ledger } => self.take_ledger(&topic, &ledger, now),
            Event::Reloaded => self.reloaded(now),
            Event::TopicsListed { asked, others } => self.topics_listed(&asked, &others, now),
            Event::TopicMeasured { topic, metadata } => {
                if let Some(topic) = self.change(&topic) {
                    topic.measured = Some(metadata);
                }
            }
            Event::EndsSeen(ends) => self.ends_seen(&ends, now),
            Event::Assigned { partitions, subscribed } => {
                for (name, partition) in partitions {
                    if let Some(topic) = self.change(&name) {
                        topic.grant(partition);
                    }
                }
                self.controller.joined = subscribed.into_iter().collect();
            }
            Event::Revoked(partitions) => {
                for (name, partition) in partitions {
                    if let Some(topic) = self.change(&name) {
                        topic.revoke(partition);
                    }
                }
                self.controller.joined.clear();
            }
            Event::Read { topic: name, reader, generation, mut chunk, halt } => {
                self.changed.insert(name.clone());
                if let Some(topic) = self.topics.get_mut(&name)
                    && topic.queue(reader.lane).generation() == generation
                {
                    if reader.lane == LaneKind::Head
                        && let Some(member) = &topic.member
                        && let Some(chunk) = &mut chunk
                    {
                        self.groups.take_marks(&member.leader, &name, chunk, now);
                    }
                    if chunk.as_ref().is_some_and(|chunk| chunk.has_snapshot_rows) {
                        topic.indexes.snapshot_ends_at = now.at + self.controller.tuning.snapshot_pause;
                    }
                    topic.take_read(reader.lane, chunk, halt);
                }
            }
            Event::JobEnded { job, result } => self.job_ended(*job, *result, now),
            Event::Tried { topic: None, activity, result } => {
                self.effects.record_try(&mut self.controller.outages, None, activity, result, now);
            }
            Event::Tried { topic: Some(name), activity, result } => {
                if let Some(topic) = self.topics.get_mut(&name) {
                    self.effects.record_try(&mut topic.outages, Some(&name), activity, result, now);
                    self.changed.insert(name);
                }
            }
            // Its run ends with the first backlog, and the indexes must be there by then.
            Event::StopsWhenCaughtUp => self.controller.tuning.snapshot_pause = Duration::ZERO,
            Event::Tick => self.tick(now),
            Event::Entered(phase) => {
                self.controller.phase = phase;
                self.changed.extend(self.topics.keys().cloned());
                self.effects.wake.extend(Worker::ALL.map(Thread::Worker));
                self.effects.wake.extend([Thread::Discovery, Thread::Membership]);
                self.wake_readers();
            }
            Event::Failed(error) => {
                self.controller.failure.get_or_insert(error);
            }
        }
        self.refresh_changed(now);
    }

    /// The job that a free worker should do.
    pub fn next_job(&mut self, worker: Worker, now: Now) -> Next {
        loop {
            let may_start = |kind, name: &str| self.may_start(kind, name, now);
            let waiting: Vec<(Due, &str)> = self.agenda.earliest(worker, may_start).collect();
            let ready = waiting.iter().filter(|(due, _)| due.at <= now.at);
            let Some(&(due, name)) = ready.min_by_key(|(due, _)| self.deadline(*due)) else {
                let next_at = waiting.iter().map(|(due, _)| due.at).min();
                if !self.is_done(worker) {
                    return Next::Wait(next_at);
                }
                self.effects.wake.insert(Thread::Worker(worker));
                return Next::Done;
            };
            let name = name.to_owned();
            let job = self.hand_out(&name, due.kind, now);
            self.refresh_changed(now);
            if let Some(job) = job {
                // This thread may have been the one that was watching the clock for its pool.
                self.effects.wake.insert(Thread::Worker(worker));
                return Next::Run(Box::new(job));
            }
        }
    }

    /// What has changed for a reader. Each change is given once.
    pub fn take_news(&mut self, reader: ReaderId) -> ReaderNews {
        let changed = self.news.take(reader).into_iter();
        let plans = changed.map(|name| {
            let plan = self.plan(&name, reader);
            (name, plan)
        });
        ReaderNews {
            should_stop: self.controller.phase >= Phase::StopReading,
            is_gated: self.memory.is_exhausted(reader.lane),
            plans: plans.collect(),
        }
    }

    /// Whether a topic may have one more pending dead letter. If so, it is counted from now on.
    pub fn reserve_dead_letter(
        &mut self,
        name: &str,
        lane: LaneKind,
        generation: Generation,
        record: (i32, Offset),
    ) -> bool {
        let Some(topic) = self.topics.get_mut(name) else { return true };
        // What an older generation reads is thrown away, and must take no room.
        topic.queue(lane).generation() != generation
            || topic.dead_letters.reserve(record, topic.settings.max_dead_letters.unwrap_or(0))
    }

    /// Whether this controller has been fenced since the last call, and so must leave its group and join again.
    pub fn take_rejoin(&mut self) -> bool {
        std::mem::take(&mut self.wants_rejoin)
    }

    /// To be called after each of the methods above.
    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.controller, &self.topics, &self.groups, &self.memory)
    }

    /// Every change to a topic goes through here, or marks the topic itself.
    fn change(&mut self, name: &str) -> Option<&mut Topic> {
        let topic = self.topics.get_mut(name)?;
        self.changed.insert(name.to_owned());
        Some(topic)
    }

    fn ledger_read(&mut self, view: Arc<LedgerView>, began: Instant, now: Now) {
        let absent = TopicLedger::default();
        let read = |name: &str| view.topics.get(name).map_or(&absent, |topic| &topic.ledger);
        let mut gone_back = Vec::new();
        for (name, topic) in &mut self.topics {
            if topic.has_gone_back(read(name), began) {
                topic.register_again();
                gone_back.push(name.clone());
            }
        }
        for name in gone_back {
            self.replace_ledger(&name, read(&name), now);
            self.effects.wake.insert(Thread::Discovery);
            self.effects.reports.push(Report::WentBack { topic: name });
        }
        for (name, topic) in &view.topics {
            self.take_ledger(name, &topic.ledger, now);
        }
        self.controller.rates.observe(&view, now.ms);
        self.controller.ledger = view;
        if !self.controller.has_read_ledger {
            self.controller.has_read_ledger = true;
            self.effects.wake.insert(Thread::Discovery);
        }
    }

    /// Works out each topic's settings again. As after a restart, one that has failed gets another try, but only if
    /// its settings have changed.
    fn reloaded(&mut self, now: Now) {
        let stored = self.controller.ledger.clone();
        let named = self.controller.config.named_topics();
        let names: BTreeSet<String> =
            self.topics.keys().chain(stored.topics.keys()).cloned().chain(named).collect();
        for name in names {
            let old_settings = self.topics.get(&name).map(|topic| topic.settings.clone());
            let ledger = self.newest_ledger(&name);
            self.replace_ledger(&name, &ledger, now);
            if let Some(topic) = self.topics.get_mut(&name)
                && ledger.failure.is_some()
                && old_settings.is_some_and(|old| old != topic.settings)
            {
                topic.register_again();
            }
        }
        self.effects.wake.insert(Thread::Discovery);
    }

    /// Takes in a topic's ledger, unless one as new is known.
    fn take_ledger(&mut self, name: &str, ledger: &TopicLedger, now: Now) {
        if self.topics.get(name).is_none_or(|known| known.ledger.revision < ledger.revision) {
            self.replace_ledger(name, ledger, now);
        }
    }

    fn replace_ledger(&mut self, name: &str, ledger: &TopicLedger, now: Now) {
        let config = &self.controller.config;
        let is_wanted = ledger.is_wanted(config.selects(name) || self.groups.has_leader(name));
        if !is_wanted && !self.topics.contains_key(name) {
            return;
        }
        let settings = config.topic(name, &ledger.overrides);
        let new_topic = || Topic::new(settings.clone(), self.controller.tuning, now);
        let topic = self.topics.entry(name.to_owned()).or_insert_with(new_topic);
        let was_wanted = topic.is_wanted;
        let old_leader = topic.named_leader();
        let was_reset = !topic.ledger.log.is_none() && ledger.log.is_none();
        topic.take_ledger(ledger.clone(), settings, is_wanted, now);
        if is_wanted && (!was_wanted || was_reset) {
            self.effects.wake.insert(Thread::Discovery);
        }
        self.controller.topic_count =
            self.controller.topic_count + usize::from(is_wanted) - usize::from(was_wanted);
        self.changed.insert(name.to_owned());
        self.regroup(name, old_leader, now);
    }

    /// Follows a change in the transaction topic that a topic names. That one is read as long as any topic names it.
    fn regroup(&mut self, name: &str, old_leader: Option<String>, now: Now) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let new_leader = topic.named_leader();
        let has_moved = new_leader != old_leader;
        if has_moved {
            self.groups.move_topic(name, old_leader.as_deref(), new_leader.as_deref());
        }
        let is_leader = topic.is_wanted && self.groups.has_leader(name);
        topic.join(name, if is_leader { Some(name) } else { new_leader.as_deref() });
        if !has_moved {
            return;
        }
        for leader in old_leader.into_iter().chain(new_leader) {
            self.replace_ledger(&leader, &self.newest_ledger(&leader), now);
        }
    }

    fn newest_ledger(&self, name: &str) -> TopicLedger {
        match self.topics.get(name) {
            Some(topic) => topic.ledger.clone(),
            None => self.controller.ledger.ledger_of(name),
        }
    }

    /// The groups, and the rest of the scheduler for them to work on.
    fn groups_in_context(&mut self, now: Now) -> (&mut Groups, Context<'_>) {
        let Self { groups, topics, controller, memory, effects, changed, .. } = self;
        (groups, Context { topics, controller, memory, effects, changed, now })
    }

    fn topics_listed(
        &mut self,
        asked: &BTreeMap<String, Option<KafkaTopic>>,
        others: &BTreeSet<String>,
        now: Now,
    ) {
        for name in asked.keys() {
            // If the ledger has it, this controller knows already whether it is wanted.
            if !self.topics.contains_key(name) && !self.controller.ledger.topics.contains_key(name) {
                self.take_ledger(name, &TopicLedger::default(), now);
            }
        }
        for (name, topic) in self.topics.iter_mut().filter(|(_, topic)| topic.is_wanted) {
            let listed = if others.contains(name) { Some(&None) } else { asked.get(name) };
            let result = if listed.is_some() { Ok(()) } else { Err(outage::missing_topic(name)) };
            self.effects.record_try(&mut topic.outages, Some(name), Activity::FindTopic, result, now);
            let kafka = listed.and_then(|kafka| kafka.as_ref().or(topic.kafka.as_ref())).cloned();
            if topic.is_in_kafka != listed.is_some() || topic.kafka != kafka {
                topic.is_in_kafka = listed.is_some();
                topic.kafka = kafka;
                self.changed.insert(name.clone());
            }
        }
        self.controller.has_listed_topics = true;
        if !self.groups.is_empty() {
            self.controller.listed_ms = now.ms;
            self.controller.listed = asked.keys().chain(others).cloned().collect();
            self.changed.extend(self.groups.leaders().cloned());
        }
    }

    fn ends_seen(&mut self, ends: &BTreeMap<String, BTreeMap<i32, End>>, now: Now) {
        let none = BTreeMap::new();
        for (name, topic) in &mut self.topics {
            let Some(kafka) = &topic.kafka else { continue };
            // The offsets of a topic that was made again say nothing about the one in the ledger.
            if topic.ledger.check_identity(name, kafka.id.as_deref(), kafka.partitions).is_err() {
                self.effects.record_try(&mut topic.outages, Some(name), Activity::AskEnds, Ok(()), now);
                continue;
            }
            let ends = ends.get(name).unwrap_or(&none);
            let result = outage::check_answered(name, kafka.partitions, ends);
            self.effects.record_try(&mut topic.outages, Some(name), Activity::AskEnds, result, now);
            for (&partition, &end) in ends {
                topic.see_end(partition, end, now);
            }
            self.changed.insert(name.clone());
        }
    }

    fn job_ended(&mut self, mut job: Job, mut result: Result<Outcome>, now: Now) {
        let kind = job.task.kind();
        let name = job.topic.clone();
        self.running.entry(kind).and_modify(|count| *count -= 1);
        if kind == JobKind::Write(LaneKind::Backfill) {
            self.backfilled_at = now.at;
        }
        // Others may have been waiting for a jump decision, or for their group to be free.
        if kind == JobKind::Jump || self.groups.is_any_busy() {
            self.effects.wake.extend([Worker::Writer, Worker::DeadLetterSender].map(Thread::Worker));
        }
        self.changed.insert(name.clone());
        let has_failed_cut = kind == JobKind::Cut && result.is_err();
        let leader = job.leader.clone();
        if leader.is_some()
            && let Ok(outcome) = &mut result
        {
            let (groups, mut context) = self.groups_in_context(now);
            groups.take_outcome(&mut job, outcome, &mut context);
        }
        let Some(topic) = self.topics.get_mut(&name) else { return };
        let is_obsolete =
            topic.running.extract_if(.., |running| running.kind == kind).any(|job| job.is_obsolete);
        let ledger = result.as_ref().ok().and_then(|outcome| outcome.topic.clone());
        if !topic.is_wanted {
            self.effects.reports.push(Report::Departed { topic: name.clone() });
        }
        let completion =
            Completion { topic, controller: &mut self.controller, effects: &mut self.effects, now };
        match result {
            _ if is_obsolete => {}
            Ok(outcome) => completion.succeed(job, outcome),
            // The segments are the next owner's to archive.
            Err(error) if error.kind == ErrorKind::Fenced && !kind.is_exclusive() => {}
            Err(error) if error.kind == ErrorKind::Fenced => {
                if completion.fenced(&job, error) {
                    self.wants_rejoin = true;
                    self.effects.wake.insert(Thread::Membership);
                    // A member's partitions go with its leader's.
                    if let Some(leader) = leader.as_ref().and_then(|leader| self.change(leader)) {
                        leader.revoke(0);
                    }
                }
            }
            Err(error) => completion.fail(job, error),
        }
        if has_failed_cut {
            let (groups, mut context) = self.groups_in_context(now);
            groups.forget_cut(&name, &mut context);
        }
        if let Some(ledger) = ledger {
            self.take_ledger(&name, &ledger, now);
        }
    }

    fn tick(&mut self, now: Now) {
        self.changed.extend(self.news.waiting().cloned());
        if now.at < self.report_windows_at {
            return;
        }
        self.report_windows_at = (self.report_windows_at + WINDOW_REPORT_INTERVAL).max(now.at);
        for (name, topic) in self.topics.iter_mut().filter(|(_, topic)| topic.is_wanted) {
            let Some(rules) = topic.own_window() else { continue };
            let reaction = topic.window.report(self.memory.usage(topic, now.at), now.ms);
            if reaction.reason.is_some() || reaction.crossed_band {
                self.effects.reports.push(Report::WindowReacted { topic: name.clone(), reaction });
            }
            let has_room = has_room(topic, LaneKind::Head, &self.memory, now);
            topic.window.update(&topic.head_progress(), has_room, rules, now.at);
            if topic.window.paused_lanes() > 0 {
                self.changed.insert(name.clone());
            }
        }
    }

    /// The three rules by which a job that is due still waits for other topics.
    fn may_start(&self, kind: JobKind, name: &str, now: Now) -> bool {
        let running = |kind| self.running.get(&kind).copied().unwrap_or(0);
        // Each of a group's jobs must see its members' ledgers as the last one left them.
        if !self.groups.is_empty()
            && kind.is_exclusive()
            && let Some(member) = &self.topics[name].member
        {
            return self.groups.get(&member.leader).is_none_or(|group| !group.is_busy);
        }
        // One decision at a time, or two topics could both pass the cap on backfills.
        if kind == JobKind::Jump {
            return self.controller.config.settings.max_backfills.is_none() || running(JobKind::Jump) == 0;
        }
        // A busy topic would never be free for a peek, so its other jobs stand back. They do so only while a
        // peeker is free, and thus never wait for another topic's peek.
        let is_peek = |due: &Due| due.kind == JobKind::Peek && due.at <= now.at;
        let stands_back = kind != JobKind::Peek
            && kind.is_exclusive()
            && running(JobKind::Peek) < PEEKERS
            && self.agenda.of_topic(name).iter().any(is_peek);
        !stands_back
    }

    fn deadline(&self, due: Due) -> Instant {
        if due.kind == JobKind::Write(LaneKind::Backfill) { due.at.max(self.backfilled_at) } else { due.at }
    }

    fn is_done(&self, worker: Worker) -> bool {
        let is_left = |is_counted: fn(JobKind) -> bool| {
            let running = self.running.iter().filter(|(_, count)| **count > 0).map(|(kind, _)| *kind);
            self.agenda.kinds().chain(running).any(is_counted)
        };
        let phase = self.controller.phase;
        match worker {
            _ if phase == Phase::Close => true,
            Worker::Peeker | Worker::IndexBuilder => phase > Phase::Run,
            Worker::Writer | Worker::DeadLetterSender => {
                phase >= Phase::Drain && !is_left(JobKind::is_exclusive)
            }
            Worker::Archiver => phase >= Phase::Archive && !is_left(|kind| kind == JobKind::Archive),
        }
    }

    fn hand_out(&mut self, name: &str, kind: JobKind, now: Now) -> Option<Job> {
        let controller = &self.controller;
        let is_capped = kind == JobKind::Jump && controller.config.settings.max_backfills.is_some();
        let other_backfills =
            if is_capped { jump::other_backfills(&self.topics, &controller.ledger, name, now.ms) } else { 0 };
        self.changed.insert(name.to_owned());
        if kind == JobKind::Peek {
            // Jobs that stood back for a peek may start now.
            self.effects.wake.extend([Worker::Writer, Worker::DeadLetterSender].map(Thread::Worker));
        }
        let job = if kind == JobKind::Cut {
            let (groups, mut context) = self.groups_in_context(now);
            groups.cut_job(name, &mut context)?
        } else {
            HandOut { name, topic: self.topics.get_mut(name)?, controller, other_backfills, now }.job(kind)?
        };
        *self.running.entry(kind).or_default() += 1;
        Some(job)
    }

    fn plan(&self, name: &str, reader: ReaderId) -> Option<LanePlan> {
        let topic = &self.topics[name];
        let lanes = topic.lanes_of(reader);
        if lanes.is_empty() {
            return None;
        }
        let settings = &self.controller.config.settings;
        Some(LanePlan {
            generation: topic.queue(reader.lane).generation(),
            number: topic.ledger.log,
            settings: topic.settings.clone(),
            shapes: topic.shapes.clone(),
            refused: topic.refused.clone(),
            needs_marks: topic.member.is_some() && reader.lane == LaneKind::Head,
            max_chunk_bytes: settings.budget.chunk(self.controller.topic_count, settings.readers),
            has_room: self.news.has_room(name, reader.lane),
            lanes,
        })
    }

    fn wake_readers(&mut self) {
        let readers = ReaderId::all(self.controller.config.settings.readers);
        self.effects.wake.extend(readers.map(Thread::Reader));
    }

    /// Refreshes the topics that have changed, and those that their changes bear on.
    fn refresh_changed(&mut self, now: Now) {
        let (groups, mut context) = self.groups_in_context(now);
        groups.refresh_changed(&mut context);
        loop {
            while let Some(name) = self.changed.pop_first() {
                self.refresh(&name, now);
            }
            if let Some(name) = self.admission.admit_next() {
                self.changed.insert(name);
            } else if let Some((name, lane)) = self.memory.queue_to_release(&self.topics, now.at) {
                if let Some(topic) = self.change(&name) {
                    topic.release_memory(lane, now.at + RELEASE_PAUSE);
                }
                self.effects.reports.push(Report::MemoryReleased { topic: name });
            } else {
                break;
            }
        }
        self.wake_finished_workers();
    }

    /// Wakes the workers that have nothing left to do, so that they end. That can happen with no job ending, as
    /// when a topic is removed during a stop.
    fn wake_finished_workers(&mut self) {
        for worker in Worker::ALL {
            if self.is_done(worker) {
                self.effects.wake.insert(Thread::Worker(worker));
            }
        }
    }

    /// Works out again everything that follows from one topic's state. Its cost does not depend on how many
    /// idle topics there are.
    fn refresh(&mut self, name: &str, now: Now) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        self.admission.update(name, topic);
        if topic.may_backfill != self.admission.is_admitted(name) {
            topic.may_backfill = self.admission.is_admitted(name);
            topic.restart(LaneKind::Backfill);
        }
        jump::check(topic, now);

        let old_share = self.memory.share();
        let was_exhausted = LaneKind::BOTH.map(|lane| self.memory.is_exhausted(lane));
        self.memory.update(name, topic);
        if let Some(rules) = topic.own_window()
            && (topic.window.applied_ms(Some(rules)).is_some() || topic.window.paused_lanes() > 0)
        {
            let has_room = has_room(topic, LaneKind::Head, &self.memory, now);
            topic.window.update(&topic.head_progress(), has_room, rules, now.at);
        }

        due::record_needs(topic, now.at);
        let rules = Rules { controller: &self.controller, memory: &self.memory };
        if topic.exit.is_none() && rules.should_give_up(topic) {
            topic.exit = Some(Exit::GaveUp);
        }
        outage::drop_ended(topic);
        let workers = self.agenda.set(name, rules.jobs(topic), now.at);
        self.effects.wake.extend(workers.into_iter().map(Thread::Worker));
        self.news.update(name, topic, &self.memory, now, &mut self.effects);

        if self.memory.share() > old_share {
            self.changed.extend(self.news.waiting().cloned());
        }
        if was_exhausted != LaneKind::BOTH.map(|lane| self.memory.is_exhausted(lane)) {
            self.changed.extend(self.memory.holders().cloned());
            self.wake_readers();
        }
    }
}
