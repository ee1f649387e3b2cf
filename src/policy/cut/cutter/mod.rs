//! Follows a group's partitions from their heads, and offers the newest cut.
//!
//! `reading` sorts each record into a run, a loose change or a copy, and `counting` tells by a change's number whether
//! it is new. `passing` takes transactions in the order of their commits. `waiting` says what the next one waits for.

mod counting;
mod passing;
mod reading;
mod waiting;

pub use self::waiting::Lead;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::hold_up::Fault;
use super::lane::{Lane, LaneId, LogPlace, Run};
use super::numbering::Numberings;
use super::order::{Ended, Order};
use super::transaction::Transaction;
use crate::model::{Correction, Millis, Offset, SourcePosition, SuspicionKind, TableHash, TransactionEnd};
use crate::policy::ledger::group::{Progress, Reason, Standing};
use crate::policy::ledger::partition::PartitionLedger;

/// The memory that a transaction takes until it is passed, with its containers' spare capacity.
const TRANSACTION_BYTES: usize =
    3 * (size_of::<Transaction>() + size_of::<Ended>()) / 2 + size_of::<TransactionEnd>() + 64;

/// Topics are known by their position among those of the standing.
pub struct Cutter {
    /// The standing's progress is that of the passed transactions, which may be beyond the cut.
    standing: Standing,
    /// While something is stranded, the progress at the cut.
    at_cut: Option<Progress>,
    /// In the order of topics, and then of partitions. `first_lanes` says where each topic's begin.
    lanes: Vec<Lane>,
    first_lanes: Vec<usize>,
    transactions: HashMap<SourcePosition, Transaction, foldhash::fast::FixedState>,
    order: Order,
    /// How far the ENDs have come, passed or not. Only `reached` and `source_ms` are kept up to date.
    ended: Progress,
    /// The tables that ENDs have named.
    tables: BTreeMap<TableHash, Table>,
    has_new_tables: bool,
    /// How many transactions have been passed, and how many of them the cut has.
    rank: u64,
    cut_rank: u64,
    /// How many runs of transactions that are not passed lie before runs of some that are.
    stranding: u64,
    /// The lowest of the lanes' watermarks, when transactions were last passed by it.
    watermark: u64,
    /// The timestamp of the END of a counted transaction that may serve as the witness.
    witness_ms: Option<Millis>,
    /// The latest timestamp of the changes that were passed before this cutter began, in whatever lane. Those of waived
    /// transactions are not stored, so they are not included.
    resumed_ms: Millis,
    /// The records of the transactions that are not passed.
    waiting_records: u64,
    barrier_ms: Millis,
    /// `index.lag.timestamp.buffer.ms`.
    buffer_ms: Millis,
    /// Truncates that a connector sent again behind later changes of their table. See [`Self::must_start_again`].
    overtaken: Vec<Overtaken>,
    numberings: Numberings,
    /// Whether the last END may have been a copy that counts no changes.
    follows_empty_copy: bool,
    /// The lanes and offsets of lost or unreadable records, so that each causes only one waiver.
    voids: BTreeSet<(usize, Offset)>,
    must_start_again: bool,
    /// What has been read since the last cut gives this reason to suspect all of the group's tables.
    suspicion: Option<SuspicionKind>,
    fault: Option<Fault>,
}

struct Table {
    name: Arc<str>,
    /// A transaction is not complete without its changes to this table.
    is_awaited: bool,
    /// A change to the table has been read, so one of the group's topics carries it.
    is_carried: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Overtaken {
    lane: usize,
    offset: Offset,
    table: TableHash,
    place: LogPlace,
}

pub struct Cut {
    /// In the order of the standing's topics.
    pub topics: Vec<TopicCut>,
    pub standing: Standing,
    pub suspicion: Option<SuspicionKind>,
}

#[derive(Default)]
pub struct TopicCut {
    /// The new head of each partition that moves.
    pub heads: BTreeMap<i32, Offset>,
    /// For each of those partitions, a time that no record before its new head is dated after.
    pub newest_ms: BTreeMap<i32, Millis>,
    pub corrections: Vec<Correction>,
}

/// What has been read and not yet taken.
#[derive(Clone, Copy, Default)]
pub struct Held {
    /// The offsets that the cut has, and those beyond it.
    pub ready: i64,
    pub beyond: i64,
    /// The cutter's own memory.
    pub bytes: usize,
}

impl Cutter {
    /// `ledgers` has, for each topic, the ledger of each partition.
    pub fn new(standing: Standing, ledgers: &[Vec<&PartitionLedger>], buffer_ms: Millis) -> Self {
        let mut lanes = Vec::new();
        let mut first_lanes = Vec::new();
        for (topic, ledgers) in ledgers.iter().enumerate() {
            first_lanes.push(lanes.len());
            lanes.extend(
                (0..).zip(ledgers).map(|(partition, ledger)| Lane::new(LaneId { topic, partition }, ledger)),
            );
        }
        Self {
            ended: standing.progress.clone(),
            // A cut may have passed an empty copy of an END, but not yet the transaction after it.
            follows_empty_copy: standing.trust.empty_copy_ms >= Some(standing.progress.ended_ms),
            resumed_ms: standing.progress.newest_ms,
            standing,
            at_cut: None,
            lanes,
            first_lanes,
            transactions: HashMap::default(),
            order: Order::default(),
            tables: BTreeMap::new(),
            has_new_tables: false,
            rank: 0,
            cut_rank: 0,
            stranding: 0,
            watermark: 0,
            witness_ms: None,
            waiting_records: 0,
            barrier_ms: 0,
            buffer_ms,
            overtaken: Vec::new(),
            numberings: Numberings::default(),
            voids: BTreeSet::new(),
            must_start_again: false,
            suspicion: None,
            fault: None,
        }
    }

