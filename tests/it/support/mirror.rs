//! A PostgreSQL of one test's own as a source, captured by real Debezium.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::db::Db;
use super::process::Process;
use super::services::Private;
use super::{SetOnDrop, World, connect};

pub struct Captured {
    _connect: Process,
    pub db: Db,
    /// Of a user who may only read.
    pub url: String,
    _server: Private,
}

impl Captured {
    /// `connector` has more of the connector's properties.
    pub fn start(world: &World, schema: &str, connector: &str) -> Self {
        let server = Private::postgres();
        let db = Db::create(Some(server.address()), "shop", world.dir.path());
        db.run(schema);
        db.run("CREATE ROLE reader LOGIN IN ROLE pg_read_all_data");
        let url = format!("postgres://reader@127.0.0.1:{}/shop", db.parts().port);
        let connect = connect::start(world, &[connect::postgres(&world.name, &db) + connector]);
        Self { _connect: connect, db, url, _server: server }
    }

    /// Runs a statement this often while `work` does.
    pub fn under_load<T>(&self, sql: &str, interval: Duration, work: impl FnOnce() -> T) -> T {
        let is_over = AtomicBool::new(false);
        let url = self.db.url.as_str();
        std::thread::scope(|scope| {
            let _over = SetOnDrop(&is_over);
            scope.spawn(|| {
                let db = Db::at(url);
                let mut due = Instant::now();
                while !is_over.load(Ordering::Relaxed) {
                    db.run(sql);
                    due = Instant::now().max(due + interval);
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                }
            });
            work()
        })
    }
}

impl World {
    /// The exit status and the report of `freshet verify --source`.
    #[track_caller]
    pub fn verify_source(&self, url: &str, more: &[&str]) -> (i32, Value) {
        let output = self.freshet(&[&["verify", "--json", "--source", url], more].concat());
        let report =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("no report: {}", output.stderr));
        (output.code.unwrap(), report)
    }
}

/// Each of a report's differences, such as `missing orders (7)`.
pub fn differences(report: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = report["differences"].as_array().unwrap();
    all.iter()
        .map(|it| format!("{} {} ({})", text(&it["kind"]), text(&it["table"]), text(&it["key"])))
        .collect()
}

/// All that a report says of one table in words: its problem and its warnings, each with its remedy.
pub fn advice(report: &Value, table: &str) -> String {
    let table = report["tables"].as_array().unwrap().iter().find(|it| it["name"] == table).unwrap();
    let notices = table["warnings"].as_array().unwrap().iter().chain([&table["problem"]]);
    notices
        .filter_map(|it| Some(format!("{}. {}\n", it["cause"].as_str()?, it["remedy"].as_str()?)))
        .collect()
}
