//! Random histories of a MySQL table whose columns are added, renamed and dropped, as Canal would send them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use crate::config::{Config, TableSettings};
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::index::tests::{Scratch, prepare};
use crate::model::{NoHeaders, Offset, Record, Tablet, TopicNumber, Value};
use crate::segment::{ScanLimits, SegmentReader, SpoolFolder, WriteLimits, scan};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

struct Source {
    columns: Vec<&'static str>,
    rows: BTreeMap<i64, BTreeMap<&'static str, Option<i64>>>,
    /// Whether an update has only the columns that it changes.
    is_minimal: bool,
    log: Vec<String>,
    /// The log in brief, for a failure.
    story: Vec<String>,
}

impl Source {
    fn of(random: &mut fastrand::Rng) -> Self {
        let mut source = Self {
            columns: vec!["a", "b"],
            rows: BTreeMap::new(),
            is_minimal: random.bool(),
            log: Vec::new(),
            story: Vec::new(),
        };
        for _ in 0..30 {
            if random.u8(..4) == 0 { source.alter(random) } else { source.change(random) }
        }
        source.rows.remove(&9);
        source.insert(9, random);
        source
    }

    fn send(&mut self, mut message: Json) {
        message["database"] = "app".into();
        message["table"] = "t".into();
        message["es"] = (1000 * (1 + self.log.len())).into();
        let what = if message["sql"].is_null() { &message["data"] } else { &message["sql"] };
        self.story.push(format!("{} {} {what}", self.log.len(), message["type"]));
        self.log.push(message.to_string());
    }

    fn send_row(&mut self, kind: &str, id: i64, columns: &[&str]) {
        let text = |value: Option<i64>| value.map_or(Json::Null, |value| value.to_string().into());
        let cells = columns.iter().map(|name| (name.to_string(), text(self.rows[&id][name])));
        let row: Map<String, Json> = [("id".to_owned(), text(Some(id)))].into_iter().chain(cells).collect();
        let types: Map<String, Json> = row.keys().map(|name| (name.clone(), "int".into())).collect();
        self.send(json!({"type": kind, "isDdl": false, "pkNames": ["id"], "mysqlType": types, "data": [row], "old": null}));
    }

    fn insert(&mut self, id: i64, random: &mut fastrand::Rng) {
        self.rows.insert(id, self.columns.iter().map(|name| (*name, random_value(random))).collect());
        self.send_row("INSERT", id, &self.columns.clone());
    }

    fn change(&mut self, random: &mut fastrand::Rng) {
        let id = random.i64(1..6);
        let Some(row) = self.rows.get_mut(&id) else { return self.insert(id, random) };
        if random.u8(..5) == 0 {
            self.send_row("DELETE", id, &self.columns.clone());
            self.rows.remove(&id);
            return;
        }
        let changed = self.columns[random.usize(..self.columns.len())];
        row.insert(changed, random_value(random));
        let carried = if self.is_minimal { vec![changed] } else { self.columns.clone() };
        self.send_row("UPDATE", id, &carried);
    }

    fn alter(&mut self, random: &mut fastrand::Rng) {
        let own = self.columns[random.usize(..self.columns.len())];
        let free = random.choice(NAMES.into_iter().filter(|name| !self.columns.contains(name)).collect_vec());
        let clause = match (random.u8(..4), free) {
            (0, Some(new)) => {
                let default = random_value(random);
                self.columns.push(new);
                for row in self.rows.values_mut() {
                    row.insert(new, default);
                }
                format!("ADD {new} int DEFAULT {}", default.map_or("NULL".into(), |value| value.to_string()))
            }
            (1 | 2, Some(new)) => {
                self.columns.retain(|name| *name != own);
                self.columns.push(new);
                for row in self.rows.values_mut() {
                    row.insert(new, row[own]);
                }
                format!("RENAME COLUMN {own} TO {new}")
            }
            _ if self.columns.len() > 1 => {
                self.columns.retain(|name| *name != own);
                format!("DROP {own}")
            }
            _ => return,
        };
        self.send(json!({"type": "ALTER", "isDdl": true, "sql": format!("ALTER TABLE t {clause}")}));
    }

