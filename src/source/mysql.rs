//! MySQL or MariaDB as a source.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, OptsBuilder, SslOpts};
use tokio_postgres::config::SslMode;

use super::database::{Database, EachRow, text_rows};
use super::table::{Description, SourceColumn, SourceTable};
use crate::config::{PostgresUrl, Verify};
use crate::model::{ColumnType, Error, Result, Value};

/// Selects the tables of the URL's database, or those of every database if the URL names none.
const IS_WANTED: &str = "table_schema = coalesce(database(), table_schema)
    AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

/// A variable, the value that it must have, and what happens otherwise.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("log_bin", "ON", "no change is captured"),
    ("binlog_format", "ROW", "changes that are logged as statements are not captured"),
    ("binlog_row_image", "FULL", "changes leave columns out"),
    ("binlog_row_value_options", "", "changes to JSON come in part"),
];

pub struct Mysql(Conn);

impl Mysql {
    pub fn connect(url: &PostgresUrl) -> Result<Self> {
        if url.identity.is_some() {
            return Err(Error::usage("sslcert and sslkey are for PostgreSQL alone", "Use a password"));
        }
        let config = &url.config;
        let plain = OptsBuilder::new()
            .ip_or_hostname(Some(url.host()))
            .tcp_port(url.port())
            .user(config.get_user())
            .pass(url.password())
            .db_name(config.get_dbname())
            .prefer_socket(false)
            .tcp_connect_timeout(Some(Duration::from_secs(10)))
            .tcp_keepalive_time_ms(Some(10_000))
            .init(vec![
                "SET NAMES utf8mb4",
                "SET time_zone = '+00:00', sql_mode = '', autocommit = 1",
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
            ]);
        let tls = SslOpts::default()
            .with_root_cert_path(url.ca.clone())
            .with_danger_accept_invalid_certs(url.verify == Verify::Nothing)
            .with_danger_skip_domain_validation(url.verify != Verify::AuthorityAndName);
        let connection = match config.get_ssl_mode() {
            SslMode::Disable => Conn::new(plain),
            mode => match Conn::new(plain.clone().ssl_opts(tls)) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if mode == SslMode::Prefer => {
                    Conn::new(plain)
                }
                connection => connection,
            },
        };
        connection.map(Self).map_err(classify)
    }
}

fn classify(error: mysql::Error) -> Error {
    let remedy = "Check the URL after --source, and that its user may SELECT from the tables";
    match error {
        mysql::Error::MySqlError(refusal) => Error::conflict(format!("MySQL: {}", refusal.message), remedy),
        other => Error::outage(format!("MySQL: {other}"), remedy),
    }
}

impl Database for Mysql {
    fn describe(&mut self) -> Result<Description> {
        let query = |cells: &str, view: &str, rest: &str| {
            format!("SELECT table_schema, table_name, {cells} FROM {view} WHERE {IS_WANTED} {rest}")
        };
        let mut tables: BTreeMap<[String; 2], SourceTable> = BTreeMap::new();
        let sql = query("table_rows", "information_schema.tables", "AND table_type = 'BASE TABLE'");
        for [database, name, rows] in text_rows(self, &sql)? {
            let table = SourceTable {
                database: database.clone(),
                name: name.clone(),
                from: format!("{}.{} AS t", quote(&database), quote(&name)),
                estimated_rows: rows.parse().unwrap_or(0),
                expects_topic: true,
                ..SourceTable::default()
            };
            tables.insert([database, name], table);
        }

        let cells = "column_name, column_type, data_type, numeric_precision, is_nullable";
        let sql = query(cells, "information_schema.columns", "ORDER BY ordinal_position");
        for [database, name, cells @ ..] in text_rows::<7>(self, &sql)? {
            tables.entry([database, name]).and_modify(|table| table.columns.push(column(cells)));
        }

        let unique = "AND non_unique = 0 ORDER BY seq_in_index";
        let sql = query("index_name, column_name", "information_schema.statistics", unique);
        let keys = text_rows(self, &sql)?
            .into_iter()
            .map(|[database, name, index, column]| ([database, name, index], column));
        for ([database, name, index], key) in keys.into_group_map() {
            let key = key.iter().map(String::as_str);
            tables.entry([database, name]).and_modify(|table| table.add_key(key, index == "PRIMARY"));
        }

        let references = "(SELECT constraint_schema AS table_schema, r.* FROM information_schema.referential_constraints r) AS r";
        let sql =
            query("constraint_name", references, "AND concat(update_rule, delete_rule) REGEXP 'CASCADE|SET'");
        let cascades = text_rows(self, &sql)?;
        let variables: BTreeMap<String, String> = text_rows(self, "SHOW GLOBAL VARIABLES")?
            .into_iter()
            .map(|[name, value]| (name, value))
            .collect();
        let is_on = |name: &str| variables.get(name).map(|value| value == "ON");
        // Where this variable exists and is off, the server itself acts on foreign keys, and logs what it does.
        if is_on("innodb_native_foreign_keys") != Some(false) {
            for [database, name, key] in cascades {
                let hazard = Error::conflict(
                    format!("foreign key {key} cascades, and MySQL does not log the rows that it changes so"),
                    "Have the application change those rows itself, or repair from time to time",
                );
                tables.entry([database, name]).and_modify(|table| table.hazards.push(hazard));
            }
        }
        let hazards = SETTINGS.into_iter().filter_map(|(name, wanted, harm)| {
            let found = variables.get(name).filter(|found| *found != wanted)?;
            Some(Error::conflict(format!("{name} is {found}, so {harm}"), format!("Set it to '{wanted}'")))
        });
        Ok(Description {
            tables: tables.into_values().collect(),
            hazards: hazards.collect(),
            is_replica: is_on("read_only") == Some(true),
        })
    }

