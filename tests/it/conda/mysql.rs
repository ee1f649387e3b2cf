//! Every MySQL type at its extremes, through real Debezium into PostgreSQL.

use super::program;
use crate::support::db::Backend;
use crate::support::process::Process;
use crate::support::{World, connect, free_port, wait_until};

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
    let columns: String = TYPES.iter().enumerate().map(|(at, (ty, ..))| format!(", c{at} {ty}")).collect();
    mysql.rows(&format!("CREATE TABLE types (id int PRIMARY KEY{columns}, grows int, goes int)"));
    mysql.insert(0);
    let connector = connect::source(&world.name, "mysql.MySqlConnector")
        + &format!(
            "database.hostname=127.0.0.1\ndatabase.port={}\ndatabase.user=root\ndatabase.password=\ndatabase.server.id=7
             database.include.list=shop\nbigint.unsigned.handling.mode=precise\nenable.time.adjuster=false
             schema.history.internal=io.debezium.relational.history.MemorySchemaHistory",
            mysql.port
        );
    let _connect = connect::start(&world, &[connector]);
    let _freshet = world.start();
    mysql.compare(&world);

    mysql.insert(10);
    mysql.rows("DELETE FROM types WHERE id = 2; ALTER TABLE types MODIFY grows bigint, DROP goes, ADD comes decimal(4,1)");
    mysql.rows("UPDATE types SET grows = 1e15, comes = 0.5, id = id + 100 WHERE id IN (1, 11)");
    let sql = "SELECT id, grows, comes FROM types ORDER BY id";
    world.db.wait_for_rows(sql, || mysql.rows(sql));
    mysql.compare(&world);
}
