//! Real services and real processes, for the tests and the benchmarks.

pub mod bank;
pub mod browser;
pub mod connect;
pub mod db;
pub mod documents;
mod dumps;
pub mod http;
pub mod java;
pub mod kafka;
pub mod messages;
pub mod mirror;
pub mod orders;
pub mod process;
pub mod registry;
pub mod search;
pub mod services;
pub mod watch;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use self::db::{Backend, Db};
use self::kafka::Kafka;
use self::orders::Orders;
use self::process::{Output, Process};

pub const JUMP: &str = "realtime.segment.offsetAutoReset";
const PATIENCE: Duration = Duration::from_secs(120);

/// One deployment: an index, a group, and the properties that every command gets.
pub struct World {
    pub name: String,
    pub dir: tempfile::TempDir,
    pub db: Db,
    /// Of two that set the same property, the later one wins.
    pub properties: Vec<String>,
    /// The binary that commands run. It is today's unless a test changes it.
    pub binary: PathBuf,
    /// The folder that every command gets as `--config`.
    pub config: Option<PathBuf>,
    kafka: Option<Kafka>,
}

/// Sets a flag when it is dropped, so that the threads which run until then end even if a check fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test.sh"))
}

/// The binary that Cargo has built, unless `FRESHET_TEST_BINARY` names another build of today's code.
pub fn todays_binary() -> PathBuf {
    match std::env::var_os("FRESHET_TEST_BINARY") {
        // Commands run in folders of their own, where a relative path would mean something else.
        Some(path) => std::path::absolute(path).unwrap(),
        None => env!("CARGO_BIN_EXE_freshet").into(),
    }
}

pub fn released_binary() -> PathBuf {
    let path = std::env::var_os("FRESHET_TEST_RELEASED");
    path.expect("FRESHET_TEST_RELEASED is not set; run scripts/check-upgrade.sh").into()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// A port that nothing listens on, below the ephemeral range and apart from the private services'.
pub fn free_port() -> u16 {
    wait_for("a free port", || {
        let port = fastrand::u16(30_100..32_700);
        std::net::TcpListener::bind(("127.0.0.1", port)).is_ok().then_some(port)
    })
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

impl World {
    pub fn without_kafka(backend: Backend) -> Self {
        Self::on(None, backend.server())
    }

    pub fn new(backend: Backend) -> Self {
        Self::on(Some(&env("FRESHET_TEST_BROKERS")), backend.server())
    }

    /// With no PostgreSQL server, the index is SQLite.
    pub fn on(brokers: Option<&str>, server: Option<String>) -> Self {
        let name = format!("t{:08x}", fastrand::u32(..));
        let dir = tempfile::tempdir().unwrap();
        let db = Db::create(server, &name, dir.path());
        let mut properties = vec![format!("index.url={}", db.url), "http.listen=127.0.0.1:0".into()];
        // The default is one of each on a small machine, and several on a large one.
        if let Ok(threads) = std::env::var("FRESHET_TEST_READERS_AND_WRITERS") {
            properties.push(format!("decode.threads={threads}"));
            properties.push(format!("index.writers.per.topic={threads}"));
        }
        if let Some(brokers) = brokers {
            properties.extend([
                format!("stream.kafka.broker.list={brokers}"),
                format!("stream.kafka.group.id={name}"),
                format!("stream.kafka.topic.pattern={name}\\..*"),
                // The least that a broker allows, so that a killed controller is soon replaced.
                "stream.kafka.consumer.prop.session.timeout.ms=6000".into(),
            ]);
        }
        let kafka = brokers.map(|brokers| Kafka::new(brokers, &name));
        Self { name, dir, db, properties, binary: todays_binary(), config: None, kafka }
    }

    pub fn kafka(&self) -> &Kafka {
        self.kafka.as_ref().unwrap()
    }

    pub fn set(&mut self, property: impl Into<String>) {
        self.properties.push(property.into());
    }

    /// Sets properties under `realtime.segment.offsetAutoReset`.
    pub fn set_jump(&mut self, properties: &[&str]) {
        self.properties.extend(properties.iter().map(|property| format!("{JUMP}.{property}")));
    }

    /// Creates a topic that this world's pattern selects, for changes to `table`.
    pub fn orders(&self, table: &str, partitions: i32) -> Orders {
        let topic = format!("{}.{table}", self.name);
        self.kafka().create_topic(&topic, partitions, &[]);
        Orders::new(&topic, table)
    }

    pub fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(&self.binary, args)
    }

    pub fn command_of(&self, binary: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(binary);
        command
            .current_dir(self.dir.path())
            .args(self.properties.iter().flat_map(|property| ["-X", property]))
            .args(self.config.iter().flat_map(|folder| [Path::new("--config"), folder]))
            .args(args);
        command
    }

    pub fn start(&self) -> Process {
        Process::spawn(self.command(&["run"]))
    }

    pub fn freshet(&self, args: &[&str]) -> Output {
        Process::spawn(self.command(args)).finish()
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.ok_with(&self.binary, args)
    }

    #[track_caller]
    pub fn ok_with(&self, binary: &Path, args: &[&str]) -> String {
        let output = Process::spawn(self.command_of(binary, args)).finish();
        assert_eq!(output.code, Some(0), "{} {args:?}: {}{}", binary.display(), output.stdout, output.stderr);
        output.stdout
    }

    /// Runs a command that must exit with 1, and returns its standard error.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        let output = self.freshet(args);
        assert_eq!(output.code, Some(1), "{args:?}: {}", output.stderr);
        output.stderr
    }

    #[track_caller]
    pub fn catch_up(&self) {
        self.ok(&["run", "--until-caught-up"]);
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.ok(&["status", "--json"])).unwrap()
    }

    /// The topic's part of `status --json`, or null if the ledger does not have the topic.
    pub fn topic(&self, name: &str) -> Value {
        let status = self.status();
        status["topics"]
            .as_array()
            .unwrap()
            .iter()
            .find(|topic| topic["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_topic(&self, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let topic = self.topic(name);
            if !topic.is_null() && holds(&topic) { Some(topic) } else { None }
        })
    }

    #[track_caller]
    pub fn wait_until_mirrored(&self, orders: &Orders) {
        wait_until(&format!("table {} to equal its source", orders.table), || orders.is_mirrored(&self.db));
    }
}

pub fn partitions(topic: &Value) -> &[Value] {
    topic["partitions"].as_array().unwrap()
}

pub fn gaps(topic: &Value) -> usize {
    partitions(topic).iter().map(|partition| partition["gaps"].as_array().unwrap().len()).sum()
}
