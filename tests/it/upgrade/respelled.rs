//! What the released binary stored otherwise than today's does, and locking it out once that is mended.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::messages::{canal, canal_ddl};
use crate::support::process::Process;
use crate::support::search::{Search, Server};
use crate::support::{World, http, released_binary};

fn load_with_release(world: &World, lines: &[String]) {
    world.ok_with(&released_binary(), &["load", world.file("old.tsv", &lines.join("\n")).to_str().unwrap()]);
}

#[test]
#[ignore = "needs the released binary and PostgreSQL"]
fn short_binary_keys_are_padded_in_rows_notes_and_the_archive() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        let row = |kind: &str, id: &str, n: &str| {
            canal(
                kind,
                "t",
                json!({"id": id, "tag": "x", "n": n}),
                &[("id", "binary(3)"), ("tag", "binary(2)")],
            )
        };
        load_with_release(
            &world,
            &[
                row("INSERT", "a", "1"),
                row("INSERT", "b", "2"),
                row("INSERT", "c", "3"),
                row("UPDATE", "c", "4"),
            ],
        );
        world.load_lines(&[row("DELETE", "a", "1"), row("UPDATE", "c", "5")]);
        world
            .assert_rows_for_good("SELECT length(id), length(tag), n FROM t ORDER BY n", &["3|2|2", "3|2|5"]);
    }
}

#[test]
#[ignore = "needs the released binary and PostgreSQL"]
fn a_decimal_key_that_was_stored_at_two_scales_becomes_one_row() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        let row = |kind: &str, id: &str, n: &str| {
            canal(kind, "t", json!({"id": id, "n": n}), &[("id", "decimal(9,3)")])
        };
        load_with_release(&world, &[row("INSERT", "1.5", "1"), row("INSERT", "2.5", "2")]);
        load_with_release(&world, &[row("UPDATE", "1.500", "3"), row("DELETE", "2.500", "2")]);
        world.load_lines(&[row("INSERT", "4.500", "4")]);
        world.assert_rows_for_good("SELECT n FROM t ORDER BY n", &["3", "4"]);
    }
}

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn a_rename_waits_for_the_release_to_stop_and_then_keeps_it_out() {
    let world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[canal("INSERT", "t", json!({"id": "1", "a": "10"}), &[])]);
    let released = Process::spawn(world.command_of(&released_binary(), &["run"]));
    world.db.wait_for_rows("SELECT a FROM t", || vec!["10".into()]);
    world.db.wait_for_rows("SELECT count(*) FROM _freshet_controllers", || vec!["1".into()]);

    let rename = world.file("rename.json", &canal_ddl("t", "ALTER TABLE t RENAME COLUMN a TO b", 1));
    assert!(world.fails(&["load", rename.to_str().unwrap()]).contains("runs an earlier release"));
    released.terminate();
    world.ok(&["load", rename.to_str().unwrap()]);
    assert_eq!(world.db.rows("SELECT b FROM t"), ["10"]);
    let refused = Process::spawn(world.command_of(&released_binary(), &["run"])).finish();
    assert!(refused.code == Some(1) && refused.stderr.contains("format 2"), "{}", refused.stderr);
}

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn a_table_command_waits_for_the_release_to_stop_and_then_keeps_it_out() {
    let world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[canal("INSERT", "t", json!({"id": "1", "a": "10"}), &[])]);
    let released = Process::spawn(world.command_of(&released_binary(), &["run"]));
    world.db.wait_for_rows("SELECT a FROM t", || vec!["10".into()]);
    world.db.wait_for_rows("SELECT count(*) FROM _freshet_controllers", || vec!["1".into()]);

    let drop_column = ["table", "drop-column", "t", "a"];
    assert!(world.fails(&drop_column).contains("runs an earlier release"));
    assert_eq!(world.db.rows("SELECT a FROM t"), ["10"]);
    released.terminate();
    world.ok(&drop_column);
    world.assert_rows_for_good("SELECT id FROM t", &["1"]);
    let columns = "SELECT column_name FROM information_schema.columns WHERE table_name = 't' ORDER BY 1";
    assert_eq!(world.db.rows(columns), ["_freshet_version", "id"]);
    let refused = Process::spawn(world.command_of(&released_binary(), &["run"])).finish();
    assert!(refused.code == Some(1) && refused.stderr.contains("format 2"), "{}", refused.stderr);
}

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn a_search_index_waits_for_the_release_to_stop_and_then_keeps_it_out() {
    let mut world = World::new(Backend::Postgres);
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[canal("INSERT", "t", json!({"id": "1", "a": "10"}), &[])]);
    let old_command = || world.command_of(&released_binary(), &["run"]);
    let (released, again) = (Process::spawn(old_command()), old_command());
    world.db.wait_for_rows("SELECT a FROM t", || vec!["10".into()]);
    world.db.wait_for_rows("SELECT count(*) FROM _freshet_controllers", || vec!["1".into()]);

    // The tables are watched before anything is made on the server, so one that only says that it is empty will do.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::at(format!("http://{}", listener.local_addr().unwrap()));
    http::serve(
        listener,
        |head, _| if head[0].starts_with("GET") { (200, "{}".into()) } else { (503, String::new()) },
    );
    let _search = Search::describe(&mut world, &server, "search.table=t");
    let _today = world.start();
    let has_error =
        |words: &'static str| move |it: &Value| it["error"].as_str().is_some_and(|it| it.contains(words));
    world.wait_for_search("the wait for the release", has_error("runs an earlier release"));
    released.terminate();
    world.wait_for_search("a try to make its index", has_error("503"));
    let refused = Process::spawn(again).finish();
    assert!(refused.code == Some(1) && refused.stderr.contains("format 2"), "{}", refused.stderr);
}
