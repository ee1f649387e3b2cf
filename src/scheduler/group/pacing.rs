//! Holds a group to its share of memory, without ever keeping it from the records that its next cut needs.
//!
//! Writing the cut frees the records before it, so when those fill the share, all lanes wait for the write. Records
//! beyond the cut cannot be written yet. To limit them, the scan window pauses the lanes that are ahead. If that is
//! not enough, as in one huge transaction, their tablets are shed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::Context;
use super::reading::Reading;
use crate::config::WindowRules;
use crate::model::LaneKind;
use crate::policy::cut::{Held, Lead};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;
use crate::scheduler::activity::JobKind;

/// If the cut has not moved for this long although the lanes behind have nothing to read, those ahead may have what it needs.
const STALL: Duration = Duration::from_secs(1);
/// At this usage every lane that is ahead is paused.
const HIGH_USAGE: f64 = 0.9;

pub struct Pace {
    pub held: Held,
    pub has_room: bool,
    /// The cut is as large as is worth waiting for.
    pub is_full: bool,
    /// The partitions to pause, by their topic's position in `Reading::names`.
    pub paused: BTreeMap<usize, BTreeSet<i32>>,
    pub bytes: usize,
}

impl Reading {
    pub fn pace(&mut self, context: &mut Context<'_>) -> Pace {
        let share = context.memory.share();
        let held = self.cutter.held();
        let queued =
            |context: &Context<'_>| self.topics(context).map(|it| it.bytes(LaneKind::Head)).sum::<usize>();
        let beyond = |bytes: usize| {
            (bytes as f64 * held.beyond as f64 / (held.ready + held.beyond).max(1) as f64) as usize
        };
        let mut tablets = queued(context);
        let is_in_the_way = context.memory.is_exhausted(LaneKind::Head) && tablets > share;
        if beyond(tablets) >= share / 8 * 5 || is_in_the_way {
            for name in &self.names {
                context.change(name).queue_mut(LaneKind::Head).shed();
            }
            tablets = queued(context);
        }
        let writing =
            context.topics[&self.leader].running.iter().find(|running| running.kind == JobKind::Cut);
        let bytes = tablets + held.bytes + writing.map_or(0, |running| running.bytes);
        let is_full = bytes >= share
            || tablets - beyond(tablets) >= share / 2
            || held.ready >= 2 * MAX_BATCH_RECORDS as i64;
        let has_room = !is_full || (held.ready == 0 && writing.is_none());

        let leads = self.cutter.leads();
        if !has_room || self.has_backlog_behind(&leads, context) {
            self.moved_at = context.now.at;
        }
        // The cutter's own memory cannot be shed, so it has a hard limit. Half of that is kept for reading ahead in a stall.
        let is_stalled = context.now.at >= self.moved_at + STALL;
        let own_limit = if is_stalled { share / 2 } else { share / 4 };
        let own_usage = held.bytes as f64 / own_limit.max(1) as f64;
        let usage = own_usage.max(beyond(tablets) as f64 / (share / 2).max(1) as f64);
        let rules = if is_stalled { None } else { context.topics[&self.leader].settings.window };
        let was_paused = |lead: &Lead| context.topics[&self.names[lead.topic]].is_head_paused(lead.partition);
        let furthest_ms = leads.iter().map(|lead| lead.ms).max().unwrap_or(0);
        let is_paused = |lead: &&Lead| match rules {
            _ if own_usage >= 1.0 => true,
            // Pausing a lane throws its prefetch away, so a paused one stays so for a while.
            None => was_paused(lead) && own_usage >= HIGH_USAGE,
            Some(WindowRules { from_usage, .. }) => {
                usage >= HIGH_USAGE.max(from_usage)
                    || (usage >= from_usage && 2 * lead.ms >= furthest_ms)
                    || (usage >= from_usage / 2.0 && was_paused(lead))
            }
        };
        let mut paused: BTreeMap<usize, BTreeSet<i32>> = BTreeMap::new();
        for lead in leads.iter().filter(is_paused) {
            paused.entry(lead.topic).or_default().insert(lead.partition);
        }
        Pace { held, has_room, is_full, paused, bytes }
    }

    /// Whether a lane that is not ahead still has much to read.
    fn has_backlog_behind(&self, leads: &[Lead], context: &Context<'_>) -> bool {
        let ahead: BTreeSet<(usize, i32)> = leads.iter().map(|lead| (lead.topic, lead.partition)).collect();
        self.topics(context).enumerate().any(|(at, topic)| {
            let mut behind = topic.owned.keys().filter(|partition| !ahead.contains(&(at, **partition)));
            behind.any(|partition| topic.unread_in(*partition) >= context.controller.tuning.backlog_offsets)
        })
    }
}
