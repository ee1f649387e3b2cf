//! Has the release make the indexes that `stored.rs` describes, and puts them through that file's checks.

use std::path::Path;
use std::process::Command;

use crate::stored::{Log, closes_its_gap, opens_and_takes_loads};
use crate::support::db::Backend;
use crate::support::documents::send;
use crate::support::process::Process;
use crate::support::{World, env, gaps, released_binary};

const HEADING: &str =
    "-- Made by scripts/check-upgrade.sh --store-fixtures. tests/it/stored.rs describes it.\n";

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn fixtures_that_the_release_makes_afresh_pass_the_stored_ones_checks() {
    for backend in Backend::BOTH {
        let fixture = make(backend);
        opens_and_takes_loads(backend, &fixture);
        closes_its_gap(backend, &fixture);
        if let Some(folder) = std::env::var_os("FRESHET_TEST_STORE_FIXTURES") {
            let name = format!("released-{backend:?}.sql").to_lowercase();
            std::fs::write(Path::new(&folder).join(name), fixture).unwrap();
        }
    }
}

fn make(backend: Backend) -> String {
    let mut world = World::new(backend);
    world.binary = released_binary();
    world.set("segment.store=none");
    world.set("errors.tolerance=all");
    world.set("table.index.by_seq=seq");
    world.set_jump(&["enable=true", "offsetThreshold=100", "maxBackfillRecordsPerSecond=1"]);
    let log = Log::new();
    let topic = log.send_before_gap(&world);
    world.catch_up();

    log.send_gap(&world, &topic);
    let controller = world.start();
    let jumped = world.wait_for_topic(&topic, "the jump", |topic| gaps(topic) == 1);
    let end = jumped["partitions"][0]["head"].as_u64().unwrap() + log.after_gap.len() as u64;
    send(&world.kafka().writer(), &topic, &log.after_gap);
    world.wait_for_topic(&topic, "the changes after the gap", |topic| topic["partitions"][0]["head"] == end);
    world.ok(&["topic", "set", &topic, "tablet.row.size=100"]);
    controller.terminate();

    // The ledger names the host in commands and in controllers' ids, and that name stays out of the repository.
    let host = gethostname::gethostname().into_string().unwrap();
    let host_in_ids = host.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let sql = dump(&world)
        .replace(&world.name, "stored")
        .replace(&format!("@{host}"), "@host")
        .replace(&format!("'{host_in_ids}-"), "'host-");
    format!("{HEADING}{sql}")
}

/// The whole database as plain statements, from its own dump tool.
fn dump(world: &World) -> String {
    let mut command;
    if let Some(path) = world.db.url.strip_prefix("sqlite:") {
        command = Command::new("sqlite3");
        command.args([path, ".dump"]);
    } else {
        command = Command::new(Path::new(&env("FRESHET_TEST_POSTGRES_BIN")).join("pg_dump"));
        command.args(["--inserts", "--no-owner", "--no-privileges", &world.db.url]);
    }
    let output = Process::spawn(command).finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    // pg_dump adds comments, commands for psql, and settings that other versions of the server lack.
    let is_noise = |line: &str| {
        line.is_empty()
            || ["--", "\\", "SET ", "SELECT pg_catalog."].iter().any(|start| line.starts_with(start))
    };
    output.stdout.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
}
