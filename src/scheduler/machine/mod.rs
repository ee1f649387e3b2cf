//! The scheduler itself: it routes each event to its topic, and keeps what is derived from topics up to date.

mod jobs;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::activity::{JobKind, Worker};
use super::admission::Admission;
use super::agenda::Agenda;
use super::batch::Chunk;
use super::controller::{ControllerState, Phase};
use super::due::{self, Rules};
use super::effects::{Effects, Report, Thread};
use super::event::Event;
use super::group::{Context, Groups};
use super::lanes::{LanePlan, ReaderId, ReaderNews};
use super::memory::Memory;
use super::news::News;
use super::now::Now;
use super::queue::Generation;
use super::topic::{Exit, Topic};
use super::view::View;
use super::{jump, outage};
use crate::config::WindowRules;
use crate::model::{Error, LaneKind, Offset};
use crate::policy::ledger::topic::TopicLedger;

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
            Event::Read { topic, lane, generation, chunk, halt } => {
                if self.change(&topic).is_some_and(|topic| topic.queue(lane).generation() == generation) {
                    self.take_read(&topic, lane, chunk, halt, now);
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
            Event::StopsWhenCaughtUp => self.controller.stops_when_caught_up = true,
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
        // A record that an older generation has read is thrown away, so it is allowed and not counted.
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
        View {
            controller: &self.controller,
            all_topics: &self.topics,
            groups: &self.groups,
            memory: &self.memory,
        }
    }

    /// Marks a topic for refreshing, and returns it. Code that changes a topic in another way must add it to
    /// `changed` itself.
    fn change(&mut self, name: &str) -> Option<&mut Topic> {
        let topic = self.topics.get_mut(name)?;
        self.changed.insert(name.to_owned());
        Some(topic)
    }

    /// The groups, and the rest of the scheduler for them to work on.
    fn groups_in_context(&mut self, now: Now) -> (&mut Groups, Context<'_>) {
        let Self { groups, topics, controller, memory, effects, changed, .. } = self;
        (groups, Context { topics, controller, memory, effects, changed, now })
    }

    fn take_read(&mut self, name: &str, lane: LaneKind, chunk: Option<Chunk>, halt: Option<Error>, now: Now) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        if topic.halt.is_none() {
            topic.halt = halt;
        }
        let Some(mut chunk) = chunk else { return };
        if lane == LaneKind::Head {
            if let Some(leader) = topic.leader() {
                self.groups.take_marks(leader, name, &mut chunk, now);
            }
            // `--until-caught-up` ends once the indexes are built, so there they must not wait for a snapshot.
            if chunk.has_snapshot_rows && !self.controller.stops_when_caught_up {
                topic.indexes.hear_snapshot(now.at, self.controller.tuning.snapshot_pause);
            }
            for (&partition, &time) in &chunk.lane_times {
                topic.window.set_time(partition, time, chunk.read_at);
            }
        }
        topic.queue_mut(lane).push(chunk);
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
            update_window(topic, rules, &self.memory, now);
            if topic.window.paused_lanes() > 0 {
                self.changed.insert(name.clone());
            }
        }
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
            kafka_id: topic.ledger.kafka_id.clone(),
            settings: topic.settings.clone(),
            shapes: topic.shapes.clone(),
            refused: topic.refused.clone(),
            needs_marks: topic.member_for(reader.lane).is_some(),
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
            && (topic.window.applied_ms(rules).is_some() || topic.window.paused_lanes() > 0)
        {
            update_window(topic, rules, &self.memory, now);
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

/// Decides anew which of a topic's head lanes its scan window pauses.
fn update_window(topic: &mut Topic, rules: WindowRules, memory: &Memory, now: Now) {
    let has_room = memory.has_room(topic, LaneKind::Head, now.at);
    topic.window.update(&topic.head_progress(), has_room, rules, now.at);
}
