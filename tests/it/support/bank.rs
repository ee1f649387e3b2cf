//! pgbench's transactions, as Debezium sends them with `provide.transaction.metadata=true`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;

use super::db::Db;
use super::kafka::Writer;
use super::{SetOnDrop, World, now_ms, wait_until};

pub const TABLES: [&str; 4] = ["accounts", "tellers", "branches", "history"];
/// Each table's amounts add up to the same, in every state that the source has had.
pub const SUMS: &str = "SELECT (SELECT sum(amount) FROM accounts), (SELECT sum(amount) FROM tellers),
                               (SELECT sum(amount) FROM branches), (SELECT sum(amount) FROM history)";

pub struct Bank {
    pub prefix: String,
    pub version: &'static str,
    /// How many rows of the history each transaction has.
    pub history_rows: i64,
    pub transactions: i64,
    pub total: i64,
    amounts: HashMap<(&'static str, i64), i64>,
    lsn: i64,
    random: fastrand::Rng,
}

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    pub key: String,
    pub value: String,
}

impl Bank {
    /// Creates its topics, which the world's pattern selects.
    pub fn new(world: &World) -> Self {
        let bank = Self {
            prefix: world.name.clone(),
            version: "3.7.1.Final",
            history_rows: 1,
            transactions: 0,
            total: 0,
            amounts: HashMap::new(),
            lsn: 1000,
            random: fastrand::Rng::with_seed(1),
        };
        TABLES.iter().for_each(|table| world.kafka().create_topic(&bank.topic(table), 3, &[]));
        world.kafka().create_topic(&bank.leader(), 1, &[]);
        bank
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.public.{table}", self.prefix)
    }

    pub fn leader(&self) -> String {
        format!("{}.transaction", self.prefix)
    }

    /// The property that makes a group of its topics.
    pub fn property(&self) -> String {
        format!("stream.kafka.transaction.topic={}", self.leader())
    }

    /// Where the last commit ends.
    pub fn position(&self) -> String {
        format!("0/{:X}", self.lsn)
    }

