//! The thread that keeps this controller in its consumer group.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::group_guard::GroupGuard;
use crate::index::Identity;
use crate::kafka::{Clients, GroupEvents, Member, Partition, Rebalanced};
use crate::model::{Offset, Response, Result};
use crate::pipeline::shared::Shared;
use crate::scheduler::{Activity, Event, Phase, Position, Thread};
use crate::telemetry::now_ms;

const POLL: Duration = Duration::from_millis(25);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Even when idle, one offset of each topic is committed this often, and others' commits are looked at.
const GUARD_INTERVAL: Duration = Duration::from_secs(3);
/// Commits are not waited for, so one may have failed. All offsets are committed again this often.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(10);
/// How long topics that are ready wait for others that are being registered, to spare rebalances.
const GATHERING: Duration = Duration::from_millis(500);
/// How long a member that is being replaced is given to leave.
const LEAVING: Duration = Duration::from_secs(5);

pub struct Membership {
    clients: Clients,
    member: Member,
    /// The generation of the credentials that `member` was made with.
    generation: u64,
    guard: GroupGuard,
    /// What the scheduler last asked for.
    wanted: Vec<String>,
    subscribed: Vec<String>,
    /// The group has yet to answer the subscription with an assignment.
    is_unanswered: bool,
    differs_since: Option<Instant>,
    /// Waiting for the group to take everything back.
    is_leaving: bool,
    committed: HashMap<Partition, Offset>,
    /// How many partitions each subscribed topic had at the last look.
    partition_counts: HashMap<String, i32>,
}

/// Something to do now and then.
struct Every {
    interval: Duration,
    next_at: Instant,
}

impl Every {
    fn new(interval: Duration) -> Self {
        Self { interval, next_at: Instant::now() }
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_at;
        if is_due {
            self.next_at = now + self.interval;
        }
        is_due
    }
}

impl Membership {
    pub fn new(shared: &Shared, clients: &Clients, identity: &Identity) -> Result<Self> {
        Ok(Self {
            clients: clients.clone(),
            generation: clients.credentials_generation(),
            member: clients.member()?,
            guard: GroupGuard::new(&identity.id, shared.started_ms, &shared.id),
            wanted: Vec::new(),
            subscribed: Vec::new(),
            is_unanswered: false,
            differs_since: None,
            is_leaving: false,
            committed: HashMap::new(),
            partition_counts: HashMap::new(),
        })
    }

    pub fn run(mut self, shared: &Shared) {
        if let Err(error) = self.serve(shared) {
            shared.fail(error);
        }
    }

    fn serve(&mut self, shared: &Shared) -> Result<()> {
        let mut guarding = Every::new(GUARD_INTERVAL);
        let mut committing = Every::new(COMMIT_INTERVAL);
        let mut recommitting = Every::new(RECOMMIT_INTERVAL);
        loop {
            if shared.bell(Thread::Membership).hear() {
                if shared.view(|view| view.phase() == Phase::Close) {
                    self.commit(shared, true);
                    return Ok(());
                }
                self.take_news(shared)?;
            }
            if guarding.is_due() {
                self.take_new_credentials(shared);
                self.guard_group(shared)?;
                self.renew_tags(shared);
            }
            self.subscribe(shared)?;
            let GroupEvents { changes, error } = self.member.poll(POLL);
            for change in changes {
                self.follow(shared, change);
            }
            if let Some(error) = error {
                if error.response() == Response::Stop {
                    return Err(error);
                }
                shared.tried(Activity::JoinGroup, Err(error));
            }
            if recommitting.is_due() {
                self.committed.clear();
            }
            if committing.is_due() {
                self.commit(shared, false);
                self.notice_added_partitions(shared);
            }
        }
    }

    fn take_news(&mut self, shared: &Shared) -> Result<()> {
        self.wanted = shared.view(|view| view.subscription());
        if shared.call(|scheduler, _| scheduler.take_rejoin()) {
            // The group then takes everything back, and assigns anew only what is this controller's.
            self.subscribed.clear();
            self.is_leaving = true;
            self.member.subscribe(&[])?;
        }
        Ok(())
    }

