//! What the next cut waits for, and so which lanes it can do without.

use super::Cutter;
use crate::model::{Millis, Series, SourcePosition};
use crate::policy::cut::hold_up::HoldUp;
use crate::policy::cut::lane::{Lane, UNRANKED};

/// The transaction that the cut waits for.
#[derive(Clone, Copy)]
struct Blocker {
    id: SourcePosition,
    dated_ms: Millis,
    lane: usize,
}

/// A lane that has been read beyond the transaction that the cut waits for.
pub struct Lead {
    pub topic: usize,
    pub partition: i32,
    /// By how much, in its records' time.
    pub ms: Millis,
}

impl Cutter {
    /// A value that changes whenever the cut moves, or the transaction that it waits for gains a record.
    pub fn headway(&self) -> (u64, u64) {
        let records =
            self.blocker().and_then(|blocker| self.transactions.get(&blocker.id)).map(|it| it.records);
        (self.cut_rank, records.unwrap_or(0))
    }

    /// The lanes that are unlikely to have what the cut waits for, since they have been read past its time. A record
    /// comes after later ones only if it was sent again.
    pub fn leads(&self) -> Vec<Lead> {
        let Some(blocker) = self.blocker() else { return Vec::new() };
        let needed_ms = self.numbers_are_settled_ms().unwrap_or(0).max(blocker.dated_ms);
        let lowest_watermark = self.lowest_watermark();
        let lead = |lane: &Lane| {
            let last = lane.last_beyond(self.cut_rank)?;
            let is_ahead = match blocker.id.series {
                Series::TSO => lane.watermark > lowest_watermark || self.stranding > 0,
                _ => last.id != blocker.id && lane.read_ms > needed_ms,
            };
            let ms = last.dated_ms.max - blocker.dated_ms;
            is_ahead.then_some(Lead { topic: lane.id.topic, partition: lane.id.partition, ms })
        };
        self.lanes.iter().filter_map(lead).collect()
    }

    /// `None` if no transaction waits.
    pub fn hold_up(&self) -> Option<HoldUp> {
        let blocker = self.blocker()?;
        if blocker.id.series == Series::TSO {
            let lane = self.lanes.iter().min_by_key(|lane| lane.watermark)?.id;
            return Some(HoldUp::Watermark { lane });
        }
        let Some(next) = self.order.next().filter(|next| next.end.id == blocker.id) else {
            return Some(HoldUp::End { transaction: blocker.id, lane: self.lanes[blocker.lane].id });
        };
        let transaction = next.end.name.clone();
        let Some(count) = self.short_table(next) else {
            let lane = self.lanes.iter().min_by_key(|lane| lane.read_ms)?.id;
            return Some(HoldUp::Barrier { transaction, lane });
        };
        let table = count.name.clone();
        let counted = self.counted(next, count);
        let seen = self.transactions.get(&blocker.id)?.seen(count.table);
        Some(if seen.highest > counted {
            HoldUp::Surplus { transaction, table, highest: seen.highest, counted }
        } else {
            HoldUp::Changes { transaction, table, seen: seen.changes, counted }
        })
    }

    /// How far all lanes must be read to settle the next transaction's numbers, if a connector's restart has put them in
    /// question.
    fn numbers_are_settled_ms(&self) -> Option<Millis> {
        let next = self.order.next()?;
        match self.short_table(next) {
            Some(_) => self.numberings.open_until_ms(next.end.id),
            None => self.count_is_proved_ms(next),
        }
    }

    /// Usually this is the next transaction in the order of commits. If there is none, or passed transactions are
    /// stranded, it may also be an older one whose END has not come.
    fn blocker(&self) -> Option<Blocker> {
        let next =
            self.order.next().map(|next| Blocker { id: next.end.id, dated_ms: next.ended_ms, lane: 0 });
        if next.is_some() && self.stranding == 0 {
            return next;
        }
        let first_of_lane = |(at, lane): (usize, &Lane)| {
            let run = lane.first_beyond(self.cut_rank).filter(|run| run.rank == UNRANKED)?;
            let has_ended = self.transactions.get(&run.id).is_some_and(|transaction| transaction.has_ended);
            (!has_ended).then_some(Blocker { id: run.id, dated_ms: run.dated_ms.min, lane: at })
        };
        self.lanes
            .iter()
            .enumerate()
            .filter_map(first_of_lane)
            .chain(next)
            .min_by_key(|blocker| blocker.dated_ms)
    }
}
