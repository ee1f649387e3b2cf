//! The errors with which a topic's own changes, or its properties, stop it. Each is mended as it says, while the
//! controller runs. `remedies.rs` has those that come from altering a table, and `damage.rs` those of the ledger.

use serde_json::json;

use crate::support::World;
use crate::support::db::Backend;
use crate::support::messages::{debezium, envelope, typed};

struct Stop {
    /// Words of the error.
    says: &'static str,
    properties: &'static [&'static str],
    /// SQL that makes the table beforehand.
    setup: &'static str,
    /// All but the last are applied by an earlier run. The last may be several lines.
    lines: Vec<String>,
    /// Each is SQL, or `retype` for the table command that the error gives, or else the arguments of `freshet topic`, with the topic after the first.
    remedy: &'static [&'static str],
    sql: &'static str,
    expected: &'static [&'static str],
}

const PLAIN: Stop = Stop {
    says: "",
    properties: &[],
    setup: "",
    lines: Vec::new(),
    remedy: &[],
    sql: "SELECT id, v FROM t ORDER BY 1",
    expected: &[],
};

impl Stop {
    fn follow(&self) {
        eprintln!("stop: {}", self.says);
        let mut world = World::new(Backend::Postgres);
        world.properties.extend(self.properties.iter().map(|property| property.to_string()));
        if !self.setup.is_empty() {
            world.db.run_script(self.setup);
        }
        let topic = world.new_topic(1);
        let (last, earlier) = self.lines.split_last().unwrap();
        if !earlier.is_empty() {
            world.send_lines(&topic, 0, None, earlier);
            world.catch_up();
        }
        world.send_lines(&topic, 0, None, &last.lines().map(String::from).collect::<Vec<_>>());
        let _freshet = world.start();
        let error = world.failure_of(&topic);
        assert!(error.contains(self.says), "{error}");
        for step in self.remedy {
            if step.starts_with("ALTER") {
                world.db.run(step);
                continue;
            }
            if *step == "retype" {
                world.follow(&error, step);
                continue;
            }
            let mut words: Vec<&str> = step.split(' ').collect();
            for property in &words[1..] {
                assert!(error.contains(property.split('=').next().unwrap()), "{property}: {error}");
            }
            words.splice(..1, ["topic", words[0], &topic]);
            world.ok(&words);
        }
        world.db.wait_for_rows(self.sql, || self.expected.iter().map(|row| row.to_string()).collect());
    }
}

