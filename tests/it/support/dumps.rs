//! Tests that need only a few lines: loading them, or sending them to a topic.

use std::path::Path;

use parquet::file::reader::SerializedFileReader;
use serde_json::Value;

use super::World;
use super::db::Backend;

impl World {
    /// With an archive, and no Kafka.
    pub fn for_dumps(backend: Backend) -> Self {
        Self::without_kafka(backend).with_archive()
    }

    pub fn with_archive(mut self) -> Self {
        self.set(format!("segment.store={}", self.dir.path().join("store").display()));
        self
    }

    pub fn load_lines(&self, lines: &[String]) {
        self.ok(&["load", self.file("lines.tsv", &lines.join("\n")).to_str().unwrap()]);
    }

    /// Returns the error.
    pub fn load_fails(&self, lines: &[String]) -> String {
        self.fails(&["load", self.file("refused.tsv", &lines.join("\n")).to_str().unwrap()])
    }

    /// Each line is a value, or a key, a TAB and a value.
    pub fn send_lines(&self, topic: &str, partition: i32, timestamp_ms: Option<i64>, lines: &[String]) {
        let mut writer = self.kafka().writer();
        writer.partition = Some(partition);
        writer.timestamp_ms = timestamp_ms;
        for line in lines {
            let (key, value) = line.split_once('\t').unwrap_or(("", line));
            writer.send(topic, key, (!value.is_empty()).then_some(value.as_bytes()));
        }
        writer.flush();
    }

    /// Makes a topic that the properties select, and returns its name.
    pub fn new_topic(&self, partitions: i32) -> String {
        let topic = format!("{}.changes", self.name);
        self.kafka().create_topic(&topic, partitions, &[]);
        topic
    }

    /// Waits until every change that a topic has applied is in a sealed segment, and that is in the store.
    pub fn wait_until_archived(&self, topic: &str) {
        let number = self.ledger_entries("_freshet_topics", &format!("name = '{topic}'"))[0]["log"].clone();
        super::wait_until("the archive", || {
            let ledgers = self.ledger_entries("_freshet_partitions", &format!("log = {number}"));
            ledgers.iter().all(|it| it["open"].is_null() && it["archived"] == it["segments"])
        });
    }

    fn ledger_entries(&self, table: &str, condition: &str) -> Vec<serde_json::Value> {
        let states = self.db.rows(&format!("SELECT state FROM {table} WHERE {condition}"));
        assert!(!states.is_empty(), "{table} has no row where {condition}");
        states.iter().map(|state| serde_json::from_str(state).unwrap()).collect()
    }

    /// The ledger's suspicions, each as its column and its kind.
    pub fn suspicions(&self) -> Vec<String> {
        self.db.rows("SELECT column_name, kind FROM _freshet_suspicions ORDER BY 1, 2")
    }

    /// Checks a query's rows, and that the archive agrees and makes the same.
    pub fn assert_rows_for_good(&self, sql: &str, expected: &[&str]) {
        assert_eq!(self.db.rows(sql), expected);
        for command in ["verify", "compact", "rebuild", "verify"] {
            self.ok(&[command]);
        }
        assert_eq!(self.db.rows(sql), expected, "after a rebuild");
    }

    /// Runs the first `freshet table VERB` that some advice gives, as a shell would. Returns what it prints.
    #[track_caller]
    pub fn follow(&self, advice: &str, verb: &str) -> String {
        let start = format!("freshet table {verb} ");
        let command = advice.split('`').find(|text| text.starts_with(&start));
        let words = shlex::split(command.unwrap_or_else(|| panic!("no {start}in: {advice}"))).unwrap();
        self.ok(&words[1..].iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Copies each file in the store, as an upload whose commit was refused would have left it.
    pub fn leave_orphans(&self) {
        fn copy(path: &Path) {
            if path.is_dir() {
                let paths: Vec<_> = path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
                paths.iter().for_each(|path| copy(path));
            } else if path.extension().is_some_and(|extension| extension == "parquet") {
                let name = format!("orphan-{}", path.file_name().unwrap().display());
                std::fs::copy(path, path.with_file_name(name)).unwrap();
            }
        }
        copy(&self.dir.path().join("store"));
    }

    /// Whether any file in the store has this text in a column.
    pub fn archive_holds(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &str) -> bool {
            if path.is_dir() {
                return path.read_dir().unwrap().any(|entry| holds(&entry.unwrap().path(), text));
            }
            let rows = std::fs::File::open(path).ok().and_then(|file| SerializedFileReader::new(file).ok());
            rows.is_some_and(|rows| rows.into_iter().any(|row| row.unwrap().to_string().contains(text)))
        }
        holds(&self.dir.path().join("store"), text)
    }

    /// Waits for the topic to stop, and returns the cause and the remedy.
    pub fn failure_of(&self, topic: &str) -> String {
        let topic = self.wait_for_topic(topic, "the topic to fail", |topic| topic["state"] == "failed");
        let text = |part: &Value| part.as_str().unwrap().to_owned();
        format!("{}. {}", text(&topic["error"]["cause"]), text(&topic["error"]["remedy"]))
    }
}
