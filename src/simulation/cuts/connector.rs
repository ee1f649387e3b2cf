//! Sends a history as Debezium or TiCDC would, with crashes that lose the last records and send earlier ones again,
//! and with batches that the producer repeats.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::kafka::Sent;
use super::message::{Message, PARTITIONS};
use super::renumbering::Renumbering;
use super::source::{History, KEYLESS, Step};
use crate::model::Millis;

const START_MS: Millis = 1_700_000_000_000;
const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
/// Empty transactions end a history, a second apart, as a connector's heartbeat query would make them.
const IDLE_TRANSACTIONS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Postgres,
    Gtid,
    Binlog,
    Ticdc,
}

/// With `repeats` the producer is not idempotent. Also returns how often a transaction was numbered anew.
pub fn send(history: &History, flavour: Flavour, repeats: bool, random: &mut Rng) -> (Vec<Sent>, u64) {
    let messages =
        if flavour == Flavour::Ticdc { ticdc(history) } else { debezium(history, flavour, random) };
    let first = if flavour == Flavour::Ticdc { 0 } else { history.snapshot.len() };
    let last = messages.iter().position(|message| message.source_ms > time_of(history.transactions.len()));
    let mut sent: Vec<(usize, Sent)> = Vec::new();
    let mut next = 0;
    let mut furthest = 0;
    let mut stored = first;
    // The first so many of the sent records are neither lost nor repeated any more.
    let mut settled = 0;
    // The first so many are not lost, but may be repeated.
    let mut never_lost_to = first;
    let mut now_ms = START_MS;
    let mut crashes = random.usize(..4);
    let mut renumbering: Option<Renumbering> = None;
    let mut renumberings = 0;
    while let Some(message) = messages.get(next) {
        if message.is_sent_once && next < furthest {
            next += 1;
            continue;
        }
        now_ms = (now_ms + random.i64(0..3)).max(message.source_ms);
        let mut record = message.send(now_ms, random);
        // The manual says that a second crash must not lose the change that a new numbering begins with.
        if let (Some(renumbering), Some(value)) = (&renumbering, &mut record.value)
            && renumbering.apply(&messages, next, value)
        {
            never_lost_to = sent.len() + 1;
        }
        sent.push((next, record));
        next += 1;
        furthest = furthest.max(next);
        // No fault hits the idle end. A watermark that is read again waits for the next, and the last has none.
        if repeats && Some(next) <= last && random.u8(..25) == 0 {
            sent.extend(last_batch(&sent[settled..], random));
            settled = sent.len();
        }
        if crashes == 0 || next <= stored || Some(next) > last || random.usize(..60) > 0 {
            continue;
        }
        crashes -= 1;
        // Each partition loses the end of what was in flight, and no offset beyond the first loss was stored.
        let in_flight =
            sent.split_off(sent.len().saturating_sub(random.usize(..12)).max(settled).max(never_lost_to));
        let may_lose = in_flight.iter().all(|(at, _)| !messages[*at].is_never_lost);
        let mut is_cut_off = BTreeMap::new();
        let mut acknowledged = next;
        for (at, record) in in_flight {
            let is_lost = is_cut_off.entry((record.topic.clone(), record.partition)).or_insert(false);
            *is_lost |= may_lose && at >= stored && random.u8(..3) == 0;
            if *is_lost { acknowledged = acknowledged.min(at) } else { sent.push((at, record)) }
        }
        let from = random.usize(stored.max(acknowledged.saturating_sub(30))..=acknowledged);
        stored = (stored..=from).rfind(|at| messages[*at].is_resumable).unwrap_or(stored);
        next = stored;
        now_ms += random.i64(100..4000);
        // A slot moves only when a later offset has been stored.
        let is_slot_behind = renumbering.as_ref().is_some_and(|it| it.resumed() == stored) || random.bool();
        settled = sent.len();
        if flavour == Flavour::Postgres
            && is_slot_behind
            && let Some(new) = Renumbering::of_restart(&messages, stored)
        {
            // With the pause above, that is longer than `FASTEST_RESTART_MS`.
            now_ms += 200;
            sent.extend(new.prelude(&messages).map(|message| (stored, message.send(now_ms, random))));
            renumbering = Some(new);
            renumberings += 1;
        }
    }
    (sent.into_iter().map(|(_, record)| record).collect(), renumberings)
}