    /// The next transaction: BEGIN, a change for each table in their order, and END.
    pub fn next(&mut self) -> Vec<Message> {
        self.transactions += 1;
        let (xid, previous, ms) = (self.transactions, self.lsn, now_ms());
        let delta = self.random.i64(1..1000);
        self.total += delta * self.history_rows;
        let boundary = |status: &str, lsn: i64, counts: &str| Message {
            topic: format!("{}.transaction", self.prefix),
            key: format!(r#"{{"id":"{xid}:{lsn}"}}"#),
            value: format!(r#"{{"status":"{status}","id":"{xid}:{lsn}",{counts},"ts_ms":{ms}}}"#),
        };
        let mut messages = vec![boundary("BEGIN", previous, r#""event_count":null,"data_collections":null"#)];
        let balances = TABLES
            .into_iter()
            .zip([100_000, 100, 10])
            .map(|(table, rows)| (table, self.random.i64(0..rows), 1));
        let entries = (1..=self.history_rows).map(|number| ("history", xid * 1000 + number, number));
        for (order, (table, id, number)) in (1..).zip(balances.chain(entries).collect_vec()) {
            let amount = match table {
                "history" => delta,
                _ => *self
                    .amounts
                    .entry((table, id))
                    .and_modify(|it| *it += delta * self.history_rows)
                    .or_insert(delta * self.history_rows),
            };
            let (lsn, version, name) = (previous + order, self.version, &self.prefix);
            let value = format!(
                r#"{{"before":null,"after":{{"id":{id},"owner":{},"amount":{amount},"filler":"{:<40}"}},"source":{{"version":"{version}","connector":"postgresql","name":"{name}","ts_ms":{ms},"snapshot":"false","db":"bank","sequence":"[\"{previous}\",\"{lsn}\"]","ts_us":{ms}000,"ts_ns":{ms}000000,"schema":"public","table":"{table}","txId":{xid},"lsn":{lsn},"xmin":null}},"transaction":{{"id":"{xid}:{lsn}","total_order":{order},"data_collection_order":{number}}},"op":"c","ts_ms":{ms},"ts_us":{ms}000,"ts_ns":{ms}000000}}"#,
                id % 10,
                ""
            );
            messages.push(Message { topic: self.topic(table), key: format!(r#"{{"id":{id}}}"#), value });
        }
        let count = |table| {
            let count = if table == "history" { self.history_rows } else { 1 };
            format!(r#"{{"data_collection":"public.{table}","event_count":{count}}}"#)
        };
        let counts = format!(
            r#""event_count":{},"data_collections":[{}]"#,
            messages.len() - 1,
            TABLES.map(count).join(",")
        );
        let end = previous + messages.len() as i64 + 1;
        messages.push(boundary("END", end, &counts));
        self.lsn = end;
        messages
    }

    /// Sends this many transactions, and returns their messages.
    pub fn transact(&mut self, writer: &Writer, count: usize) -> Vec<Message> {
        let messages = (0..count).flat_map(|_| self.next()).collect_vec();
        send(writer, &messages);
        messages
    }

    pub fn is_mirrored(&self, db: &Db) -> bool {
        db.try_rows(SUMS).is_ok_and(|rows| rows == [[self.total; 4].iter().join("|")])
    }

    #[track_caller]
    pub fn wait_until_mirrored(&self, db: &Db) {
        wait_until("the bank's mirror", || self.is_mirrored(db));
    }
}

pub fn send(writer: &Writer, messages: &[Message]) {
    messages.iter().for_each(|message| message.send(writer));
    writer.flush();
}

impl Message {
    pub fn send(&self, writer: &Writer) {
        writer.send(&self.topic, &self.key, Some(self.value.as_bytes()));
    }
}

/// What a reader has seen.
#[derive(Debug, Default)]
pub struct Audit {
    pub reads: u64,
    pub broken: u64,
    /// Those of the broken reads that `_freshet_cuts` told were consistent.
    pub misled: u64,
    /// The first of them all, with its time and the cut that the index stood at.
    pub example: Option<String>,
}

/// Runs `work`, while another connection keeps asking for one row whose values must all be equal.
pub fn audit(db: &Db, sql: &str, work: impl FnOnce()) -> Audit {
    let is_over = AtomicBool::new(false);
    let url = db.url.as_str();
    let sql = format!(
        "SELECT (SELECT max('consistent=' || is_consistent || ' at ' || source_position) FROM _freshet_cuts), sums.*
         FROM ({sql}) AS sums"
    );
    std::thread::scope(|scope| {
        let over = SetOnDrop(&is_over);
        let reader = scope.spawn(|| {
            let (db, mut audit) = (Db::at(url), Audit::default());
            while !is_over.load(Ordering::Relaxed) {
                let began = std::time::Instant::now();
                let row = db.rows(&sql).remove(0);
                audit.reads += 1;
                if !row.split('|').skip(1).all_equal() {
                    audit.broken += 1;
                    audit.misled += u64::from(row.starts_with("consistent=1"));
                    audit.example.get_or_insert(format!("{}: {row}", now_ms()));
                }
                // It leaves most of a core to the rest.
                std::thread::sleep(2 * began.elapsed());
            }
            audit
        });
        work();
        drop(over);
        reader.join().unwrap()
    })
}

impl World {
    /// The reasons why the one group is not consistent. `None` while there is no group.
    pub fn inconsistency(&self) -> Option<Vec<String>> {
        let status = self.status();
        let reasons = status["groups"][0]["inconsistency"].as_array()?;
        Some(reasons.iter().map(|it| it["reason"].as_str().unwrap().to_owned()).collect())
    }

    /// Until the index tells its readers so.
    #[track_caller]
    pub fn wait_until_consistent(&self) {
        wait_until("the group to be consistent", || {
            self.db.has("SELECT 1 FROM _freshet_cuts WHERE is_consistent = 1")
        });
    }
}
