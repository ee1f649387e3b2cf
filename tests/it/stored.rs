//! Indexes that the last release stored, kept as SQL in `tests/stored`. Today's binary must carry on from them.
//!
//! Each mirrors one topic, whose records [`Log`] makes. The release read the first part in order, jumped
//! over the second, read the third and was stopped. `scripts/check-upgrade.sh --store-fixtures` repeats that.

use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::documents::{Documents, KeyType, Message, send};
use crate::support::{World, gaps};

/// The topic's name in a fixture. In Kafka, a world's name takes the place of `stored`.
pub const TOPIC: &str = "stored.shop";
const START_MS: i64 = 1_760_000_000_000;
/// The gap begins with this many repeats of the first record, so that the release's slow backfill gets no further.
const PADDING: usize = 300;

/// The same history in two tables, one for each type of key.
pub struct Log {
    tables: [Documents; 2],
    pub before_gap: Vec<Message>,
    pub in_gap: Vec<Message>,
    pub after_gap: Vec<Message>,
}

impl Log {
    pub fn new() -> Self {
        let mut tables =
            [Documents::new("items", KeyType::Integer), Documents::new("rates", KeyType::Decimal)];
        let before_gap = changes(&mut tables, START_MS, |table| {
            table.write(1, "one");
            table.write(2, "two");
        });
        let in_gap = changes(&mut tables, START_MS + 1000, |table| {
            table.write(1, "one, stale");
            table.write(2, "two, revised");
            table.write(3, "three");
            table.write(4, "four");
            table.write(5, "five");
        });
        let after_gap = changes(&mut tables, START_MS + 2000, |table| {
            table.write(1, "one, newest");
            table.touch(2);
            table.delete(3);
            table.touch(4);
            table.change_key(5, 6);
        });
        Self { tables, before_gap, in_gap, after_gap }
    }

    /// Creates the topic, sends the first part and one bad record, and returns the topic's name.
    pub fn send_before_gap(&self, world: &World) -> String {
        let topic = format!("{}.shop", world.name);
        world.kafka().create_topic(&topic, 1, &[("retention.ms", "-1")]);
        let mut writer = world.kafka().writer();
        send(&writer, &topic, &self.before_gap);
        writer.timestamp_ms = Some(START_MS);
        writer.send(&topic, "", Some(b"garbage"));
        writer.flush();
        topic
    }

    pub fn send_gap(&self, world: &World, topic: &str) {
        let writer = world.kafka().writer();
        send(&writer, topic, &vec![self.before_gap[0].clone(); PADDING]);
        send(&writer, topic, &self.in_gap);
    }

    /// Changes to the stored keys that the release never saw.
    fn later(&mut self) -> Vec<Message> {
        changes(&mut self.tables, START_MS + 3000, |table| {
            table.write(2, "two, rewritten");
            table.write(3, "three again");
            table.delete(4);
            table.touch(6);
        })
    }

    #[track_caller]
    fn assert_rows(&self, world: &World, items: &[&str], rates: &[&str]) {
        assert_eq!(self.tables[0].read(&world.db), items);
        assert_eq!(self.tables[1].read(&world.db), rates);
    }

    /// Once the gap's changes are in, 1 has kept its newer value, the delete markers have kept 3 and 5
    /// out, and the left-out values of 2, 4 and 6 have come from the gap.
    #[track_caller]
    fn assert_gap_applied(&self, world: &World) {
        self.assert_rows(
            world,
            &["1|8|one, newest", "2|9|two, revised", "4|11|four", "6|12|five"],
            &["2.50|8|one, newest", "5.00|9|two, revised", "10.00|11|four", "15.00|12|five"],
        );
    }

    #[track_caller]
    fn assert_later_applied(&self, world: &World) {
        self.assert_rows(
            world,
            &["1|8|one, newest", "2|13|two, rewritten", "3|14|three again", "6|16|five"],
            &["2.50|8|one, newest", "5.00|13|two, rewritten", "7.50|14|three again", "15.00|16|five"],
        );
    }
}

fn changes(tables: &mut [Documents], timestamp_ms: i64, change: impl Fn(&mut Documents)) -> Vec<Message> {
    let mut messages = Vec::new();
    for table in tables {
        table.timestamp_ms = Some(timestamp_ms);
        change(table);
        messages.extend(table.take());
    }
    messages
}