    fn stream(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()> {
        let cell = |value: mysql::Value| match value {
            mysql::Value::Bytes(bytes) => Value::Bytes(bytes.into()),
            // A query that is sent as text gives only bytes and NULL.
            _ => Value::Null,
        };
        for row in self.0.query_iter(sql).map_err(classify)? {
            each(row.map_err(classify)?.unwrap().into_iter().map(cell).collect())?;
        }
        Ok(())
    }

    fn now_sql(&self) -> &'static str {
        "SELECT CAST(ceil(unix_timestamp(now(6)) * 1000) AS SIGNED)"
    }

    fn literal(&self, ty: &ColumnType, value: &Value<'_>) -> String {
        match (ty, ty.readable(value.borrowed())) {
            (_, Value::Null) => "NULL".to_owned(),
            (_, Value::Bool(flag)) => u8::from(flag).to_string(),
            (_, Value::Int(int)) => int.to_string(),
            (_, Value::Float(float)) => float.to_string(),
            (_, Value::Bytes(bytes)) => format!("X'{}'", hex::encode(bytes)),
            // In quotes, a large number would be compared as a float.
            (ColumnType::Decimal, Value::Text(digits)) if digits.parse::<f64>().is_ok_and(f64::is_finite) => {
                digits.into_owned()
            }
            (ColumnType::TimestampTz, Value::Text(text)) => {
                mysql::Value::from(text.trim_end_matches('Z')).as_sql(false)
            }
            (_, Value::Text(text)) => mysql::Value::from(&*text).as_sql(false),
        }
    }

    /// This spells the comparison out, since MySQL would read the whole index for `(a, b) > (1, 2)`.
    fn is_after(&self, columns: &[&str], literals: &[String]) -> String {
        let first_differs_at = |at: usize| {
            let equal = (0..at).map(|before| format!("{} = {}", columns[before], literals[before]));
            format!("({})", equal.chain([format!("{} > {}", columns[at], literals[at])]).join(" AND "))
        };
        (0..columns.len()).map(first_differs_at).join(" OR ")
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn column([name, sql_type, base, precision, is_nullable]: [String; 5]) -> SourceColumn {
    use ColumnType::*;
    let quoted = format!("t.{}", quote(&name));
    let base = base.as_str();
    let ty = match base {
        "bigint" if sql_type.contains("unsigned") => Some(Decimal),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Some(Int64),
        "decimal" => Some(Decimal),
        "float" => Some(Float32),
        "double" => Some(Float64),
        "bit" if precision == "1" => Some(Boolean),
        "bit" => Some(Bits),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set" => Some(Text),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Some(Bytes),
        "json" => Some(Json),
        "uuid" => Some(Uuid),
        "date" => Some(Date),
        "datetime" => Some(Timestamp),
        "timestamp" => Some(TimestampTz),
        "time" => Some(Interval),
        _ => None,
    };
    // Adding zero takes off the padding of ZEROFILL, and gives the number by which an enum or a set is sorted.
    let number = format!("{quoted} + 0");
    let bits = format!("lpad(bin({quoted}), {}, '0')", precision.parse().unwrap_or(64));
    let has_zero_dates = matches!(ty, Some(Date | Timestamp | TimestampTz));
    SourceColumn {
        name,
        sql_type,
        as_value: match (base, &ty) {
            ("bit", _) => bits.clone(),
            // By itself a float is printed with only six digits.
            ("float", _) => format!("{quoted} + 0e0"),
            (_, Some(Decimal)) => number.clone(),
            _ => quoted.clone(),
        },
        as_key: if base == "bit" { bits } else { quoted.clone() },
        as_literal: match &ty {
            _ if ["enum", "set", "bit"].contains(&base) => number,
            Some(ty) if ty.is_number() => number,
            Some(Bytes) => format!("concat('X''', hex({quoted}), '''')"),
            _ => format!("quote({quoted})"),
        },
        has_zero_dates,
        has_epoch_for_null: has_zero_dates && is_nullable == "NO",
        ty: ty.ok_or("Freshet does not read its type from a source"),
        ignored_endings: &[],
        loses_large_values: false,
        quoted,
    }
}
