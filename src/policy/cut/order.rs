//! The transactions whose place among the commits is known, and which wait to be passed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::model::{Millis, Series, SourcePosition, TransactionEnd};
use crate::policy::ledger::group::Reached;

#[derive(Default)]
pub struct Order {
    /// In the order of the transaction topic.
    ends: VecDeque<Ended>,
    /// The transactions that have no END, by their place among those that have.
    alone: BTreeMap<SourcePosition, Ended>,
    /// TiCDC's commit timestamps.
    stamped: BTreeSet<u64>,
}

pub struct Ended {
    pub end: Box<TransactionEnd>,
    /// The timestamp of its BEGIN, or 0 if that was not read, and that of its END.
    pub began_ms: Millis,
    pub ended_ms: Millis,
    /// Its END may count only the changes that a restarted connector had yet to send.
    pub may_be_renumbered: bool,
}

impl Order {
    pub fn push(&mut self, ended: Ended) {
        self.ends.push_back(ended);
    }

    pub fn push_alone(&mut self, id: SourcePosition, source_ms: Millis, dated_ms: Millis) {
        let end =
            TransactionEnd { id, commit: id, name: Box::default(), source_ms, counts: Default::default() };
        let ended =
            Ended { end: end.into(), began_ms: dated_ms, ended_ms: dated_ms, may_be_renumbered: false };
        self.alone.insert(among_ends(id), ended);
    }

    pub fn push_stamped(&mut self, tso: u64) {
        self.stamped.insert(tso);
    }

    pub fn pop_stamped_before(&mut self, watermark: u64) -> Option<u64> {
        if *self.stamped.first()? < watermark { self.stamped.pop_first() } else { None }
    }

    /// The transaction to pass next, unless one that has no END is yet to come.
    pub fn next(&self) -> Option<&Ended> {
        self.next_alone().map(|(_, ended)| ended).or(self.ends.front())
    }

    pub fn pop(&mut self) -> Option<Ended> {
        match self.next_alone() {
            Some((&place, _)) => self.alone.remove(&place),
            None => self.ends.pop_front(),
        }
    }

    fn next_alone(&self) -> Option<(&SourcePosition, &Ended)> {
        self.alone.iter().find(|(place, ended)| {
            self.ends.front().is_none_or(|next| match next.end.commit {
                commit if commit.series == place.series => place.number < commit.number,
                _ => ended.ended_ms <= next.ended_ms,
            })
        })
    }

    /// Whether a transaction that goes before `next` may still be on its way, so that a barrier must rule that out.
    pub fn may_have_hole(&self, next: &Ended, passed: &Reached) -> bool {
        let SourcePosition { series, number } = next.end.commit;
        if series.is_gtid() {
            !passed.contains(series.at(number.saturating_sub(1)))
        } else {
            series == Series::BINLOG_TRUNCATES && self.ends.is_empty()
        }
    }
}

/// A position that can be compared with those of ENDs.
pub fn among_ends(id: SourcePosition) -> SourcePosition {
    if id.series == Series::BINLOG_TRUNCATES { Series::BINLOG.at(id.number) } else { id }
}
