//! A Kafka, a PostgreSQL or an OpenSearch of one test's own, which it may crash.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use super::db::Db;
use super::process::signal;

pub struct Private {
    dir: PathBuf,
    /// Which service this is, as the name of the variable in which `services.sh env` gives its address.
    variable: &'static str,
    is_secure: bool,
    search_settings: &'static str,
    first_port: u16,
}

/// Each service gets ten ports below the ephemeral range, which no other test takes even while the service is down.
pub fn reserve_ports() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| (10 * fastrand::u16(2000..3000)).into());
    NEXT.fetch_add(10, Ordering::Relaxed)
}

impl Private {
    pub fn kafka() -> Self {
        Self::start("FRESHET_TEST_BROKERS", false)
    }

    pub fn postgres() -> Self {
        Self::start("FRESHET_TEST_POSTGRES", false)
    }

    pub fn secure_kafka() -> Self {
        Self::start("FRESHET_TEST_BROKERS", true)
    }

    pub fn secure_postgres() -> Self {
        Self::start("FRESHET_TEST_POSTGRES", true)
    }

    /// `settings` are lines of its configuration.
    pub fn search(settings: &'static str) -> Self {
        let mut private = Self::new("FRESHET_TEST_SEARCH", false);
        private.search_settings = settings;
        private.restart();
        private
    }

    /// A secure service's `ca`, `cert` or `key`.
    pub fn pem(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.dir.display())
    }

    fn start(variable: &'static str, is_secure: bool) -> Self {
        let private = Self::new(variable, is_secure);
        private.restart();
        private
    }

    fn new(variable: &'static str, is_secure: bool) -> Self {
        Self {
            dir: std::env::temp_dir().join(format!("freshet-private-{:08x}", fastrand::u32(..))),
            variable,
            is_secure,
            search_settings: "",
            first_port: reserve_ports(),
        }
    }

    fn script(&self, verb: &str) -> String {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services.sh"));
        command.env("FRESHET_SERVICES_PORT", self.first_port.to_string());
        if self.is_secure {
            command.env("FRESHET_SERVICES_SECURE", "1");
        }
        // The other services are named, though they need not exist, so that the script leaves them alone.
        command.envs(
            ["FRESHET_TEST_BROKERS", "FRESHET_TEST_POSTGRES", "FRESHET_TEST_SEARCH"]
                .map(|name| (name, "elsewhere")),
        );
        let output = command
            .args([verb, "search"])
            .env("FRESHET_SERVICES_SEARCH_SETTINGS", self.search_settings)
            .env("FRESHET_SERVICES_DIR", &self.dir)
            .env_remove(self.variable)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn address(&self) -> String {
        self.script("env")
            .lines()
            .find_map(|line| Some(line.split_once(&format!("{}=", self.variable))?.1.to_owned()))
            .unwrap()
    }

    /// Ends it with no chance to tidy up.
    pub fn crash(&self) {
        match self.variable {
            "FRESHET_TEST_BROKERS" => signal(self.pid_in("kafka.pid"), "KILL"),
            "FRESHET_TEST_SEARCH" => signal(self.pid_in("search/pid"), "KILL"),
            _ => signal(self.pid_in("postgres/postmaster.pid"), "QUIT"),
        }
        self.wait_until_ended();
    }

    /// Starts PostgreSQL again with so few transaction ids left that it takes no writes until it has been vacuumed.
    pub fn use_up_transaction_ids(&self) {
        const PER_FILE: u64 = 1 << 20;
        // It stops three million ids before 2^31.
        const FILE: u64 = 2046;
        let bin =
            Db::at(&self.address()).rows("SELECT setting FROM pg_config WHERE name = 'BINDIR'").remove(0);
        signal(self.pid_in("postgres/postmaster.pid"), "INT");
        self.wait_until_ended();
        let script = format!(
            r#"source "$0" && unprivileged "$1/pg_resetwal" -x {} "$2" && unprivileged truncate -s 256K "$2/pg_xact/{FILE:04X}""#,
            FILE * PER_FILE
        );
        let mut command = Command::new("bash");
        command.args(["-c", &script, concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lib.sh"), &bin]);
        let output = command.arg(self.dir.join("postgres")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.restart();
    }

    fn wait_until_ended(&self) {
        let mut running = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services.sh"));
        running.arg("running").env("FRESHET_SERVICES_DIR", &self.dir);
        super::wait_until("the service to end", || !running.status().unwrap().success());
    }

    fn pid_in(&self, file: &str) -> u32 {
        let text = std::fs::read_to_string(self.dir.join(file)).unwrap();
        text.lines().next().unwrap().parse().unwrap()
    }

    /// Zeroes the length of the first batch in a topic's first partition, which the broker then cannot serve.
    pub fn jam(&self, topic: &str) {
        self.log_file(topic).write_all_at(&[0; 4], 8).unwrap();
    }

    /// How many bytes a topic's first partition has on the broker's disk.
    pub fn log_bytes(&self, topic: &str) -> u64 {
        self.log_file(topic).metadata().unwrap().len()
    }

    /// Crashes the broker, which comes back with only so many of those bytes, and a new leader epoch.
    pub fn lose_tail(&self, topic: &str, kept_bytes: u64) {
        self.crash();
        self.log_file(topic).set_len(kept_bytes).unwrap();
        self.restart();
    }

    fn log_file(&self, topic: &str) -> std::fs::File {
        let path = self.dir.join(format!("kafka/{topic}-0/00000000000000000000.log"));
        std::fs::File::options().read(true).write(true).open(path).unwrap()
    }

    /// Flips the last byte of a topic's first partition on the broker's disk.
    pub fn damage(&self, topic: &str) {
        let file = self.log_file(topic);
        let last = file.metadata().unwrap().len() - 1;
        let mut byte = [0];
        file.read_exact_at(&mut byte, last).unwrap();
        file.write_all_at(&[!byte[0]], last).unwrap();
    }

    pub fn restart(&self) {
        self.script("up");
    }

    /// A secure Kafka then knows the PLAIN user `next`, and no longer `freshet`.
    pub fn restart_without_first_user(&self) {
        std::fs::write(self.dir.join("without-first-user"), "").unwrap();
        self.restart();
    }

    /// What reaches a secure Kafka's listener for SASL, but for the credentials.
    pub fn sasl_properties(&self, mechanism: &str) -> Vec<String> {
        let port: u16 = self.address().rsplit(':').next().unwrap().parse().unwrap();
        vec![
            format!("stream.kafka.broker.list=127.0.0.1:{}", port + 3),
            "stream.kafka.consumer.prop.security.protocol=sasl_ssl".into(),
            format!("stream.kafka.consumer.prop.sasl.mechanism={mechanism}"),
            format!("stream.kafka.consumer.prop.ssl.ca.location={}", self.pem("ca")),
        ]
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        self.script("down");
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}
