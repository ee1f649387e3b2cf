//! Debezium's JDBC sink, on a Kafka Connect worker that stays warm from one run to the next.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::meter::{Run, cost, server_cpu_seconds};
use crate::report::{Report, figure, scaled};
use crate::support::db::{Backend, UrlParts};
use crate::support::process::Process;
use crate::support::{World, connect, env, free_port, wait_until};
use crate::tables::{ROOM_FOR_UPDATES, create_indexes, create_table};
use crate::workload::{LAST_IDS, PARTITIONS, Workload};

#[derive(Clone, Copy)]
pub struct Tuning {
    batch: usize,
    tasks: usize,
}

/// The winner of an earlier `sweep`.
pub const BEST: Tuning = Tuning { batch: 10_000, tasks: 2 };

pub struct Peer {
    url: String,
    pub process: Process,
    _world: World,
}

/// A running connector, which is deleted at the end. Its group is `connect-` and its world's name.
pub struct Sink {
    url: String,
    pub config: Value,
}

pub fn sweep(report: &mut Report) {
    let peer = Peer::warm();
    let workload = Workload::new(scaled(50_000) as i64, scaled(200_000));
    for batch in [1000, 5000, 10_000] {
        for tasks in [1, 2, 8] {
            let run = peer.drain(&workload, Tuning { batch, tasks });
            report.row(&[
                ("Batch", batch.into()),
                ("Tasks", tasks.into()),
                ("Events/s", figure(workload.orders.seq as f64 / run.seconds)),
            ]);
        }
    }
}

impl Peer {
    pub fn warm() -> Self {
        let world = World::new(Backend::Sqlite);
        let port = free_port();
        let jars = format!("{}/*", env("FRESHET_TEST_PEER"));
        let worker =
            format!("listeners=http://127.0.0.1:{port}\nconnector.client.config.override.policy=All");
        let process = connect::start_with(&world, &jars, &["-Xmx2g", "-XX:+UseParallelGC"], &worker, &[]);
        let peer = Self { url: format!("http://127.0.0.1:{port}/connectors"), process, _world: world };
        wait_until("Connect", || reqwest::blocking::get(&peer.url).is_ok_and(|reply| reply.status() == 200));
        peer.drain(&Workload::new(50_000, 200_000), BEST);
        peer
    }

    /// Each topic's table is named after the last part of the topic's name, and must exist.
    pub fn start(&self, world: &World, topics: &str, tuning: Tuning) -> Sink {
        self.start_naming(world, topics, tuning, None)
    }

    /// `names` says how tables are named instead.
    fn start_naming(&self, world: &World, topics: &str, tuning: Tuning, names: Option<&str>) -> Sink {
        let UrlParts { host, port, user, password, database } = world.db.parts();
        let mut config = json!({
            "name": world.name,
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics": topics,
            "tasks.max": tuning.tasks.to_string(),
            "transforms": "route",
            "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
            "transforms.route.regex": ".*\\.([^.]+)",
            "transforms.route.replacement": "$1",
            "connection.url": format!("jdbc:postgresql://{host}:{port}/{database}?reWriteBatchedInserts=true"),
            "connection.username": user,
            "connection.password": if password.is_empty() { "unused".into() } else { password },
            "insert.mode": "upsert",
            "primary.key.mode": "record_key",
            "delete.enabled": "true",
            "schema.evolution": "none",
            "use.reduction.buffer": "true",
            // With it on, the sink sends a date as a number, and fails.
            "dialect.postgres.unnest.insert.enabled": "false",
            "batch.size": tuning.batch.to_string(),
            "consumer.override.max.poll.records": tuning.batch.to_string(),
            // These count compressed bytes, so they already hold several batches.
            "consumer.override.max.partition.fetch.bytes": "1048576",
            "consumer.override.fetch.max.bytes": "8388608",
        });
        if let Some(names) = names {
            config["collection.name.format"] = names.into();
        }
        let url = format!("{}/{}", self.url, world.name);
        let request = reqwest::blocking::Client::new().put(format!("{url}/config"));
        let reply =
            request.header("content-type", "application/json").body(config.to_string()).send().unwrap();
        assert!(reply.status().is_success(), "{}", reply.text().unwrap());
        Sink { url, config }
    }

    /// The clock starts once its tasks have started.
    pub fn drain(&self, workload: &Workload, tuning: Tuning) -> Run {
        let world = World::new(Backend::Postgres);
        let fill_factor = if workload.has_updates() { ROOM_FOR_UPDATES } else { 100 };
        for orders in workload.tables() {
            create_table(&world.db, &orders.table, "", fill_factor);
            create_indexes(&world.db, &orders.table, workload.indexed);
        }
        let names = (!workload.others.is_empty()).then_some("${source.table}");
        let sink = self.start_naming(&world, &workload.orders.topic, tuning, names);
        sink.wait_until(|| sink.status().matches("RUNNING").count() > tuning.tasks);
        let began = Instant::now();
        let before = cost(&self.process).unwrap();
        let server_before = server_cpu_seconds(&world.db);
        sink.wait_until(|| {
            world
                .db
                .has(&format!("SELECT 1 FROM orders WHERE id >= {LAST_IDS} HAVING count(*) = {PARTITIONS}"))
        });
        let seconds = began.elapsed().as_secs_f64();
        let after = cost(&self.process).unwrap();
        let server_cpu_seconds = server_cpu_seconds(&world.db) - server_before;
        workload.tables().for_each(|orders| world.wait_until_mirrored(orders));
        Run {
            seconds,
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
            peak_mib: after.peak_mib,
            server_cpu_seconds,
            table_mib: workload.table_mib(&world.db),
            ..Run::default()
        }
    }
}

impl Sink {
    /// `path` is `stop`, `resume` or `offsets`. Returns whether Connect took the request.
    pub fn ask(&self, method: reqwest::Method, path: &str, body: &Value) -> bool {
        let request = reqwest::blocking::Client::new().request(method, format!("{}/{path}", self.url));
        request
            .header("content-type", "application/json")
            .body(body.to_string())
            .send()
            .unwrap()
            .status()
            .is_success()
    }

    fn status(&self) -> String {
        reqwest::blocking::get(format!("{}/status", self.url)).unwrap().text().unwrap()
    }

    /// It may take many minutes, so there is no deadline but the connector's failure.
    pub fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut looks = 0;
        while !holds() {
            looks += 1;
            std::thread::sleep(Duration::from_millis(50));
            if looks % 100 == 0 {
                let status = self.status();
                assert!(!status.contains("FAILED"), "{status}");
            }
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let _ = reqwest::blocking::Client::new().delete(&self.url).send();
    }
}
