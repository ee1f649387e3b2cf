//! The thread that keeps this controller in its consumer group.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::group_guard::GroupGuard;
use crate::index::Identity;
use crate::kafka::{Clients, GroupEvents, Member, Partition, Rebalanced};
use crate::model::{Response, Result};
use crate::pipeline::shared::{Board, Phase};
use crate::pipeline::topic::Bootstrap;
use crate::telemetry::now_ms;

const POLL: Duration = Duration::from_millis(25);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Even when idle, one offset of each topic is committed this often, and others' commits are looked at.
const RIVAL_INTERVAL: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long topics that are ready wait for others that are being bootstrapped, to spare rebalances.
const GATHERING: Duration = Duration::from_millis(500);

pub struct Membership {
    member: Member,
    rivalry: GroupGuard,
    subscribed: Vec<String>,
    differs_since: Option<Instant>,
    /// Waiting for the group to take everything back.
    is_leaving: bool,
    committed: HashMap<Partition, i64>,
}

impl Membership {
    pub fn new(board: &Board, clients: &Clients, identity: &Identity) -> Result<Self> {
        let rivalry = GroupGuard::new(&identity.id, board.started_ms, &board.id);
        Ok(Self {
            member: clients.member()?,
            rivalry,
            subscribed: Vec::new(),
            differs_since: None,
            is_leaving: false,
            committed: HashMap::new(),
        })
    }

    pub fn run(mut self, board: &Board) {
        if let Err(error) = self.serve(board) {
            board.fail(error);
        }
    }

    fn serve(&mut self, board: &Board) -> Result<()> {
        let (mut commit_at, mut look_at, mut warn_at) = (Instant::now(), Instant::now(), Instant::now());
        while board.lock().phase < Phase::Close {
            let now = Instant::now();
            if now >= look_at {
                self.look_for_rival(board)?;
                self.renew_notes(board);
                look_at = Instant::now() + RIVAL_INTERVAL;
            }
            self.subscribe(board)?;
            let GroupEvents { changes, error } = self.member.poll(POLL);
            changes.into_iter().for_each(|change| self.follow(board, change));
            match error {
                Some(error) if error.response() == Response::Stop => return Err(error),
                Some(error) if now >= warn_at => {
                    warn_at = now + WARNING_INTERVAL;
                    tracing::warn!("will try again: {error}");
                }
                _ => {}
            }
            if now >= commit_at {
                commit_at = now + COMMIT_INTERVAL;
                self.commit(board, false);
            }
        }
        self.commit(board, true);
        Ok(())
    }

    fn subscribe(&mut self, board: &Board) -> Result<()> {
        let mut state = board.lock();
        let present = state.topics.iter().filter(|(_, topic)| topic.in_kafka && !self.rivalry.is_contested());
        let is_gathering = present.clone().any(|(_, topic)| topic.bootstrap != Bootstrap::Done);
        let wanted = present.filter(|(_, topic)| topic.bootstrap == Bootstrap::Done).map(|(name, _)| name);
        let wanted = (!wanted.clone().eq(&self.subscribed)).then(|| Vec::from_iter(wanted.cloned()));
        let rejoins = std::mem::take(&mut state.wants_rejoin);
        drop(state);
        if rejoins {
            // The group then takes everything back, and gives out anew only what is this controller's.
            self.subscribed.clear();
            self.is_leaving = true;
            return self.member.subscribe(&[]);
        }
        // During a rebalance librdkafka puts leaving off, and a new subscription would cancel it.
        self.is_leaving = self.is_leaving && self.member.has_assignment();
        let Some(wanted) = wanted.filter(|_| !self.is_leaving) else { return Ok(()) };
        if is_gathering && self.differs_since.get_or_insert_with(Instant::now).elapsed() < GATHERING {
            return Ok(());
        }
        self.look_for_rival(board)?;
        if self.rivalry.is_contested() && !wanted.is_empty() {
            return Ok(());
        }
        (self.subscribed, self.differs_since) = (wanted, None);
        self.member.subscribe(&self.subscribed)
    }

    /// Nothing is flushed on a revocation. A write under way either commits before the next owner's
    /// claim or is fenced by it, and the next owner reads the rest again.
    fn follow(&mut self, board: &Board, change: Rebalanced) {
        let mut state = board.lock();
        let (Rebalanced::Assigned(partitions) | Rebalanced::Revoked(partitions)) = &change;
        let is_assigned = matches!(change, Rebalanced::Assigned(_));
        for (name, partition) in partitions {
            match state.topics.get_mut(name) {
                Some(topic) if is_assigned => drop(topic.assigned.insert(*partition)),
                Some(topic) => topic.revoke(*partition),
                None => {
                    let (_, assigned) = state.removed.entry(name.clone()).or_default();
                    if is_assigned {
                        assigned.insert(*partition)
                    } else {
                        assigned.remove(partition)
                    };
                }
            }
            board.announce(&mut state, name);
        }
        if is_assigned {
            state.joined.clone_from(&self.subscribed);
        } else {
            state.joined.clear();
            board.admit_backfills(&mut state);
        }
        drop(state);
        self.committed.clear();
        if !partitions.is_empty() {
            tracing::info!(
                partitions = partitions.len(),
                "{}",
                if is_assigned { "assigned" } else { "revoked" }
            );
        }
    }

    /// Kafka's committed offsets trail the ledger, and never pass an open gap.
    fn commit(&mut self, board: &Board, is_last: bool) {
        let mut offsets = Vec::from_iter(board.lock().topics.iter().flat_map(|(name, topic)| {
            topic
                .owned
                .iter()
                .map(|(partition, owned)| ((name.clone(), *partition), owned.ledger.complete_to()))
        }));
        offsets.retain(|(partition, offset)| is_last || self.committed.get(partition) != Some(offset));
        if !offsets.is_empty() {
            self.member.commit(&offsets, &self.rivalry.note(if is_last { 0 } else { now_ms() }), is_last);
            self.committed.extend(offsets);
        }
    }

    /// Has the next commit take in one partition of each topic, even if it has not moved.
    fn renew_notes(&mut self, board: &Board) {
        for (name, topic) in &board.lock().topics {
            if let Some(first) = topic.owned.keys().next() {
                self.committed.remove(&(name.clone(), *first));
            }
        }
    }

    fn look_for_rival(&mut self, board: &Board) -> Result<()> {
        let state = board.lock();
        let owns_any = state.topics.values().any(|topic| !topic.owned.is_empty());
        let others = Vec::from_iter(state.topics.iter().filter(|(_, topic)| topic.in_kafka).flat_map(
            |(name, topic)| {
                (0..topic.ledger.partitions)
                    .filter(|at| !topic.owned.contains_key(at))
                    .map(|at| (name.clone(), at))
            },
        ));
        drop(state);
        let notes = if others.is_empty() { Ok(Vec::new()) } else { self.member.committed_notes(&others) };
        notes.map_or(Ok(()), |notes| self.rivalry.observe(&notes, owns_any, now_ms()))
    }
}
