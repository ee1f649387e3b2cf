//! `freshet explain`.

use serde_json::json;

use crate::support::db::Backend;
use crate::support::messages::envelope;
use crate::support::{World, gaps};

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn each_value_is_traced_to_its_record_and_each_change_is_listed_once() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set("segment.store=archive");
        world.set("errors.tolerance=all");
        let topic = world.orders("docs", 1).topic;
        let writer = world.kafka().writer();
        let send = |op, id: i64, body: &str, views: i64| {
            let message = envelope(op, "docs", json!({"id": id, "body": body, "views": views}), views);
            let (key, value) = message.split_once('\t').unwrap();
            writer.send(&topic, key, Some(value.as_bytes()));
            writer.flush();
        };
        send("c", -7, "long text", 1);
        send("c", 8, "another", 2);
        send("u", -7, "__debezium_unavailable_value", 3);
        send("d", 8, "another", 4);
        writer.send(&topic, "", Some(b"no JSON"));
        writer.flush();
        world.catch_up();
        send("u", -7, "newer text", 5);

        let said = world.ok(&["explain", "docs", "-7"]);
        let line =
            |start: &str| said.lines().find(|line| line.trim_start().starts_with(start)).unwrap_or_default();
        assert!(
            line("body").contains("'long text'") && line("body").contains("partition 0 offset 0 at"),
            "{said}"
        );
        assert!(line("views").contains(&format!("from {topic} partition 0 offset 2 at")), "{said}");
        assert!(
            said.contains("offset 4 is a dead letter") && said.contains("3 changes, oldest first"),
            "{said}"
        );
        assert!(
            line("insert").ends_with("in the archive") && said.matches("NOT APPLIED").count() == 1,
            "{said}"
        );
        let newest = world.ok(&["explain", "docs", "-7", "--changes", "1"]);
        assert!(newest.contains("'newer text'") && !newest.contains("insert"), "{newest}");
        let deleted = world.ok(&["explain", "docs", "8"]);
        assert!(deleted.contains(&format!("delete marker, from {topic} partition 0 offset 3")), "{deleted}");
        assert!(world.ok(&["explain", "docs", "9"]).contains("neither the archive nor Kafka"));

        world.ok(&["table", "rename-column", "docs", "body", "content"]);
        assert!(world.ok(&["explain", "docs", "-7"]).contains("content='long text'"));
        for (args, refusal) in
            [(&["docs", "1", "2"][..], "the key of docs is (id)"), (&["docs", "x"], "no value of id")]
        {
            let output = world.freshet(&[&["explain"], args].concat());
            assert!(output.code == Some(2) && output.stderr.contains(refusal), "{}", output.stderr);
        }
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_masked_value_is_not_shown_from_kafka_to_a_command_that_lacks_the_mask() {
    let world = World::new(Backend::Sqlite);
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[envelope("c", "t", json!({"id": 1, "mail": "private"}), 1)]);
    let unarchived = ["-X", "segment.store=none"];
    let masked = [&unarchived[..], &["-X", "table.column.mail.mask=redact"]].concat();
    world.ok(&[&["run", "--until-caught-up"], &masked[..]].concat());
    assert!(world.ok(&[&["explain", "t", "1"], &masked[..]].concat()).contains("mail='[redacted]'"));
    let output = world.freshet(&[&["explain", "t", "1"], &unarchived[..]].concat());
    assert!(output.code == Some(1) && !output.stdout.contains("private"), "{}", output.stdout);
    assert!(output.stderr.contains("the controllers' --config"), "{}", output.stderr);
}

#[test]
#[ignore = "needs Kafka"]
fn a_gap_is_named_only_for_a_row_that_it_can_still_change() {
    let mut world = World::new(Backend::Sqlite);
    world.set_jump(&["enable=true", "offsetThreshold=100", "maxBackfillRecordsPerSecond=1"]);
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    world.catch_up();
    orders.insert(&writer, 10..5000);
    let _freshet = world.start();
    world.wait_for_topic(&orders.topic, "a gap", |topic| gaps(topic) == 1);
    orders.insert(&writer, 5000..5001);
    world.db.wait_for_rows("SELECT max(id) FROM orders", || vec!["5000".into()]);
    let skipped = world.ok(&["explain", "orders", "4999"]);
    assert!(
        ["has no row", ", 5000) is open", "NOT APPLIED"].iter().all(|it| skipped.contains(it)),
        "{skipped}"
    );
    assert!(!world.ok(&["explain", "orders", "5000"]).contains("is open"));
}