fn load(world: &World, messages: &[Message]) {
    let line = |message: &Message| format!("{}\t{}\n", message.key, message.value.as_deref().unwrap_or(""));
    let dump: String = messages.iter().map(line).collect();
    world.ok(&["load", world.file("dump", &dump).to_str().unwrap()]);
}

/// Checks what a fixture shows, and then loads older and newer changes into it. This needs no Kafka.
pub fn opens_and_takes_loads(backend: Backend, fixture: &str) {
    let world = World::without_kafka(backend);
    world.db.run_script(fixture);
    let mut log = Log::new();
    log.assert_rows(
        &world,
        &["1|8|one, newest", "2|9|two", "4|11|NULL", "6|12|NULL"],
        &["2.50|8|one, newest", "5.00|9|two", "10.00|11|NULL", "15.00|12|NULL"],
    );
    let topic = world.topic(TOPIC);
    assert_eq!(topic["tables"], json!(["items", "rates"]));
    assert_eq!(topic["unresolved_values"], 4);
    assert_eq!(topic["partitions"][0]["head"], 331);
    assert_eq!(topic["partitions"][0]["backfills"][0]["skipped"], json!([5, 315]));
    assert!(world.ok(&["topic", "show", TOPIC]).contains("tablet.row.size=100 "));
    let letters: Value = serde_json::from_str(&world.ok(&["dead-letters", "list", "--json"])).unwrap();
    assert_eq!(letters[TOPIC].as_array().unwrap().len(), 1);
    assert_eq!(letters[TOPIC][0]["offset"], 4);

    load(&world, &log.in_gap);
    log.assert_gap_applied(&world);
    assert_eq!(world.topic(TOPIC)["unresolved_values"], 0);
    load(&world, &log.later());
    log.assert_later_applied(&world);
}

/// Puts the fixture's records in a new topic, and runs a controller from where the release stopped.
pub fn closes_its_gap(backend: Backend, fixture: &str) {
    let world = World::new(backend);
    let mut log = Log::new();
    let topic = log.send_before_gap(&world);
    log.send_gap(&world, &topic);
    let writer = world.kafka().writer();
    send(&writer, &topic, &log.after_gap);

    // Under any other id than the ledger's, the topic would rightly be taken for a recreated one.
    let stored_id = fixture.split(r#""kafka_id":""#).nth(1).unwrap().split('"').next().unwrap();
    world.db.run_script(&fixture.replace(TOPIC, &topic).replace(stored_id, &kafka_id(&topic)));
    assert_eq!(gaps(&world.topic(&topic)), 1);
    world.catch_up();
    log.assert_gap_applied(&world);
    let status = world.topic(&topic);
    assert!(
        gaps(&status) == 0 && status["unresolved_values"] == 0 && status["dead_letters"] == 1,
        "{status}"
    );

    send(&writer, &topic, &log.later());
    world.catch_up();
    log.assert_later_applied(&world);
    assert_eq!(world.ok(&["verify"]), "items: 4 rows equal, 0 not\nrates: 4 rows equal, 0 not\n");
}

/// The Rust client does not tell a topic's id, so a controller with an index of its own is asked.
fn kafka_id(topic: &str) -> String {
    let mut scratch = World::new(Backend::Sqlite);
    scratch.set(format!("stream.kafka.topic.name={topic}"));
    scratch.set("stream.kafka.start.from=latest");
    scratch.catch_up();
    scratch.db.rows("SELECT state ->> 'kafka_id' FROM _freshet_topics").remove(0)
}

const SQLITE: &str = include_str!("../stored/released-sqlite.sql");
const POSTGRES: &str = include_str!("../stored/released-postgres.sql");

#[test]
fn a_released_sqlite_index_opens_and_takes_loads() {
    opens_and_takes_loads(Backend::Sqlite, SQLITE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_released_postgres_index_opens_and_takes_loads() {
    opens_and_takes_loads(Backend::Postgres, POSTGRES);
}

#[test]
#[ignore = "needs Kafka"]
fn a_released_sqlite_index_closes_its_gap() {
    closes_its_gap(Backend::Sqlite, SQLITE);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_released_postgres_index_closes_its_gap() {
    closes_its_gap(Backend::Postgres, POSTGRES);
}
