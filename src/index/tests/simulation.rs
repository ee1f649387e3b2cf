//! The jump policy, the ledger and the write path together, through seeded jumps, crashes, lost
//! replies, changes of owner and sweeps. Promises 2 and 3 are checked after every step, and promise 1
//! at the end.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::source::Source;
use super::{Scratch, settings};
use crate::index::Index;
use crate::model::{Error, ErrorKind, LaneKind, OffsetRange, Op, Result, Span};
use crate::policy::jump::{Decision, Facts, JumpRules, Oldest, decide};
use crate::policy::ledger::partition::{PartitionLedger, SealLimits};
use crate::policy::ledger::sweep::SweepPage;
use crate::policy::ledger::topic::Partitions;

const LIMITS: SealLimits = SealLimits { rows: 5, bytes: u64::MAX, age_ms: i64::MAX };

struct Simulation<'a> {
    index: &'a mut Index,
    random: Rng,
    source: Source,
    /// What the owner believes, which a lost reply leaves behind the truth.
    believed: Partitions,
    /// For each key, the newest step that has been applied to it or has removed it.
    newest: BTreeMap<i64, i64>,
    truncated: i64,
    tally: &'a mut BTreeMap<&'static str, u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Commits,
    Crashes,
    ReplyIsLost,
}

impl Simulation<'_> {
    fn note(&mut self, what: &'static str, count: usize) {
        *self.tally.entry(what).or_default() += count as u32;
    }

    /// A new owner takes over every partition, new ones included.
    fn claim(&mut self) {
        let (log, count) = (self.source.log, self.source.partitions.len() as i32);
        let claimed = self.index.transact(|tx| {
            let known = tx.ledger().partitions().of(log)?.len() as i32;
            tx.ledger().partitions().store(
                log,
                &(known..count)
                    .map(|at| (at, PartitionLedger { caught_up: true, ..Default::default() }))
                    .collect(),
            )?;
            let ledgers = tx.ledger().partitions().claim(log, &Vec::from_iter(0..count), "owner")?;
            tx.ledger().partitions().store(log, &ledgers).and(Ok(ledgers))
        });
        self.believed = claimed.unwrap();
    }

    /// One transaction of a lane, or a jump if `lane` is `None`.
    fn step(
        &mut self,
        partition: i32,
        lane: Option<LaneKind>,
        believed: &PartitionLedger,
        fate: Fate,
    ) -> Result<()> {
        let (log, events) = (self.source.log, &self.source.partitions[partition as usize]);
        let (from, end) = match (lane, believed.gaps.first()) {
            (Some(LaneKind::Backfill), gap) => gap.map_or((0, 0), |gap| gap.remaining().into()),
            (Some(LaneKind::Head), _) => (believed.head, events.len() as i64),
            (None, _) => (0, 0),
        };
        let range = OffsetRange::new(from, end.min(from + self.random.i64(1..6)));
        let read = &events[range.from as usize..range.to as usize];
        let (tablets, merge) = (self.source.tablets(read), log.0 % 2 == 0);
        self.index.prepare(&tablets, &settings())?;
        let ledger = self.index.transact(|tx| {
            let mut ledgers = tx.ledger().partitions().hold(log, &[(partition, believed.epoch)].into())?;
            let ledger = ledgers.get_mut(&partition).unwrap();
            let rules = JumpRules {
                enabled: true,
                offset_threshold: Some(2),
                max_collisions: Some(3),
                ..JumpRules::default()
            };
            let facts = Facts {
                stable_end: events.len() as i64,
                oldest: Some(Oldest { timestamp_ms: 1, bytes: 1 }),
                ..Facts::default()
            };
            let sealed = match lane {
                Some(lane) => ledger.advance(
                    lane,
                    &Span { partition, range, records: read.len() as u64, ..Span::default() },
                    LIMITS,
                    0,
                )?,
                None if decide(&rules, ledger, &facts) == Decision::Jump => {
                    Vec::from_iter(ledger.jump(facts.stable_end, 0, 0))
                }
                None => Vec::new(),
            };
            ledger.watermark_ms = events
                .get(ledger.head as usize)
                .map_or(self.source.clock_ms(), |next| next.version.timestamp_ms);
            sealed.into_iter().try_for_each(|segment| {
                tx.ledger().segments().add(log, partition, segment, merge).map(drop)
            })?;
            tx.ledger().partitions().store(log, &ledgers)?;
            tx.rows().write(&tablets)?;
            if fate == Fate::Crashes {
                Err(Error::outage("crash", ""))
            } else {
                Ok(ledgers[&partition].clone())
            }
        })?;
        for event in read {
            let newest = if event.op == Op::Truncate {
                &mut self.truncated
            } else {
                self.newest.entry(event.id).or_default()
            };
            *newest = event.step.max(*newest);
        }
        self.note("jumps", ledger.jumps.saturating_sub(believed.jumps) as usize);
        if fate == Fate::Commits {
            self.believed.insert(partition, ledger);
        }
        Ok(())
    }

    fn random_step(&mut self) {
        let partition = self.random.i32(0..self.believed.len() as i32);
        let believed = self.believed[&partition].clone();
        let lane = [Some(LaneKind::Head), Some(LaneKind::Backfill), None][self.random.usize(..3)];
        match self.random.u8(..20) {
            0 => {
                self.claim();
                let zombie = self.step(partition, lane, &believed, Fate::Commits);
                assert_eq!(zombie.unwrap_err().kind, ErrorKind::Fenced);
            }
            1 => assert_eq!(self.step(partition, lane, &believed, Fate::Crashes).unwrap_err().cause, "crash"),
            2 | 3 => self.step(partition, lane, &believed, Fate::ReplyIsLost).unwrap(),
            // The grace period outlasts a retry, and the time that new partitions take to be noticed.
            4 | 5 => {
                self.claim();
                let (table, notes) = (self.source.table.clone(), "SELECT 1 FROM _freshet_notes");
                let swept = self.index.transact(|tx| {
                    let before = tx.query(notes, &[])?.len();
                    let mut page = SweepPage { table, after: None, max_notes: 2, grace_ms: 0 };
                    while let Some(key) = tx.rows().sweep(&page)?.resume_after {
                        page.after = Some(key);
                    }
                    Ok(before - tx.query(notes, &[])?.len())
                });
                self.note("swept notes", swept.unwrap());
            }
            _ => self.step(partition, lane, &believed, Fate::Commits).unwrap(),
        }
    }

    fn check(&mut self, context: &str) {
        for (id, (step, _)) in self.source.mirrored(self.index) {
            assert!(
                step >= self.newest[&id] && step > self.truncated,
                "{context}: row {id} stepped back or was revived"
            );
        }
        let log = self.source.log;
        let sql = "SELECT partition_id, from_offset, to_offset FROM _freshet_segments WHERE log = $1";
        let (ledgers, sealed) = self
            .index
            .read(|tx| Ok((tx.ledger().partitions().of(log)?, tx.query(sql, &[log.into()])?)))
            .unwrap();
        for (partition, ledger) in ledgers {
            let sealed = sealed.iter().filter(|row| row[0].as_int() == Some(partition.into()));
            let sealed =
                sealed.map(|row| OffsetRange::new(row[1].as_int().unwrap(), row[2].as_int().unwrap()));
            let open =
                ledger.gaps.iter().filter_map(|gap| gap.open).chain(ledger.open).map(|segment| segment.range);
            let ranges = sealed.chain(open).chain(ledger.gaps.iter().map(|gap| gap.remaining()));
            let mut offsets = Vec::from_iter(ranges.flat_map(|range| range.from..range.to));
            offsets.sort_unstable();
            assert_eq!(
                offsets,
                Vec::from_iter(0..ledger.head),
                "{context}: each offset is accounted for once"
            );
        }
    }

    fn run(&mut self, context: &str) {
        let may_reuse = self.random.bool();
        self.claim();
        for _ in 0..8 {
            (0..self.random.u8(..10)).for_each(|_| self.source.change(&mut self.random, may_reuse));
            for _ in 0..self.random.u8(..6) {
                self.random_step();
                self.check(context);
            }
            if self.random.u8(..8) == 0 {
                self.catch_up(context);
            }
        }
        self.catch_up(context);
    }

    fn catch_up(&mut self, context: &str) {
        self.claim();
        let unfinished = |simulation: &Self| {
            let mut lanes = simulation.believed.iter().map(|(at, ledger)| (*at, ledger.clone()));
            lanes.find(|(at, ledger)| {
                ledger.complete_to() < simulation.source.partitions[*at as usize].len() as i64
            })
        };
        while let Some((partition, ledger)) = unfinished(self) {
            let lane = if ledger.gaps.is_empty() || self.random.u8(..3) == 0 {
                LaneKind::Head
            } else {
                LaneKind::Backfill
            };
            self.step(partition, Some(lane), &ledger, Fate::Commits).unwrap();
            self.check(context);
        }
        self.source.assert_mirrored(self.index, context);
    }
}

