//! The thread that keeps this controller in its consumer group.

use std::time::{Duration, Instant};

use super::board::{Board, Phase};
use super::topic::Bootstrap;
use crate::index::Identity;
use crate::kafka::{Clients, Cluster, Member, Partition, Rebalanced};
use crate::model::{Error, Response, Result};

const POLL: Duration = Duration::from_millis(25);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const RIVAL_INTERVAL: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long topics that are ready wait for others that are being bootstrapped, to spare rebalances.
const GATHERING: Duration = Duration::from_millis(500);

pub struct Membership {
    member: Member,
    cluster: Cluster,
    /// `freshet/INDEX/STARTED/CONTROLLER`, by which members that write to different indexes find each other out.
    client_id: String,
    session_timeout: Duration,
    subscribed: Vec<String>,
    differs_since: Option<Instant>,
    committed: Vec<(Partition, i64)>,
    rival_since: Option<Instant>,
}

impl Membership {
    pub fn new(board: &Board, clients: &Clients, identity: &Identity) -> Result<Self> {
        let client_id = format!("freshet/{}/{:015}/{}", identity.id, board.started_ms, board.id);
        Ok(Self {
            member: clients.member(&client_id)?,
            cluster: clients.cluster()?,
            client_id,
            session_timeout: clients.session_timeout(),
            subscribed: Vec::new(),
            differs_since: None,
            committed: Vec::new(),
            rival_since: None,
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
                look_at = Instant::now()
                    + if self.rival_since.is_some() { RIVAL_INTERVAL / 10 } else { RIVAL_INTERVAL };
            }
            self.subscribe(board)?;
            let (changes, error) = self.member.poll(POLL);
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
        let present = state.topics.iter().filter(|(_, topic)| topic.in_kafka && self.rival_since.is_none());
        let is_gathering = present.clone().any(|(_, topic)| topic.bootstrap != Bootstrap::Done);
        let wanted = present.filter(|(_, topic)| topic.bootstrap == Bootstrap::Done).map(|(name, _)| name);
        let wanted = (!wanted.clone().eq(&self.subscribed)).then(|| Vec::from_iter(wanted.cloned()));
        let rejoins = std::mem::take(&mut state.wants_rejoin);
        drop(state);
        if rejoins {
            // The group then takes everything back, and gives out anew only what is this controller's.
            self.subscribed.clear();
            return self.member.subscribe(&[]);
        }
        let Some(wanted) = wanted else { return Ok(()) };
        if is_gathering && self.differs_since.get_or_insert_with(Instant::now).elapsed() < GATHERING {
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
        let offsets = Vec::from_iter(board.lock().topics.iter().flat_map(|(name, topic)| {
            topic
                .owned
                .iter()
                .map(|(partition, owned)| ((name.clone(), *partition), owned.ledger.complete_to()))
        }));
        if !offsets.is_empty() && (is_last || offsets != self.committed) {
            self.member.commit(&offsets, is_last);
            self.committed = offsets;
        }
    }

    /// Two indexes that shared a group would each get only some partitions. The later controller
    /// stays out, and gives up once the earlier has outlasted a dead member's session.
    fn look_for_rival(&mut self, board: &Board) -> Result<()> {
        let Ok(clients) = self.cluster.group_clients() else { return Ok(()) };
        let parts = |id: &'_ str| {
            <[String; 3]>::try_from(Vec::from_iter(id.strip_prefix("freshet/")?.split('/').map(String::from)))
                .ok()
        };
        let own = parts(&self.client_id).unwrap_or_default();
        let is_in_group = clients.contains(&self.client_id);
        let rival = clients
            .iter()
            .filter_map(|id| parts(id))
            .find(|other| other[0] != own[0] && (!is_in_group || other[1..] < own[1..]));
        let Some([.., rival]) = rival else {
            self.rival_since = None;
            return Ok(());
        };
        let group = &board.config.settings.kafka.group;
        let since = self.rival_since.get_or_insert_with(|| {
            tracing::warn!(
                group,
                rival,
                "a member of the group writes to another index; waiting to see whether it is gone"
            );
            Instant::now()
        });
        if since.elapsed() < self.session_timeout + Duration::from_secs(2) {
            return Ok(());
        }
        Err(Error::usage(
            format!(
                "controller {rival} of group {group} writes to another index, and each index would get only some partitions"
            ),
            "Give both the same index.url, or give this one its own stream.kafka.group.id",
        ))
    }
}
