//! Real MySQL through real Debezium: every type at its extremes, and drift from the source.

use std::sync::atomic::{AtomicBool, Ordering};

use super::program;
use crate::support::bank::audit;
use crate::support::db::Backend;
use crate::support::mirror::{advice, differences};
use crate::support::process::Process;
use crate::support::{SetOnDrop, World, connect, env, free_port, wait_until};

const SAME: (&str, &str) = ("@", "@");
const HEX: (&str, &str) = ("lower(hex(@))", "encode(@, 'hex')");
const MICROS: (&str, &str) =
    ("date_format(@, '%Y-%m-%d %H:%i:%s.%f')", "to_char(@, 'YYYY-MM-DD HH24:MI:SS.US')");
const FLOAT: (&str, &str) = ("@", "replace(@::text, 'e+', 'e')");

/// A type, some values of it, and how MySQL and PostgreSQL print the column `@` alike.
const TYPES: &[(&str, &[&str], (&str, &str))] = &[
    ("tinyint", &["-128", "127"], SAME),
    ("tinyint unsigned", &["255"], SAME),
    ("smallint", &["-32768", "32767"], SAME),
    ("smallint unsigned", &["65535"], SAME),
    ("mediumint", &["-8388608"], SAME),
    ("mediumint unsigned", &["16777215"], SAME),
    ("int", &["-2147483648"], SAME),
    ("int unsigned", &["4294967295"], SAME),
    ("bigint", &["-9223372036854775808", "9223372036854775807"], SAME),
    ("bigint unsigned", &["18446744073709551615", "0"], SAME),
    ("boolean", &["0", "1"], ("@", "@::int")),
    ("decimal(65,30)", &["-99999999999999999999999999999999999.999999999999999999999999999999", "0"], SAME),
    ("float", &["5.25", "-0.5"], FLOAT),
    ("double", &["1.7976931348623157e308", "0.1"], FLOAT),
    ("bit(1)", &["0", "1"], ("@ + 0", "@::int")),
    ("bit(64)", &["18446744073709551615", "261"], ("lpad(bin(@), 64, '0')", "@")),
    ("date", &["'1000-01-01'", "'9999-12-31'"], SAME),
    ("datetime", &["'1000-01-01'", "'9999-12-31 23:59:59'"], MICROS),
    ("datetime(6)", &["'1969-12-31 23:59:59.999999'", "'9999-12-31 23:59:59.999999'"], MICROS),
    ("timestamp(6) NULL", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.999999'"], MICROS),
    ("time", &["'-838:59:59'", "'838:59:59'"], SAME),
    ("time(6)", &["'-12:34:56.123456'"], SAME),
    ("year", &["1901", "2155"], SAME),
    ("char(5)", &["'é'"], SAME),
    ("varchar(20)", &["'\u{1f30a}''\"'"], SAME),
    ("longtext", &["repeat('long', 50000)"], SAME),
    ("binary(3)", &["x'00ff01'"], HEX),
    ("varbinary(9)", &["x''", "x'00'"], HEX),
    ("blob", &["x'80ff00'"], HEX),
    ("enum('a','b c')", &["'b c'"], SAME),
    ("set('a','b','c')", &["'a,c'", "''"], SAME),
    ("json", &[r#"'{"a": [1, "é", null, 9223372036854775807]}'"#], SAME),
    ("point", &["point(1.5, -2)"], ("lower(hex(st_aswkb(@)))", "encode(decode(@->>'wkb', 'base64'), 'hex')")),
    (
        "geometry",
        &["st_geomfromtext('LINESTRING(0 0,1 1)')"],
        ("lower(hex(st_aswkb(@)))", "encode(decode(@->>'wkb', 'base64'), 'hex')"),
    ),
];

struct Mysql {
    port: String,
    _server: Process,
}

impl Mysql {
    fn start(world: &World) -> Self {
        let port = free_port().to_string();
        let dir = world.dir.path().display();
        let server = |more: &[&str]| {
            let mut command = program("mysqld");
            command.args(["--no-defaults", "--user=root", &format!("--datadir={dir}/mysql")]).args(more);
            Process::spawn(command)
        };
        assert_eq!(server(&["--initialize-insecure"]).finish().code, Some(0));
        let listen = [
            "--bind-address=127.0.0.1",
            &format!("--port={port}"),
            &format!("--socket={dir}/socket"),
            "--mysqlx=0",
            "--gtid-mode=ON",
            "--enforce-gtid-consistency",
            "--default-time-zone=+00:00",
        ];
        let mysql = Self { _server: server(&listen), port: port.clone() };
        wait_until("MySQL", || mysql.try_rows("CREATE DATABASE shop").is_ok());
        mysql
    }

    fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        let flags = [
            "--no-defaults",
            "-h127.0.0.1",
            "-uroot",
            "-NBr",
            "--default-character-set=utf8mb4",
            "-P",
            &self.port,
            "-e",
            sql,
        ];
        let output = program("mysql").args(flags).output().unwrap();
        let rows: Vec<_> =
            String::from_utf8_lossy(&output.stdout).lines().map(|row| row.replace('\t', "|")).collect();
        if output.status.success() { Ok(rows) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }

    fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(&format!("USE shop; {sql}")).unwrap()
    }

    fn capture(&self, world: &World) -> Process {
        connect::start(world, &[self.connector(world, "io.debezium.relational.history.MemorySchemaHistory")])
    }

    /// `history` is the class that keeps the schema's history, and any more properties on further lines.
    fn connector(&self, world: &World, history: &str) -> String {
        connect::source(&world.name, "mysql.MySqlConnector")
            + &format!(
                "database.hostname=127.0.0.1\ndatabase.port={}\ndatabase.user=root\ndatabase.password=\ndatabase.server.id=7
                 database.include.list=shop\nbigint.unsigned.handling.mode=precise\nenable.time.adjuster=false
                 schema.history.internal={history}",
                self.port
            )
    }

    fn create_types(&self) {
        let columns: String =
            TYPES.iter().enumerate().map(|(at, (ty, ..))| format!(", c{at} {ty}")).collect();
        self.rows(&format!("CREATE TABLE types (id int PRIMARY KEY{columns}, grows int, goes int)"));
        self.insert(0);
    }

    fn insert(&self, first_id: usize) {
        for row in 0..3 {
            let values: String = TYPES
                .iter()
                .map(|(_, values, _)| format!(", {}", values.get(row).unwrap_or(&"NULL")))
                .collect();
            self.rows(&format!("INSERT INTO types VALUES ({}{values}, 1, 1)", first_id + row));
        }
    }

    fn compare(&self, world: &World) {
        for (at, (_, _, (theirs, ours))) in TYPES.iter().enumerate() {
            let sql = |form: &str| {
                format!("SELECT id, {} FROM types ORDER BY id", form.replace('@', &format!("c{at}")))
            };
            world.db.wait_for_rows(&sql(ours), || self.rows(&sql(theirs)));
        }
    }
}

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and MySQL"]
fn sql_finds_no_difference_from_the_source() {
    let world = World::new(Backend::Postgres);
    let mysql = Mysql::start(&world);
    mysql.create_types();
    let _connect = mysql.capture(&world);
    let _freshet = world.start();
    mysql.compare(&world);

    mysql.insert(10);
    mysql.rows("DELETE FROM types WHERE id = 2; ALTER TABLE types MODIFY grows bigint, DROP goes, ADD comes decimal(4,1)");
    mysql.rows("UPDATE types SET grows = 1e15, comes = 0.5, id = id + 100 WHERE id IN (1, 11)");
    let sql = "SELECT id, grows, comes FROM types ORDER BY id";
    world.db.wait_for_rows(sql, || mysql.rows(sql));
    mysql.compare(&world);
}

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and MySQL"]
fn drift_is_found_and_repaired_by_a_user_who_may_only_read() {
    let mut mirrors = [Backend::Postgres, Backend::Sqlite].map(|backend| World::new(backend).with_archive());
    let pattern = format!(r"stream.kafka.topic.pattern={}\.shop\..*", mirrors[0].name);
    for mirror in &mut mirrors {
        mirror.set(&pattern);
    }
    let mysql = Mysql::start(&mirrors[0]);
    mysql.create_types();
    mysql.rows(
        "CREATE TABLE lines_of (kind enum('z', 'a'), code varchar(9), big bigint unsigned, raw varbinary(4), at datetime(3), Amount int,
             note text, placed datetime, PRIMARY KEY (kind, code, big, raw, at));
         INSERT INTO lines_of WITH RECURSIVE n (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 60)
             SELECT 1 + n % 2, concat(IF(n % 3, 'A\\\\', 'b\\' '), n % 5), 18446744073709551615 - n, x'00ff', '2024-01-01 10:00:00.5', n, 'note',
                 '2024-01-01' FROM n;
         CREATE TABLE zeros (id int PRIMARY KEY, day date NOT NULL, at datetime NOT NULL, maybe date);
         SET sql_mode = ''; INSERT INTO zeros VALUES (1, '0000-00-00', '0000-00-00', '0000-00-00');
         CREATE USER reader IDENTIFIED BY 'p@ss'; GRANT SELECT ON shop.* TO reader",
    );
    let _connect = mysql.capture(&mirrors[0]);
    let _running = mirrors.each_ref().map(World::start);
    let url = format!("mysql://reader:p%40ss@127.0.0.1:{}/shop", mysql.port);
    let verify =
        |mirror: &World, more: &[&str]| mirror.verify_source(&url, &[&["--settle", "2s"], more].concat());
    let wait_until_equal = |theirs: &str, ours: &str| {
        for mirror in &mirrors {
            mirror.db.wait_for_rows(ours, || mysql.rows(theirs));
        }
    };
    mysql.compare(&mirrors[0]);
    mysql.insert(10);
    for sql in ["SELECT count(*) FROM types", "SELECT count(*) FROM lines_of", "SELECT count(*) FROM zeros"] {
        wait_until_equal(sql, sql);
    }
    for mirror in &mirrors {
        let (code, report) = verify(mirror, &["--rate", "70"]);
        assert_eq!(code, 0, "{report:#}");
    }

    // These never reach the binlog.
    mysql.rows(
        "SET sql_log_bin = 0; DELETE FROM lines_of WHERE Amount = 1; UPDATE lines_of SET note = 'other' WHERE Amount = 2;
         UPDATE lines_of SET code = lower(code) WHERE Amount = 4",
    );
    mysql.rows("ALTER TABLE lines_of RENAME COLUMN note TO remark, MODIFY placed timestamp NULL, ADD since char(4) DEFAULT (lower('EVER'))");
    mysql.rows("UPDATE lines_of SET Amount = 100 WHERE Amount = 60");
    for mirror in &mirrors {
        mirror.follow(&mirror.failure_of(&format!("{}.shop.lines_of", mirrors[0].name)), "retype");
        wait_until("the change", || mirror.db.has("SELECT 1 FROM lines_of WHERE remark IS NOT NULL"));
        let said = advice(&verify(mirror, &[]).1, "lines_of");
        assert!(said.contains("the source has no column note"), "{said}");
        mirror.ok(&["table", "rename-column", "lines_of", "note", "remark"]);
        mirror.db.run("UPDATE types SET c0 = 5, c11 = '1', c16 = '2000-01-01', c27 = NULL, c31 = '[]'");

        let (code, report) = verify(mirror, &["--limit", "1000"]);
        let count = |kind: &str| differences(&report).iter().filter(|it| it.starts_with(kind)).count();
        assert_eq!(
            (code, ["extra lines_of", "missing lines_of", "different types"].map(count)),
            (1, [2, 1, 6]),
            "{report:#}"
        );
        assert_eq!(verify(mirror, &["--repair"]).0, 0);
        assert_eq!((verify(mirror, &[]).0, mirror.suspicions()), (0, vec![]));
    }
    let sql =
        |amount: &str| format!("SELECT kind, code, big, {amount}, remark, since FROM lines_of ORDER BY 4");
    wait_until_equal(&sql("Amount"), &sql("\"Amount\""));
    mysql.compare(&mirrors[0]);
    for command in ["verify", "rebuild"] {
        mirrors[0].ok(&[command]);
    }
    wait_until_equal(&sql("Amount"), &sql("\"Amount\""));
    mysql.compare(&mirrors[0]);
}

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and MySQL"]
fn whole_transactions_keep_the_invariant_through_kills_and_a_truncate() {
    const SUMS: &str = "SELECT (SELECT sum(amount) FROM accounts), (SELECT sum(amount) FROM tellers),
                               (SELECT sum(amount) FROM history) + (SELECT coalesce(max(id), 0) FROM bulk) - (SELECT id FROM size)";
    let is_full_size = std::env::var_os("FRESHET_TEST_FULL_SIZE").is_some();
    let (digits, rows, memory) = if is_full_size {
        ("a, digits b, digits c", 1_000_000, "64MiB")
    } else {
        ("a, digits b", 10_000, "16MiB")
    };
    let mut world = World::new(Backend::Postgres);
    let leader = format!("{}.transaction", world.name);
    world.kafka().create_topic(&leader, 1, &[]);
    world
        .properties
        .extend([format!("stream.kafka.transaction.topic={leader}"), format!("memory.limit={memory}")]);
    let mysql = Mysql::start(&world);
    mysql.rows(
        "CREATE TABLE digits (n int PRIMARY KEY); CREATE TABLE size (id int PRIMARY KEY); INSERT INTO size VALUES (0);
         INSERT INTO digits WITH RECURSIVE d (n) AS (SELECT 0 UNION SELECT n + 1 FROM d WHERE n < 99) SELECT n FROM d;
         CREATE TABLE accounts (id int PRIMARY KEY, amount int); INSERT INTO accounts SELECT n, 0 FROM digits;
         CREATE TABLE tellers LIKE accounts; INSERT INTO tellers SELECT n, 0 FROM digits WHERE n < 10;
         CREATE TABLE history (id int AUTO_INCREMENT PRIMARY KEY, amount int); INSERT INTO history VALUES (1, 0);
         CREATE TABLE bulk (id int AUTO_INCREMENT PRIMARY KEY, filler text); INSERT INTO bulk VALUES (-1, ''); UPDATE size SET id = -1;
         CREATE TABLE scratch LIKE accounts; INSERT INTO scratch SELECT n, 0 FROM digits",
    );
    let history = format!(
        "io.debezium.storage.kafka.history.KafkaSchemaHistory\nschema.history.internal.kafka.topic={}-history
         schema.history.internal.kafka.bootstrap.servers={}\nprovide.transaction.metadata=true",
        world.name,
        world.kafka().brokers
    );
    let connector = mysql.connector(&world, &history);
    let class_path = format!("{}/*", env("FRESHET_TEST_JARS"));
    let capture = || connect::start_storing_often(&world, &class_path, &connector);
    let mut connect = capture();
    let mut controller = world.start();
    wait_until("the snapshot", || world.db.has(SUMS) && world.db.has("SELECT 1 FROM scratch"));
    let transfer = |_| {
        let (id, delta) = (fastrand::u8(..100), fastrand::i16(..));
        format!(
            "BEGIN; UPDATE accounts SET amount = amount + {delta} WHERE id = {id}; INSERT INTO history (amount) VALUES ({delta});
             UPDATE tellers SET amount = amount + {delta} WHERE id = {id} % 10; COMMIT; DO sleep(0.015);"
        )
    };
    let wait = || {
        let executed = mysql.rows("SELECT @@gtid_executed").remove(0);
        wait_until("the GTID", || world.freshet(&["wait", "--source-position", &executed]).code == Some(0));
    };
    let entries = || world.db.rows("SELECT count(*) FROM history")[0].parse::<u64>().unwrap();
    let wait_for_more = || {
        let goal = entries() + 300;
        wait_until("more transactions", || entries() >= goal);
    };
    let is_over = AtomicBool::new(false);
    let seen = std::thread::scope(|scope| {
        let _over = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                mysql.rows(&(0..50).map(transfer).collect::<String>());
            }
        });
        world.wait_until_consistent();

        // A connector that has lost its offset takes its snapshot again. No cut can be whole then.
        let offsets = world.dir.path().join("offsets");
        wait_until("a stored offset", || offsets.exists());
        let during_snapshot = audit(&world.db, SUMS, || {
            connect.kill();
            std::fs::remove_file(&offsets).unwrap();
            connect = capture();
            wait_until("the second snapshot", || {
                world.inconsistency().unwrap().contains(&"incomplete".to_owned())
            });
            let executed = mysql.rows("SELECT @@gtid_executed").remove(0);
            // The kill may have cut a transaction short, and nothing will send the rest.
            wait_until("later transactions", || {
                if world.freshet(&["status"]).stdout.contains("freshet topic unblock") {
                    world.freshet(&["topic", "unblock", &leader]);
                }
                let outcome = world.freshet(&["wait", "--timeout=2s", "--source-position", &executed]);
                outcome.stderr.contains("may lack") && world.inconsistency().unwrap() == ["incomplete"]
            });
        });
        assert_eq!(during_snapshot.misled, 0, "{during_snapshot:?}");
        for topic in world.status()["groups"][0]["topics"].as_array().unwrap() {
            world.ok(&["topic", "acknowledge", topic.as_str().unwrap()]);
        }
        world.wait_until_consistent();
        wait_until("a stored offset", || offsets.exists());

        audit(&world.db, SUMS, || {
            wait_for_more();
            mysql.rows("TRUNCATE scratch; INSERT INTO scratch VALUES (7, 7)");
            wait();
            assert_eq!(world.db.rows("SELECT id FROM scratch"), ["7"]);
            connect::kill(&world, &mut connect);
            connect = capture();
            wait_for_more();
            let standby = world.start();
            drop(std::mem::replace(&mut controller, standby));
            mysql.rows(&format!(
                "BEGIN; INSERT INTO bulk (filler) SELECT repeat('x', 100) FROM digits {digits};
                 UPDATE size SET id = (SELECT max(id) FROM bulk); COMMIT"
            ));
            let bulk = format!("{}.shop.bulk", world.name);
            let sent = || world.kafka().ends(&bulk, 3).unwrap().values().sum::<i64>();
            (1..=4).for_each(|quarters| wait_until("the large transaction", || sent() > rows / 4 * quarters));
            wait();
            connect::kill(&world, &mut connect);
            connect = capture();
            // That is enough for the connector to send all that it had not stored an offset for.
            wait();
            wait_for_more();
            is_over.store(true, Ordering::Relaxed);
            wait_until("the tables", || world.db.rows(SUMS) == mysql.rows(SUMS));
        })
    });
    println!("{seen:?}");
    assert!(seen.broken == 0 && seen.reads >= if is_full_size { 10_000 } else { 200 }, "{seen:?}");
    assert_eq!(world.db.rows("SELECT count(*) - 1 FROM bulk"), [rows.to_string()]);
    assert_eq!(world.db.rows("SELECT id FROM scratch"), ["7"]);
    assert_eq!(world.inconsistency().unwrap(), [""; 0]);
}