/// The last few records of the partition that was sent to last. Kafka Connect's producer is not idempotent by default,
/// so if a broker dies before it answers, that partition alone gets them twice, with the same timestamps.
fn last_batch(sent: &[(usize, Sent)], random: &mut Rng) -> Vec<(usize, Sent)> {
    const LINGER_MS: Millis = 500;
    let (_, last) = sent.last().unwrap();
    let mut batch = sent.to_vec();
    batch.retain(|(_, record)| {
        (&record.topic, record.partition) == (&last.topic, last.partition)
            && record.timestamp_ms + LINGER_MS >= last.timestamp_ms
    });
    batch.drain(..random.usize(..batch.len()));
    for (_, record) in &mut batch[1..] {
        record.continues_batch = true;
    }
    batch
}

/// Whether something comes that rightly puts a consistent group in doubt again: a snapshot row behind a
/// transaction, or the first record of a TiCDC topic whose first watermarks a crash has lost.
pub fn sends_late_news(records: &[Sent], flavour: Flavour) -> bool {
    if flavour == Flavour::Ticdc {
        let first = records.iter().find(|record| record.topic == "s.shop.late");
        return first.is_some_and(|first| first.timestamp_ms >= time_of(1));
    }
    let is_snapshot_row = |record: &Sent| {
        record
            .value
            .as_ref()
            .and_then(|value| value["source"]["snapshot"].as_str())
            .is_some_and(|it| it != "false")
    };
    records.iter().skip_while(|record| is_snapshot_row(record)).any(is_snapshot_row)
}

fn time_of(transaction: usize) -> Millis {
    START_MS + 200 * transaction as Millis
}

