//! Captures of real Debezium, with kills of Connect. They lie beside the public samples, in `cases/transactions`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::Value;

use super::kafka::Sent;
use super::run::{Run, Scenario};
use super::source::State;
use crate::simulation::{in_memory, seeds_or, simulate};

fn lines(name: &str) -> Vec<Value> {
    let samples =
        std::env::var("FRESHET_SAMPLES").expect("FRESHET_SAMPLES names the folder of public samples");
    let text = std::fs::read_to_string(Path::new(&samples).join("../cases/transactions").join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn records(name: &str) -> Vec<Sent> {
    let sent = |line: Value| Sent {
        topic: line["topic"].as_str().unwrap().into(),
        partition: line["partition"].as_i64().unwrap() as i32,
        timestamp_ms: line["timestamp"].as_i64().unwrap(),
        key: Some(line["key"].clone()).filter(|key| !key.is_null()),
        value: Some(line["value"].clone()).filter(|value| !value.is_null()),
        continues_batch: false,
    };
    lines(name).into_iter().map(sent).collect()
}

fn row_text(id: &Value, note: &Value) -> String {
    format!("{id}|{}", note.as_str().map_or(note.to_string(), String::from))
}

/// The states as the source itself gave them.
fn recorded_states() -> Vec<State> {
    let state = |line: Value| {
        let rows = |table: &str| {
            line[table].as_array().unwrap().iter().map(|row| row.as_array().unwrap()).collect_vec()
        };
        let text =
            |table| rows(table).iter().map(|row| row_text(&row[0], row.last().unwrap())).sorted().collect();
        ["orders", "lines"].map(|table| (table.to_owned(), text(table))).into()
    };
    lines("postgres-states.jsonl").into_iter().map(state).collect()
}

/// The states that follow from taking the first copy of each change, in the order in which they were first sent.
fn derived_states(records: &[Sent]) -> Vec<State> {
    let changes = records
        .iter()
        .filter(|sent| is_mirrored(&sent.topic))
        .filter_map(|sent| Some((sent, sent.value.as_ref()?)));
    let place = |value: &Value| {
        let source = &value["source"];
        let previous = source["sequence"]
            .as_str()
            .and_then(|text| serde_json::from_str::<Value>(text).unwrap()[0].as_str()?.parse().ok());
        let began = value["transaction"]["id"].as_str().filter(|_| source["pos"].is_u64()).map(|id| {
            let same =
                records.iter().filter_map(|it| it.value.as_ref()).filter(|it| it["transaction"]["id"] == id);
            same.filter_map(|it| it["source"]["pos"].as_u64()).min().unwrap()
        });
        let is_snapshot = value["op"] == "r" && source["snapshot"] != "incremental";
        (!is_snapshot).then(|| began.or(source["pos"].as_u64()).or(previous).unwrap_or(0))
    };
    let order = |value: &Value| value["transaction"]["total_order"].as_u64();
    let mut tables: BTreeMap<String, BTreeMap<i64, String>> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    let mut states = Vec::new();
    let in_order = changes.sorted_by_key(|(_, it)| (place(it), order(it)));
    for (_, transaction) in &in_order.chunk_by(|(_, it)| place(it)) {
        for (sent, value) in transaction {
            let is_copy = order(value).is_some() && !seen.insert((place(value), order(value)));
            if is_copy {
                continue;
            }
            let rows = tables.entry(value["source"]["table"].as_str().unwrap().into()).or_default();
            let id = sent.key.as_ref().and_then(|key| key["id"].as_i64());
            match value["op"].as_str().unwrap() {
                "t" => rows.clear(),
                "d" => drop(rows.remove(&id.unwrap())),
                _ => drop(rows.insert(id.unwrap(), row_text(&value["after"]["id"], &value["after"]["note"]))),
            }
        }
        let filled = tables.iter().filter(|(_, rows)| !rows.is_empty());
        states.push(
            filled.map(|(name, rows)| (name.clone(), rows.values().cloned().sorted().collect())).collect(),
        );
    }
    states
}

fn is_mirrored(topic: &str) -> bool {
    [".orders", ".lines", ".items"].iter().any(|table| topic.ends_with(table))
}

fn run(records: &[Sent], states: &[State], may_doubt_again: bool, seed: u64) -> Run {
    let leader = &records.iter().find(|sent| sent.topic.ends_with(".transaction")).unwrap().topic;
    let scenario = Scenario {
        records: records.to_vec(),
        states: states.to_vec(),
        leader: leader.clone(),
        pattern: r".*\.(orders|lines|items)".into(),
        is_turned_on_late: false,
        may_doubt_again,
    };
    Run::new(scenario, Rng::with_seed(seed), in_memory())
}

fn replay(records: &[Sent], states: &[State], may_doubt_again: bool) {
    simulate(seeds_or(0..5), |seed| run(records, states, may_doubt_again, seed).finish());
}

#[test]
#[ignore = "needs the public samples"]
fn older_connectors_that_miscount_are_named() {
    for (name, cause) in
        [("pg-3.6.1-copy", "but its END counts 3"), ("pg-2.7.4-plain", "older than Debezium 3.6.1")]
    {
        let records = records(&format!("{name}.jsonl"));
        let status = run(&records, &derived_states(&records), false, 0).play().unwrap_err();
        assert!(status.contains(cause), "{status}");
    }
}

#[test]
#[ignore = "needs the public samples"]
fn postgres_has_only_the_states_that_its_source_recorded() {
    let records = records("postgres.jsonl");
    let states = recorded_states();
    assert_eq!(derived_states(&records), states.iter().dedup().cloned().collect_vec());
    replay(&records, &states, false);
}

#[test]
#[ignore = "needs the public samples"]
fn kills_inside_transactions_change_nothing() {
    for name in ["pg-3.7.1-copy", "pg-3.7.1-key", "pg-3.7.1-whole", "mysql-3.7.1-gtid-on"] {
        println!("{name}");
        let records = records(&format!("{name}.jsonl"));
        replay(&records, &derived_states(&records), false);
    }
}

#[test]
#[ignore = "needs the public samples"]
fn snapshots_and_truncates_that_nothing_counts_end_in_the_right_tables() {
    for name in ["pg-3.7.1-misc", "pg-3.7.1-snap", "mysql-3.7.1-gtid-off"] {
        println!("{name}");
        let records = records(&format!("{name}.jsonl"));
        let mut states = derived_states(&records);
        // Without GTIDs, the transactions after a truncate may be applied before it.
        if name.ends_with("gtid-off") {
            let without: Vec<Sent> = records
                .iter()
                .filter(|it| it.value.as_ref().is_none_or(|it| it["op"] != "t"))
                .cloned()
                .collect();
            states.splice(..0, derived_states(&without));
        }
        replay(&records, &states, true);
    }
}
