//! Framings other than Confluent's for Avro, through a real registry.

use serde_json::json;

use crate::support::db::{Backend, Db};
use crate::support::registry::Registry;
use crate::support::services::Private;
use crate::support::{World, connect, env, wait_until};

const GOODS: &str = r#"
    CREATE TABLE goods (id int PRIMARY KEY, price numeric(12, 2), any_scale numeric, day date, at timestamptz,
        token uuid, raw bytea, tags text[], extra jsonb, weight real, is_sold bool);
    INSERT INTO goods VALUES
        (1, -12.50, 1.2345678901234567890123, '1969-12-31', '2024-02-29 23:59:59.999999+00',
         '00000000-0000-0000-0000-0000000000ff', '\x00ff', '{a,"é b"}', '{"a": [1]}', 5.17, true);
    INSERT INTO goods (id) VALUES (2), (3)"#;
const DRAFT: &str = "http://json-schema.org/draft-07/schema#";

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and a schema registry"]
fn debeziums_avro_from_apicurios_converter_equals_the_source_in_each_framing() {
    let registry = Registry::start();
    let server = Private::postgres();
    let confluent =
        ["headers.enabled=false", "as-confluent=true", "use-id=contentId", "dereference-schema=true"];
    let framings = [
        (registry.own_url(), &[][..]),
        (registry.own_url(), &["headers.enabled=false"]),
        (registry.url.clone(), &confluent),
    ];
    // One after another, since this registry fails when two producers enter a schema at once.
    for (url, settings) in framings {
        let mut world = World::new(Backend::Postgres);
        world.set(format!("schema.registry.url={url}"));
        let source = Db::create(Some(server.address()), &world.name, world.dir.path());
        source.run_script(GOODS);
        let mut connector = connect::postgres(&world.name, &source);
        for part in ["key", "value"] {
            connector += &format!("{part}.converter=io.apicurio.registry.utils.converter.AvroConverter\n");
            for setting in
                [&[&format!("url={}", registry.own_url()), "auto-register=true"], settings].concat()
            {
                connector += &format!("{part}.converter.apicurio.registry.{setting}\n");
            }
        }
        // Kafka's own jars come first, since the converter brings an older Kafka.
        let class_path = format!("{}/*:{}/*", env("FRESHET_TEST_JARS"), env("FRESHET_TEST_CONVERTERS"));
        let java = ["-Xmx512m", "-XX:TieredStopAtLevel=1"];
        let _connect =
            connect::start_with(&world, &class_path, &java, "listeners=http://127.0.0.1:0", &[connector]);

        let _freshet = world.start();
        let sql = "SELECT id, price, any_scale, day, at, token, raw, tags, extra, weight, is_sold FROM goods ORDER BY 1";
        world.db.wait_for_rows(sql, || source.rows(sql));
        source.run_script("UPDATE goods SET price = 7, id = 4 WHERE id = 1; DELETE FROM goods WHERE id = 2");
        world.db.wait_for_rows(sql, || source.rows(sql));
        if settings.is_empty() {
            let misled = ["check", "-X", &format!("schema.registry.url={}", registry.url)];
            wait_until("the advice", || world.freshet(&misled).stdout.contains("to Apicurio's own API"));
        }
    }
}

#[test]
#[ignore = "needs Kafka and a schema registry"]
fn json_schema_gives_connects_types_and_other_framings_are_refused_by_name() {
    let registry = Registry::start();
    let mut world = World::new(Backend::Sqlite);
    world.set(format!("schema.registry.url={}", registry.url));
    world.set("errors.tolerance=all");
    let topic = world.orders("goods", 1).topic;
    let framed = |kind: &str, schema: &str, body: &str| {
        [&[0][..], &registry.register(kind, schema).to_be_bytes(), body.as_bytes()].concat()
    };
    let id = json!({"type": "integer", "connect.type": "int32", "connect.index": 0});
    let optional = |at: u8, schema| json!({"connect.index": at, "oneOf": [{"type": "null"}, schema]});
    let row = json!({"type": "object", "title": "shop.public.goods.Value", "properties": {
        "id": id,
        "price": optional(1, json!({"type": "number", "connect.type": "bytes", "connect.parameters": {"scale": "2"},
                                    "title": "org.apache.kafka.connect.data.Decimal"})),
        "day": optional(2, json!({"type": "integer", "connect.type": "int32", "title": "io.debezium.time.Date"})),
    }});
    let envelope = json!({"$schema": DRAFT, "type": "object", "definitions": {"row": row}, "properties": {
        "before": optional(0, row.clone()),
        "after": optional(1, json!({"$ref": "#/definitions/row"})),
        "op": {"type": "string", "connect.index": 2},
    }});
    let writer = world.kafka().writer();
    let key_schema = json!({"$schema": DRAFT, "type": "object", "properties": {"id": id}});
    let [key_frame, value_frame] =
        [key_schema, envelope].map(|schema| framed("JSON", &schema.to_string(), ""));
    for (key, price) in [(1, json!("BOI=")), (2, json!(7.25))] {
        let change =
            json!({"op": "c", "source": {"table": "goods"}, "after": {"id": key, "price": price, "day": -1}});
        let key = [&key_frame, json!({"id": key}).to_string().as_bytes()].concat();
        writer.send_bytes(&topic, &key, Some(&[&value_frame, change.to_string().as_bytes()].concat()));
    }
    let change = r#"{"op":"c","source":{"table":"notes"},"after":{"id":3,"text":"plain"}}"#;
    let untyped = framed("JSON", &json!({"$schema": DRAFT, "type": "object"}).to_string(), change);
    writer.send(&topic, r#"{"id":3}"#, Some(&untyped));
    let refused = [
        (framed("PROTOBUF", r#"syntax = "proto3"; message Row { int32 id = 1; }"#, "\0\x08\x01"), "Protobuf"),
        ([&[3, 0][..], &[0xAB; 16], b"{}"].concat(), "AWS Glue"),
        (br#"{"schemaId":1,"payload":{"id":4}}"#.to_vec(), "ExtJsonConverter"),
    ];
    for (value, _) in &refused {
        writer.send(&topic, r#"{"id":4}"#, Some(value));
    }
    writer.flush();
    let _freshet = world.start();
    wait_until("the refusals", || world.topic(&topic)["dead_letters"] == 3);
    assert_eq!(
        world.db.rows("SELECT id, price, day FROM goods"),
        ["1|12.50|1969-12-31", "2|7.25|1969-12-31"]
    );
    assert_eq!(world.db.rows("SELECT id, text FROM notes"), ["3|plain"]);
    let letters = world.ok(&["dead-letters", "list"]);
    assert!(refused.iter().all(|(_, name)| letters.contains(name)), "{letters}");

    // Through Apicurio's own API. Each schema here is the only version of its subject, so its two ids are the same.
    let mut own = World::new(Backend::Sqlite);
    own.set(format!("schema.registry.url={}", registry.own_url()));
    let topic = own.orders("notes", 1).topic;
    let writer = own.kafka().writer();
    for value in [&untyped, &refused[0].0] {
        writer.send(&topic, r#"{"id":3}"#, Some(&[&[0; 4], &value[..]].concat()));
    }
    writer.flush();
    assert!(own.fails(&["run", "--until-caught-up"]).contains("Protobuf"));
    assert_eq!(own.db.rows("SELECT id, text FROM notes"), ["3|plain"]);
}
