//! Small inputs, in `tests/cases`, that each stand for a kind which a sink can get wrong in silence.

mod list;

use std::path::PathBuf;

use self::list::CASES;
use crate::support::db::Backend;
use crate::support::{World, now_ms, partitions};

struct Case {
    /// The file's name, without `.tsv`.
    name: &'static str,
    properties: &'static [&'static str],
    /// SQL that makes the table beforehand.
    setup: &'static str,
    is_for_postgres: bool,
    /// Words of the error with which the input is refused at first, and what is then done about it.
    refusal: Option<(&'static str, Remedy)>,
    sql: &'static str,
    /// The rows that `sql` gives in the end.
    expected: &'static [&'static str],
}

#[derive(Clone, Copy)]
enum Remedy {
    Properties(&'static [&'static str]),
    /// The statement that the error has in backquotes.
    QuotedSql,
    /// The error's `freshet table rekey`. The lines before the new key are then read with this property.
    Rekey(&'static str),
    /// These statements, with the case's own properties removed.
    Sql(&'static str),
    /// The producer is set up as the error says, and sends this dump.
    Producer(&'static str),
}

impl Case {
    fn file(&self) -> PathBuf {
        PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{}.tsv", self.name))
    }

    fn set_up(&self, world: &mut World) {
        eprintln!("case {}", self.name);
        world.set(format!("segment.store={}", world.dir.path().join("store").display()));
        world.properties.extend(self.properties.iter().map(|property| property.to_string()));
        if !self.setup.is_empty() {
            world.db.run_script(self.setup);
        }
    }

    fn load(&self, mut world: World) {
        self.set_up(&mut world);
        let mut file = self.file();
        if let Some((words, remedy)) = self.refusal {
            let error = world.fails(&["load", file.to_str().unwrap()]);
            assert!(error.contains(words), "{error}");
            match remedy {
                Remedy::Properties(properties) => {
                    for property in properties {
                        assert!(error.contains(property.split('=').next().unwrap()), "{property}: {error}");
                        world.set(*property);
                    }
                }
                Remedy::QuotedSql => world.db.run(error.split('`').nth(1).unwrap()),
                Remedy::Rekey(property) => {
                    world.follow(&error, "rekey");
                    assert!(world.fails(&["load", file.to_str().unwrap()]).contains(property));
                    world.set(property);
                }
                Remedy::Sql(sql) => {
                    world.properties.retain(|property| !self.properties.contains(&property.as_str()));
                    world.db.run_script(sql);
                }
                Remedy::Producer(dump) => file = world.file("mended.tsv", dump),
            }
        }
        world.ok(&["load", file.to_str().unwrap()]);
        assert_eq!(world.db.rows(self.sql), self.expected);
        if self.setup.is_empty() {
            for command in ["verify", "compact", "rebuild", "verify"] {
                world.ok(&[command]);
            }
            assert_eq!(world.db.rows(self.sql), self.expected);
        }
    }

    /// Each record has a partition of its own, so that only their timestamps order them. The newest is applied
    /// first, and each in a batch of its own.
    fn apply_in_reverse(&self, mut world: World, records: &[KeyAndValue]) {
        self.set_up(&mut world);
        let topic = format!("{}.changes", world.name);
        world.kafka().create_topic(&topic, records.len() as i32, &[]);
        let _freshet = world.start();
        let mut writer = world.kafka().writer();
        let first_ms = now_ms() - 1000;
        for (at, (key, value)) in records.iter().enumerate().rev() {
            writer.partition = Some(at as i32);
            writer.timestamp_ms = Some(first_ms + at as i64);
            writer.send(&topic, key, value.as_deref().map(str::as_bytes));
            writer.flush();
            world.wait_for_topic(&topic, "the record to be applied", |topic| {
                assert!(topic["error"].is_null(), "{}", topic["error"]);
                partitions(topic).get(at).is_some_and(|partition| partition["head"] == 1)
            });
        }
        assert_eq!(world.db.rows(self.sql), self.expected);
        if self.setup.is_empty() {
            world.ok(&["verify"]);
        }
    }

    fn records(&self) -> Vec<KeyAndValue> {
        let record = |line: &str| {
            if let Ok(kcat) = serde_json::from_str::<serde_json::Value>(line)
                && let Some(key) = kcat["key"].as_str()
            {
                return (key.to_owned(), kcat["payload"].as_str().map(String::from));
            }
            let (key, value) = line.split_once('\t').unwrap_or(("", line));
            (key.to_owned(), (!value.is_empty()).then(|| value.to_owned()))
        };
        std::fs::read_to_string(self.file()).unwrap().lines().map(record).collect()
    }
}

type KeyAndValue = (String, Option<String>);

fn cases_for(backend: Backend) -> impl Iterator<Item = &'static Case> {
    CASES.iter().filter(move |case| backend == Backend::Postgres || !case.is_for_postgres)
}

fn load_all(backend: Backend) {
    for case in cases_for(backend) {
        case.load(World::without_kafka(backend));
    }
}

/// A case that is mended by properties has them from the start. The other refusals do not depend on the order.
fn apply_all_in_reverse(backend: Backend) {
    for case in cases_for(backend) {
        let properties = match case.refusal {
            None => &[],
            Some((_, Remedy::Properties(properties))) => properties,
            Some(_) => continue,
        };
        let records = case.records();
        if records.len() > 1 {
            let mut world = World::new(backend);
            world.properties.extend(properties.iter().map(|property| property.to_string()));
            case.apply_in_reverse(world, &records);
        }
    }
}

#[test]
fn each_case_is_loaded_into_sqlite() {
    load_all(Backend::Sqlite);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_case_is_loaded_into_postgres() {
    load_all(Backend::Postgres);
}

#[test]
#[ignore = "needs Kafka"]
fn each_case_reaches_sqlite_in_reverse_order() {
    apply_all_in_reverse(Backend::Sqlite);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn each_case_reaches_postgres_in_reverse_order() {
    apply_all_in_reverse(Backend::Postgres);
}