    fn decode(&self, offsets: impl Iterator<Item = usize>) -> Vec<Tablet> {
        let registry = Registry::preloaded(&[]).unwrap();
        let mut decoder = Decoder::new("topic", TopicNumber(2), &settings(), Vec::new(), &registry);
        for at in offsets {
            let value = Some(self.log[at].as_bytes());
            let timestamp_ms = Some(1 + at as i64);
            let record = Record {
                partition: 0,
                offset: Offset(at as i64),
                timestamp_ms,
                key: None,
                value,
                headers: &NoHeaders,
            };
            decoder.decode(&record).unwrap();
        }
        decoder.take()
    }

    fn is_mirrored_in(&self, index: &mut Index) -> bool {
        let sql = format!("SELECT id, {} FROM t ORDER BY id", self.columns.join(", "));
        let found = index.read(|tx| tx.query(&sql, &[])).unwrap();
        let expected = self.rows.iter().map(|(id, row)| {
            let cells = self.columns.iter().map(|name| row[name].map_or(Value::Null, Value::Int));
            [Value::Int(*id)].into_iter().chain(cells).collect_vec()
        });
        found == expected.collect_vec()
    }
}

fn random_value(random: &mut fastrand::Rng) -> Option<i64> {
    (random.u8(..4) > 0).then(|| random.i64(1..1000))
}

fn settings() -> TableSettings {
    Config::load(None, &[]).unwrap().topic("", &Default::default()).table
}

/// Makes the table again from one segment that holds the whole log.
fn rebuild(source: &Source, index: &mut Index) {
    let folder = SpoolFolder::new().unwrap();
    let mut spool = folder.spool().unwrap();
    spool.push_all(&source.decode(0..source.log.len())).unwrap();
    let files = spool
        .encode(WriteLimits { group_bytes: 1 << 20, batch_columns: 10 }, &folder, &|tablet| vec![tablet])
        .unwrap();
    let rebuilt = index.transact(|tx| {
        let table = tx.ledger().manifest(1)?.tables.remove(0);
        tx.schema().make_empty(&table, &settings(), true, &|_| Ok(()))?;
        let shape = table.shapes().next().unwrap();
        let limits = ScanLimits { rows: 4, bytes: 1 << 20 };
        files.iter().try_for_each(|file| {
            scan(&SegmentReader::open(file.open()?)?, &shape, limits, &mut |tablet| {
                let batch = [tablet];
                tx.schema().make_room("t", &batch, &settings())?;
                tx.rows().write(&batch)
            })
        })
    });
    rebuilt.unwrap();
}

fn check(scratch: fn() -> Scratch, seeds: u64) {
    let mut exact_after_jumps = 0;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = Source::of(&mut random);
        let has_jumped = seed % 2 == 1;
        let jump = if has_jumped { random.usize(..source.log.len()) } else { 0 };
        let scratch = scratch();
        let mut index = scratch.open();
        let order = (jump..source.log.len()).chain(0..jump).collect_vec();
        for batch in order.chunks(random.usize(1..8)) {
            let tablets = source.decode(batch.iter().copied());
            prepare(&mut index, &tablets, &settings()).unwrap();
            index.transact(|tx| tx.rows().write(&tablets)).unwrap();
        }
        let is_suspect = !index.read(|tx| tx.ledger().view()).unwrap().tables()[0].suspicions.is_empty();
        let context = format!("seed {seed}, jump to {jump}:\n{}", source.story.join("\n"));
        assert!(has_jumped || !is_suspect, "{context}");
        assert!(is_suspect || source.is_mirrored_in(&mut index), "{context}");
        exact_after_jumps += u64::from(has_jumped && !is_suspect);
        rebuild(&source, &mut index);
        assert!(source.is_mirrored_in(&mut index), "after a rebuild, {context}");
    }
    assert!(exact_after_jumps > seeds / 10);
}

#[test]
fn a_table_equals_its_source_or_is_suspect_and_a_rebuild_mends_it_on_sqlite() {
    check(Scratch::sqlite, 400);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_equals_its_source_or_is_suspect_and_a_rebuild_mends_it_on_postgres() {
    check(Scratch::postgres, 40);
}
