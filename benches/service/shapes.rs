//! Inputs of unusual shapes, through Kafka into PostgreSQL with the archive on and `memory.limit=64MiB`.

use serde_json::{Map, Value, json};

use crate::meter::{Run, catch_up, command};
use crate::report::{Report, figure};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::messages::{Typed, canal, debezium, envelope, through_key_zero, typed};

pub fn run(report: &mut Report) {
    for schemas in [1, 2] {
        wide_schemas(report, schemas);
    }
    for is_growing in [false, true] {
        many_columns(report, is_growing);
    }
    large_canal_message(report);
    for rows in [2000, 20_000] {
        key_zero(report, rows);
    }
    for tables in [500, 2000] {
        let lines: Vec<String> =
            (0..tables).map(|n| envelope("c", &format!("t{n}"), json!({"id": n}), 0)).collect();
        let world = limited();
        row(report, &format!("{tables} tables"), through_kafka(&world, &lines));
        assert_eq!(world.db.rows("SELECT count(*) FROM _freshet_tables"), [tables.to_string()]);
    }
    refused_rows(report);
}

fn limited() -> World {
    let mut world = World::new(Backend::Postgres).with_archive();
    world.set("memory.limit=64MiB");
    world
}

fn through_kafka(world: &World, lines: &[String]) -> Run {
    world.send_lines(&world.new_topic(1), 0, None, lines);
    catch_up(world)
}

fn row(report: &mut Report, input: &str, run: Run) {
    report.row(&[
        ("Input", input.into()),
        ("Seconds", figure(run.seconds)),
        ("CPU seconds", figure(run.cpu_seconds)),
        ("Peak, MiB", figure(run.peak_mib)),
    ]);
}

fn wide_schemas(report: &mut Report, schemas: usize) {
    let names: Vec<&'static str> = (0..=100).map(|n| &*format!("c{n}").leak()).collect();
    let line = |id: usize| {
        let columns: Vec<Typed> =
            names[..100 + id % schemas].iter().map(|name| typed(name, "int32", id)).collect();
        debezium("mysql", id as i64, &columns)
    };
    let world = limited();
    let run = through_kafka(&world, &(0..50_000).map(line).collect::<Vec<_>>());
    assert_eq!(world.db.rows("SELECT count(*) FROM t WHERE c99 = id"), ["50000"]);
    row(report, &format!("50,000 rows of 100 columns, schemas in turn: {schemas}"), run);
}

/// Each row has a value in one column of its own. Unless `is_growing`, the first row names them all.
fn many_columns(report: &mut Report, is_growing: bool) {
    const COLUMNS: usize = 900;
    let line = |id: usize| {
        let own = if id == 0 && !is_growing { 0..COLUMNS } else { id..id + 1 };
        let row: Map<String, Value> =
            own.map(|n| format!("c{n}")).chain(["id".into()]).map(|name| (name, id.into())).collect();
        envelope("c", "t", row.into(), 0)
    };
    let world = limited();
    let run = through_kafka(&world, &(0..COLUMNS).map(line).collect::<Vec<_>>());
    assert_eq!(world.db.rows("SELECT id FROM t WHERE c899 = 899"), ["899"]);
    row(report, if is_growing { "900 rows, each with a new column" } else { "900 rows of 900 columns" }, run);
}

/// The largest that is taken by default. A broker takes none so large, so it is loaded.
fn large_canal_message(report: &mut Report) {
    let cells = |id: usize| -> Value {
        ["id", "a", "b", "c", "d", "e", "f", "g"].into_iter().map(|name| (name, id.to_string())).collect()
    };
    let mut message: Value = serde_json::from_str(&canal("INSERT", "t", cells(0), &[])).unwrap();
    message["data"] = (0..65_536).map(cells).collect();
    let world = limited();
    let run = command(&world, &["load", world.file("large.json", &message.to_string()).to_str().unwrap()]);
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["65536"]);
    row(report, "One Canal message of 65,536 rows and 8 columns, loaded", run);
}

fn key_zero(report: &mut Report, rows: i64) {
    let world = limited();
    let lines = through_key_zero(rows + 1);
    let (all, last) = lines.split_at(lines.len() - 3);
    row(report, &format!("{rows} rows that pass through key 0"), through_kafka(&world, all));
    world.send_lines(&format!("{}.changes", world.name), 0, None, last);
    row(report, "One more", catch_up(&world));
    assert_eq!(world.db.rows("SELECT count(*) FROM t WHERE body = 'body ' || id"), [(rows + 1).to_string()]);
}

fn refused_rows(report: &mut Report) {
    let mut world = limited();
    world.set("errors.tolerance=all");
    world.set("errors.deadletterqueue.max.pending=10000");
    world.db.run("CREATE TABLE t (id bigint PRIMARY KEY CHECK (id % 10 > 0))");
    let run = through_kafka(
        &world,
        &(0..50_000).map(|id| envelope("c", "t", json!({"id": id}), 0)).collect::<Vec<_>>(),
    );
    assert_eq!(world.db.rows("SELECT count(*) FROM _freshet_dead_letters"), ["5000"]);
    row(report, "5,000 of 50,000 rows refused by a CHECK", run);
}
