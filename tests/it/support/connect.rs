//! Real Debezium connectors on a standalone Kafka Connect worker.

use std::process::Command;

use super::db::{Db, UrlParts};
use super::process::Process;
use super::{World, env, wait_for};

/// Each connector is the text of its properties.
pub fn start(world: &World, connectors: &[String]) -> Process {
    start_with(
        world,
        &format!("{}/*", env("FRESHET_TEST_JARS")),
        &["-Xmx512m", "-XX:TieredStopAtLevel=1"],
        "listeners=http://127.0.0.1:0",
        connectors,
    )
}

/// The worker stores its offsets often, so that a kill leaves one in the middle of things.
pub fn start_storing_often(world: &World, class_path: &str, connector: &str) -> Process {
    start_with(
        world,
        class_path,
        &["-Xmx512m", "-XX:TieredStopAtLevel=1"],
        "listeners=http://127.0.0.1:0\noffset.flush.interval.ms=1500\nproducer.compression.type=zstd",
        &[connector.to_owned()],
    )
}

/// Kills a worker once it has stored offsets. It rewrites their file in place, and one that finds that empty takes a
/// new snapshot. So the last whole file is put back, as a worker that keeps its offsets in Kafka would find them.
pub fn kill(world: &World, worker: &mut Process) {
    /// A map that Java has serialised ends with this.
    const END_OF_BLOCK: &[u8] = b"x";
    let path = world.dir.path().join("offsets");
    let whole = || std::fs::read(&path).ok().filter(|bytes| bytes.ends_with(END_OF_BLOCK));
    let stored = wait_for("stored offsets", whole);
    worker.kill();
    if whole().is_none() {
        std::fs::write(&path, stored).unwrap();
    }
}

/// `worker` holds more of the worker's own properties.
pub fn start_with(
    world: &World,
    class_path: &str,
    java: &[&str],
    worker: &str,
    connectors: &[String],
) -> Process {
    let worker = format!(
        "bootstrap.servers={}\noffset.storage.file.filename={}/offsets\nplugin.discovery=service_load\n{worker}
         key.converter=org.apache.kafka.connect.json.JsonConverter\nvalue.converter=org.apache.kafka.connect.json.JsonConverter",
        world.kafka().brokers,
        world.dir.path().display(),
    );
    let mut command = Command::new("java");
    command.args(java).args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path]);
    command
        .arg("org.apache.kafka.connect.cli.ConnectStandalone")
        .arg(world.file("worker.properties", &worker));
    for (number, text) in connectors.iter().enumerate() {
        command.arg(world.file(&format!("connector-{number}.properties"), text));
    }
    Process::spawn(command)
}

/// What every source connector here has in common. Its topics begin with `name`.
pub fn source(name: &str, class: &str) -> String {
    format!(
        "name={name}\nconnector.class=io.debezium.connector.{class}\ntopic.prefix={name}\nskipped.operations=none
         poll.interval.ms=50\ntopic.creation.default.partitions=3\ntopic.creation.default.replication.factor=1\n"
    )
}

pub fn postgres(name: &str, db: &Db) -> String {
    let UrlParts { host, port, user, password, database } = db.parts();
    source(name, "postgresql.PostgresConnector")
        + &format!(
            "plugin.name=pgoutput\nslot.name={name}\npublication.name={name}\ndatabase.hostname={host}\ndatabase.port={port}
             database.user={user}\ndatabase.password={password}\ndatabase.dbname={database}\n"
        )
}