    /// Whether what it has just learned changes how earlier records count. The lanes must then be read again, by a new
    /// cutter that gets to [`Self::learn_from`] this one. There are three such cases:
    ///
    /// - A truncate was sent again behind later changes. Within a partition offsets decide, so it would erase them. The
    ///   connector sends those again too, and their copies must count in their place.
    /// - Transactions have been waived whose ENDs may be gone, so that their runs would never be passed.
    /// - A restarted connector has numbered a table's changes anew. The first reading after that finds out by how much
    ///   the numbers differ, and the second counts with them.
    pub fn must_start_again(&self) -> bool {
        self.must_start_again
    }

    pub fn learn_from(&mut self, earlier: Self) {
        self.overtaken = earlier.overtaken;
        self.voids = earlier.voids;
        self.numberings = earlier.numberings;
        self.numberings.start_again();
        if earlier.standing.trust.waived_ms > self.standing.trust.waived_ms {
            self.standing.trust.waive(earlier.standing.trust.waived_ms);
        }
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    pub fn has_new_tables(&self) -> bool {
        self.has_new_tables
    }

    /// Decides anew which tables' changes a transaction waits for. Until this is asked, it waits for all.
    pub fn choose_tables(&mut self, is_mirrored: impl Fn(&str) -> bool) {
        self.has_new_tables = false;
        for table in self.tables.values_mut() {
            table.is_awaited = table.is_carried || is_mirrored(&table.name);
        }
    }

    pub fn held(&self) -> Held {
        let mut held = Held::default();
        for lane in &self.lanes {
            let cut = lane.cut_offset(self.cut_rank);
            held.ready += cut - lane.head;
            held.beyond += lane.read_to - cut;
            held.bytes += 3 * size_of::<Run>() * lane.run_count() / 2;
        }
        held.bytes += TRANSACTION_BYTES * self.transactions.len() + (self.waiting_records / 7) as usize;
        held
    }

    /// The doubt that a cut would be written with.
    pub fn doubt(&self) -> Option<Reason> {
        self.standing.doubt()
    }

    /// Whether the group is in a doubt that began by this time, and that will end with no help from the source.
    pub fn is_settling(&self, since_ms: Millis) -> bool {
        let trust = &self.standing.trust;
        trust.needs_only_time() && trust.doubt.is_some_and(|doubt| doubt.until_ms <= since_ms)
    }

    pub fn barrier_ms(&self) -> Millis {
        self.barrier_ms
    }

    /// Whether a cut is worth writing even if it moves no partition.
    pub fn differs_from(&self, stored: &Standing) -> bool {
        let own = &self.standing;
        self.suspicion.is_some()
            || own.doubt() != stored.doubt()
            || own.trust.is_counted() != stored.trust.is_counted()
            || own.topics != stored.topics
            || self.at_cut.as_ref().unwrap_or(&own.progress).position != stored.progress.position
    }

    /// Takes the newest cut. The caller must write it, or else throw this cutter away.
    pub fn take(&mut self) -> Cut {
        let mut topics: Vec<TopicCut> = self.first_lanes.iter().map(|_| TopicCut::default()).collect();
        let mut places: Vec<_> = self.standing.topics.values_mut().collect();
        for lane in &mut self.lanes {
            let LaneId { topic, partition } = lane.id;
            let from = lane.head;
            let newest_ms = lane.cut_ms(self.cut_rank);
            topics[topic].corrections.extend(lane.take(self.cut_rank));
            if lane.head > from {
                topics[topic].heads.insert(partition, lane.head);
                topics[topic].newest_ms.insert(partition, newest_ms);
                places[topic].heads += lane.head - from;
            }
        }
        let lanes = &self.lanes;
        self.voids.retain(|(lane, offset)| *offset >= lanes[*lane].head);
        self.overtaken.retain(|truncate| truncate.offset >= lanes[truncate.lane].head);
        self.numberings.forget_up_to(self.cut_rank);
        self.standing.revision += 1;
        let mut standing = self.standing.clone();
        if let Some(progress) = &self.at_cut {
            standing.progress = progress.clone();
        }
        Cut { topics, standing, suspicion: self.suspicion.take() }
    }

    fn lane_at(&self, topic: usize, partition: i32) -> usize {
        self.first_lanes[topic] + partition as usize
    }
}