fn row_of_tenant(tenant: i64) -> String {
    let row = json!({"tenant": tenant, "id": 1});
    let key = format!(r#"{{"tenant":{tenant},"id":1}}"#);
    format!("{key}\t{}", json!({"after": row, "source": {"table": "t"}, "op": "c"}))
}

fn row(id: i64, ty: &str, value: impl Into<serde_json::Value>) -> String {
    debezium("postgresql", id, &[typed("v", ty, value)])
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_change_that_does_not_fit_the_table_goes_on_once_its_remedy_is_followed() {
    let zoned = "string:time.ZonedTimestamp";
    let untyped = |table: &str, row| envelope("c", table, row, 0);
    for stop in [
        Stop {
            says: "column v is timestamp and a change has it as timestamptz",
            lines: vec![row(1, "int64:time.Timestamp", 0), row(2, zoned, "2024-01-01T00:00:00Z")],
            remedy: &["set table.column.v.type=text", "start"],
            expected: &["1|1970-01-01T00:00:00", "2|2024-01-01T00:00:00Z"],
            ..PLAIN
        },
        Stop {
            says: "column v is int64 and a change has it as text",
            lines: vec![untyped("t", json!({"id": 1, "v": 12})), untyped("t", json!({"id": 2, "v": "12b"}))],
            remedy: &["set table.column.v.type=text", "start"],
            expected: &["1|12", "2|12b"],
            ..PLAIN
        },
        Stop {
            says: "To treat such a change as a bad record, set it to int64 instead",
            properties: &["errors.tolerance=all"],
            lines: vec![
                untyped("t", json!({"id": 1, "v": 12})),
                [json!({"id": 2, "v": "12b"}), json!({"id": 3, "v": 13})]
                    .map(|row| untyped("t", row))
                    .join("\n"),
            ],
            remedy: &["set table.column.v.type=int64", "start"],
            expected: &["1|12", "3|13"],
            ..PLAIN
        },
        Stop {
            says: "column id is int64 and a change has it as text",
            lines: vec![untyped("t", json!({"id": 1, "v": 1})), untyped("t", json!({"id": "b", "v": 2}))],
            remedy: &["retype"],
            expected: &["1|1", "b|2"],
            ..PLAIN
        },
        Stop {
            says: "its key is (id,v) and a change has (id)",
            lines: vec![row(1, "int32", 1).replacen(r#""id":1"#, r#""id":1,"v":1"#, 1), row(2, "int32", 2)],
            remedy: &["set table.key=id,v", "start"],
            expected: &["1|1", "2|2"],
            ..PLAIN
        },
        Stop {
            says: "both app.t and other.t would be written to it",
            lines: vec![row(1, "int32", 1), row(2, "int32", 2).replace(r#""app""#, r#""other""#)],
            remedy: &["set table.name={table}", "start"],
            expected: &["1|1", "2|2"],
            ..PLAIN
        },
        Stop {
            says: "this document has an id of its own",
            properties: &["table.name=t"],
            lines: vec![
                format!("{}\t{}", json!({"id": "a"}), json!({"_id": "a", "id": "a"})),
                format!("{}\t{}", json!({"id": "b"}), json!({"_id": "b", "id": "a"})),
            ],
            remedy: &["set table.name=u table.key=_id", "reset"],
            sql: "SELECT _id, id FROM u ORDER BY 1",
            expected: &["a|a", "b|a"],
            ..PLAIN
        },
    ] {
        stop.follow();
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_property_that_does_not_fit_the_changes_is_mended_live() {
    for stop in [
        Stop {
            says: "contradicts the messages' schema",
            properties: &["table.column.v.type=timestamp(us)"],
            lines: vec![row(1, "int64:time.Timestamp", 1000)],
            remedy: &["set table.column.v.type=text", "start"],
            expected: &["1|1970-01-01T00:00:01"],
            ..PLAIN
        },
        Stop {
            says: "which is part of the key",
            properties: &["column.exclude.list=i.*"],
            lines: vec![row(1, "int32", 1)],
            remedy: &["set column.exclude.list=image", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
        Stop {
            says: "if.null is not of the column's type",
            properties: &["table.column.id.if.null=none"],
            lines: vec![row(1, "int32", 1)],
            remedy: &["set table.column.id.if.null=-1", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
    ] {
        stop.follow();
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_table_made_beforehand_is_altered_as_the_error_says() {
    for stop in [
        Stop {
            says: "has no primary key on (id)",
            setup: "CREATE TABLE t (id int, v int)",
            lines: vec![row(1, "int32", 1)],
            remedy: &["ALTER TABLE t ADD PRIMARY KEY (id)", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
        Stop {
            says: "Alter it to double precision",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v int)",
            lines: vec![row(1, "double", 1.5)],
            remedy: &["ALTER TABLE t ALTER v TYPE double precision", "start"],
            expected: &["1|1.5"],
            ..PLAIN
        },
        Stop {
            says: "column v is boolean",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v boolean)",
            lines: vec![row(1, "int16", 1)],
            remedy: &["set table.column.v.type=boolean", "start"],
            sql: "SELECT id FROM t WHERE v",
            expected: &["1"],
            ..PLAIN
        },
        Stop {
            says: "Give the table's column the type that the changes have",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v uuid)",
            lines: vec![row(1, "int32", 1)],
            remedy: &["ALTER TABLE t ALTER v TYPE int USING NULL", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
        Stop {
            says: "two of the source's rows could become one. Make (tenant,id) its key",
            setup: "CREATE TABLE t (id int PRIMARY KEY, tenant int)",
            lines: vec![row_of_tenant(1) + "\n" + &row_of_tenant(2)],
            remedy: &["ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tenant, id)", "start"],
            sql: "SELECT tenant, id FROM t ORDER BY 1",
            expected: &["1|1", "2|1"],
            ..PLAIN
        },
        Stop {
            says: "Add a partition for the row",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
                CREATE TABLE spare (id int PRIMARY KEY, v int, _freshet_version bytea)",
            lines: vec![row(1, "int32", 1)],
            remedy: &["ALTER TABLE t ATTACH PARTITION spare DEFAULT", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
        Stop {
            says: "with no unit to count it in. Alter it to timestamp with time zone",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v bigint)",
            lines: vec![row(1, "string:time.ZonedTimestamp", "2024-01-01T00:00:00Z")],
            remedy: &["ALTER TABLE t ALTER v TYPE timestamptz USING to_timestamp(v)", "start"],
            sql: "SELECT id, extract(year FROM v) FROM t",
            expected: &["1|2024"],
            ..PLAIN
        },
        Stop {
            says: "could differ from that of the keys",
            properties: &["table.key=v"],
            setup: "CREATE TABLE t (id int, v text PRIMARY KEY)",
            lines: vec![row(1, "string:time.ZonedTimestamp", "2024-01-01T00:00:00Z")],
            remedy: &["set table.column.v.type=text", "start"],
            expected: &["1|2024-01-01T00:00:00Z"],
            ..PLAIN
        },
        Stop {
            says: "Loosen the column's type or constraint",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v int CONSTRAINT small CHECK (v < 1))",
            lines: vec![row(1, "int32", 1)],
            remedy: &["ALTER TABLE t DROP CONSTRAINT small", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
        Stop {
            says: "Change or drop the trigger",
            setup: "CREATE TABLE t (id int PRIMARY KEY, v int);
                CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
                CREATE TRIGGER no BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION no()",
            lines: vec![row(1, "int32", 1)],
            remedy: &["ALTER TABLE t DISABLE TRIGGER no", "start"],
            expected: &["1|1"],
            ..PLAIN
        },
    ] {
        stop.follow();
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_table_that_the_user_may_not_write_is_granted() {
    // A role belongs to the whole server.
    let server = crate::support::services::Private::postgres();
    let mut world = World::on(Some(&crate::support::env("FRESHET_TEST_BROKERS")), Some(server.address()));
    world.db.run("CREATE ROLE sink LOGIN; GRANT ALL ON SCHEMA public TO sink");
    world.db.run("CREATE TABLE t (id int PRIMARY KEY, v int, _freshet_version bytea)");
    world.set(format!("index.url={}", world.db.url.replace("freshet@", "sink@")));
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[row(1, "int32", 1)]);
    let _freshet = world.start();
    assert!(world.failure_of(&topic).contains("Grant Freshet's user rights to it"));
    world.db.run("GRANT ALL ON t TO sink");
    world.ok(&["topic", "start", &topic]);
    world.db.wait_for_rows("SELECT id, v FROM t", || vec!["1|1".into()]);
}