fn with_idle_end(history: &History) -> impl Iterator<Item = (Millis, &[(&'static str, Step)])> {
    let busy = (1..).zip(&history.transactions).map(|(number, steps)| (time_of(number), &steps[..]));
    let end_ms = time_of(history.transactions.len()) + 14_000;
    busy.chain((0..IDLE_TRANSACTIONS).map(move |second| (end_ms + 1000 * second as Millis, &[][..])))
}

fn message(table: &str, step: Step, value: Value, source_ms: Millis) -> Message {
    let id = match step {
        Step::Put { id, .. } | Step::Delete { id } if table != KEYLESS => Some(id),
        _ => None,
    };
    Message {
        topic: format!("s.shop.{table}"),
        partition: id.map(|id| id as i32 % PARTITIONS),
        key: id.map(|id| json!({"id": id})),
        value: Some(value),
        source_ms,
        is_resumable: true,
        is_never_lost: false,
        is_sent_once: false,
    }
}

fn envelope(table: &str, step: Step, mut source: Value, transaction: Value) -> Value {
    source["table"] = table.into();
    let (op, before, after) = match step {
        Step::Put { id, value } => ("c", Value::Null, json!({"id": id, "note": value})),
        Step::Delete { id } => ("d", json!({"id": id}), Value::Null),
        Step::Truncate => ("t", Value::Null, Value::Null),
    };
    json!({"before": before, "after": after, "source": source, "transaction": transaction, "op": op})
}

fn debezium(history: &History, flavour: Flavour, random: &mut Rng) -> Vec<Message> {
    let source = |ms: Millis, place: u64, previous: Option<u64>, gtid: &str, snapshot: &str| {
        let mut source = match flavour {
            Flavour::Postgres => {
                let sequence = json!([previous.map(|lsn| lsn.to_string()), place.to_string()]).to_string();
                json!({"connector": "postgresql", "db": "db", "schema": "shop", "lsn": place, "sequence": sequence})
            }
            _ => {
                let gtid = (flavour == Flavour::Gtid).then_some(gtid);
                json!({"connector": "mysql", "db": "shop", "file": "binlog.000001", "pos": place, "gtid": gtid})
            }
        };
        source["version"] = json!("3.7.1.Final");
        source["ts_ms"] = json!(ms);
        source["snapshot"] = json!(snapshot);
        source
    };
    let mut messages = Vec::new();
    for (at, &(table, step)) in history.snapshot.iter().enumerate() {
        let stage = if at + 1 == history.snapshot.len() { "last" } else { "true" };
        let value = envelope(table, step, source(START_MS, 1, None, "", stage), Value::Null);
        messages.push(message(table, step, value, START_MS));
    }
    let mut place = 10;
    let mut previous = None;
    let mut number = 0;
    // A chunk is sent just before the transaction after it.
    let chunks = [&[][..]]
        .into_iter()
        .chain(history.chunks.iter().map(Vec::as_slice))
        .chain(std::iter::repeat(&[][..]));
    let mut previous_ms = START_MS;
    for ((ms, steps), chunk) in with_idle_end(history).zip(chunks) {
        for &(table, step) in chunk {
            let mut value =
                envelope(table, step, source(previous_ms, place, previous, "", "incremental"), Value::Null);
            value["op"] = json!("r");
            if flavour == Flavour::Postgres {
                value["source"]["lsn"] = Value::Null;
            }
            messages.push(Message { is_sent_once: true, ..message(table, step, value, previous_ms) });
        }
        previous_ms = ms;
        // MySQL's DDL leaves holes.
        number += 1 + u64::from(random.u8(..10) == 0);
        let gtid = format!("{SERVER}:{number}");
        let began = place;
        let id = |place: u64| match flavour {
            // Transactions do not begin in the order in which they commit.
            Flavour::Postgres => format!("{}:{place}", 1000 + (number ^ 1)),
            Flavour::Gtid => gtid.clone(),
            _ => format!("file=binlog.000001,pos={began}"),
        };
        let boundary = |value: Value| Message {
            topic: "s.transaction".into(),
            partition: Some(0),
            ..message("", Step::Truncate, value, ms)
        };
        place += 1;
        if let (Flavour::Gtid, &[(table, step @ Step::Truncate)]) = (flavour, steps) {
            let value = envelope(table, step, source(ms, place, None, &gtid, "false"), Value::Null);
            messages.push(Message { is_never_lost: true, ..message(table, step, value, ms) });
            continue;
        }
        messages
            .push(boundary(json!({"status": "BEGIN", "id": id(place), "event_count": null, "ts_ms": ms})));
        let mut counts = BTreeMap::<&str, u64>::new();
        for &(table, step) in steps {
            place += 1;
            let count = counts.entry(table).or_default();
            *count += 1;
            let transaction = json!({"id": id(place), "data_collection_order": count});
            let value = envelope(table, step, source(ms, place, previous, &gtid, "false"), transaction);
            let change = message(table, step, value, ms);
            messages.push(change.clone());
            if matches!(step, Step::Delete { .. }) {
                messages.push(Message { value: None, is_resumable: false, ..change });
            }
        }
        place += 1;
        previous = Some(place);
        let counts: Vec<Value> = counts
            .iter()
            .map(|(table, n)| json!({"data_collection": format!("shop.{table}"), "event_count": n}))
            .collect();
        messages.push(boundary(json!({
            "status": "END", "id": id(place), "event_count": steps.len(), "data_collections": counts, "ts_ms": ms,
        })));
    }
    messages
}

/// Every table's topic gets watermarks from the start, and the first rows come as a transaction.
fn ticdc(history: &History) -> Vec<Message> {
    let mut messages = Vec::new();
    for (number, (ms, steps)) in
        [(START_MS, &history.snapshot[..])].into_iter().chain(with_idle_end(history)).enumerate()
    {
        let tso = ms << 18;
        for &(table, step) in steps {
            let (kind, row) = match step {
                Step::Put { id, value } => {
                    ("INSERT", json!({"id": id.to_string(), "note": value.to_string()}))
                }
                Step::Delete { id } => ("DELETE", json!({"id": id.to_string()})),
                Step::Truncate => unreachable!(),
            };
            let value = json!({
                "id": 0, "database": "shop", "table": table, "pkNames": ["id"], "isDdl": false, "type": kind,
                "mysqlType": {"id": "int", "note": "int"}, "data": [row], "old": null, "_tidb": {"commitTs": tso},
            });
            messages.push(Message { is_resumable: false, ..message(table, step, value, ms) });
        }
        if number % 3 == 0 || steps.is_empty() {
            let value =
                json!({"id": 0, "isDdl": false, "type": "TIDB_WATERMARK", "_tidb": {"watermarkTs": tso + 1}});
            for (at, (table, partition)) in
                itertools::iproduct!(["a", "b", "late"], 0..PARTITIONS).enumerate()
            {
                let watermark = message(table, Step::Truncate, value.clone(), ms);
                messages.push(Message { partition: Some(partition), is_resumable: at == 0, ..watermark });
            }
        }
    }
    messages
}