    /// If the credentials have changed, leaves the group and joins it again as a new member. The old member stays
    /// until a new one can be made, which fails for example while a certificate is new and its key is not.
    fn take_new_credentials(&mut self, shared: &Shared) {
        let generation = self.clients.credentials_generation();
        if generation == self.generation {
            return;
        }
        let member = match self.clients.member() {
            Ok(member) => member,
            Err(error) => {
                shared.tried(Activity::JoinGroup, Err(error));
                return;
            }
        };
        self.follow(shared, Rebalanced::Revoked(self.member.assignment()));
        self.generation = generation;
        self.subscribed.clear();
        let old = std::mem::replace(&mut self.member, member);
        // Closing a consumer has no deadline, and one whose password is no longer good cannot say goodbye.
        // But it should have left before another member joins under the same `group.instance.id`.
        let (closed, has_closed) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((old, closed)));
        let _ = has_closed.recv_timeout(LEAVING);
    }

    fn subscribe(&mut self, shared: &Shared) -> Result<()> {
        // During a rebalance librdkafka puts leaving off, and a new subscription would cancel it.
        self.is_leaving = self.is_leaving && !self.member.assignment().is_empty();
        if self.is_leaving || self.target() == self.subscribed {
            return Ok(());
        }
        let has_waited = self.differs_since.get_or_insert_with(Instant::now).elapsed() >= GATHERING;
        if !has_waited && shared.view(|view| view.is_registering()) {
            return Ok(());
        }
        self.guard_group(shared)?;
        self.subscribed = self.target().to_vec();
        self.is_unanswered = !self.subscribed.is_empty();
        self.differs_since = None;
        self.member.subscribe(&self.subscribed)
    }

    /// Has the member look for added partitions once the ledger has them, since discovery usually learns of them
    /// before the group's own client does.
    fn notice_added_partitions(&mut self, shared: &Shared) {
        let counts: HashMap<String, i32> = shared.view(|view| {
            self.subscribed.iter().map(|topic| (topic.clone(), view.partition_count(topic))).collect()
        });
        let has_grown = |(topic, count)| self.partition_counts.get(topic).is_some_and(|last| count > last);
        if counts.iter().any(has_grown) {
            self.member.look_for_partitions();
        }
        self.partition_counts = counts;
    }

    /// What to be subscribed to at the moment.
    fn target(&self) -> &[String] {
        if self.guard.is_contested() { &[] } else { &self.wanted }
    }

    fn follow(&mut self, shared: &Shared, change: Rebalanced) {
        self.committed.clear();
        let (what, count) = match change {
            Rebalanced::Assigned(partitions) => {
                let count = partitions.len();
                self.is_unanswered = false;
                shared.step(Event::Assigned { partitions, subscribed: self.subscribed.clone() });
                shared.tried(Activity::JoinGroup, Ok(()));
                ("assigned", count)
            }
            Rebalanced::Revoked(partitions) => {
                let count = partitions.len();
                shared.step(Event::Revoked(partitions));
                ("revoked", count)
            }
        };
        if count > 0 {
            tracing::info!(partitions = count, "{what}");
        }
    }

    /// Kafka's committed offsets trail the ledger, and never pass an open gap.
    fn commit(&mut self, shared: &Shared, is_last: bool) {
        let positions = shared.view(|view| view.positions()).into_iter();
        let offsets: Vec<(Partition, Offset)> = positions
            .map(|position| ((position.topic, position.partition), position.complete_to))
            .filter(|(partition, offset)| is_last || self.committed.get(partition) != Some(offset))
            .collect();
        if !offsets.is_empty() {
            let tag = self.guard.tag(if is_last { 0 } else { now_ms() });
            self.member.commit(&offsets, &tag, is_last);
            self.committed.extend(offsets);
        }
    }

    /// Has the next commit include one partition of each topic, even if it has not moved, so that its tag stays
    /// fresh.
    fn renew_tags(&mut self, shared: &Shared) {
        let positions = shared.view(|view| view.positions()).into_iter();
        for Position { topic, partition, .. } in positions.dedup_by(|one, other| one.topic == other.topic) {
            self.committed.remove(&(topic, partition));
        }
    }

    /// Checks the tags on the partitions that this controller does not own. For a member of the group, an answer
    /// also ends the group's outage, since librdkafka does not say when an error that needed no rebalance is over.
    fn guard_group(&mut self, shared: &Shared) -> Result<()> {
        let mut partitions = shared.view(|view| view.unowned());
        let owns_any = shared.view(|view| view.owned_count() > 0);
        if partitions.is_empty() && shared.view(|view| view.retry_at(Activity::JoinGroup).is_some()) {
            let own = shared.view(|view| view.positions()).into_iter().take(1);
            partitions.extend(own.map(|position| (position.topic, position.partition)));
        }
        let tags =
            if partitions.is_empty() { Ok(Vec::new()) } else { self.member.committed_tags(&partitions) };
        let tags = match tags {
            Ok(tags) => tags,
            Err(error) => {
                shared.tried(Activity::JoinGroup, Err(error));
                return Ok(());
            }
        };
        // Reading a group's offsets needs fewer rights than joining it, so this answer proves nothing until the
        // group has answered the subscription.
        if !self.is_unanswered {
            shared.tried(Activity::JoinGroup, Ok(()));
        }
        self.guard.observe(&tags, owns_any, now_ms())
    }
}