fn simulate(new_scratch: fn() -> Scratch, histories: u64) {
    let mut tally = BTreeMap::new();
    for first in (0..histories).step_by(20) {
        let scratch = new_scratch();
        let mut index = scratch.open();
        for seed in first..first + 20 {
            let (mut random, name, log) = (Rng::with_seed(seed), format!("t{seed}"), seed as u32 + 2);
            index
                .transact(|tx| {
                    let mut topic = tx.ledger().topics().lock(&name)?;
                    topic.ledger.log = crate::model::TopicNumber(log);
                    tx.ledger().topics().store(topic)
                })
                .unwrap();
            let source = Source::new(&name, log, random.usize(1..4));
            let (believed, newest) = Default::default();
            Simulation {
                index: &mut index,
                random,
                source,
                believed,
                newest,
                truncated: 0,
                tally: &mut tally,
            }
            .run(&format!("seed {seed}"));
        }
    }
    assert!(
        ["jumps", "swept notes"].iter().all(|what| u64::from(tally[what]) > histories / 10),
        "too tame: {tally:?}"
    );
}

#[test]
fn a_thousand_histories_on_sqlite() {
    simulate(Scratch::sqlite, 1000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_hundred_histories_on_postgres() {
    simulate(Scratch::postgres, 100);
}
