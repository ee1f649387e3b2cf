//! PostgreSQL's SQL. A bulk statement runs once, and finds all its rows of parameters in `_freshet_rows`,
//! whose columns are `c0`, `c1` and so on.

use itertools::Itertools;

use super::system_catalog::SYSTEM_CATALOG;
use super::wire::{KEY_ESCAPE, unescaped_key, wire_type};
use crate::index::own_column::{Capacity, Spelling};
use crate::index::sql::dialect::{Dialect, LedgerSql, TimeSpelling, replace_if_newer};
use crate::index::sql::system_catalog::SystemCatalogSql;
use crate::index::table::{Table, TableColumn, VERSION, quote};
use crate::model::{ColumnType, Nature, Physical, Value, Version};

pub struct PostgresDialect;

const LEDGER: LedgerSql = LedgerSql {
    clustered: "",
    select_partitions: "SELECT p.partition_id, p.state FROM _freshet_partitions AS p, _freshet_rows AS s
        WHERE p.log = s.c0 AND p.partition_id = s.c1",
    put_partitions: "INSERT INTO _freshet_partitions SELECT c0, c1, c2, c3 FROM _freshet_rows
        ON CONFLICT (log, partition_id) DO UPDATE SET owner = excluded.owner, state = excluded.state",
    raise_anchors: "INSERT INTO _freshet_anchors SELECT c0, c1, c2, c3 FROM _freshet_rows
        ON CONFLICT (log, partition_id) DO UPDATE SET record_offset = excluded.record_offset, leader_epoch = excluded.leader_epoch
        WHERE excluded.record_offset > _freshet_anchors.record_offset",
    select_note_keys: "SELECT n.key FROM _freshet_notes AS n, _freshet_rows AS s
        WHERE n.table_id = s.c0 AND n.key = s.c1",
    select_notes: "SELECT n.key, n.history FROM _freshet_notes AS n, _freshet_rows AS s
        WHERE n.table_id = s.c0 AND n.key = s.c1",
    put_notes: "INSERT INTO _freshet_notes SELECT c0, c1, c2, c3, c4, c5 FROM _freshet_rows
        ON CONFLICT (table_id, key) DO UPDATE SET newest_ms = excluded.newest_ms, live = excluded.live,
            unresolved = excluded.unresolved, history = excluded.history",
    delete_notes: "DELETE FROM _freshet_notes AS n USING _freshet_rows AS s
        WHERE n.table_id = s.c0 AND n.key = s.c1",
};

/// Bulk: as for [`Dialect::upsert_rows`]. Replaces each row that the table has in an older version, and gives how many
/// those were. It begins with a comma, since it continues the `WITH` list that defines `_freshet_rows`.
pub fn count_replaced_rows(table: &Table) -> String {
    let version = format!("s.c{}", table.columns.len());
    let updates = table.updated_columns().map(|at| assignment(at, &table.columns[at]));
    format!(
        ", _freshet_replaced AS (UPDATE {} AS t SET {} FROM _freshet_rows AS s WHERE {} AND {} RETURNING 1)
             SELECT count(*) FROM _freshet_replaced",
        table.quoted(),
        updates.chain([format!("{VERSION} = {version}")]).join(", "),
        has_key(table, table.key.iter().copied()),
        Version::supersedes_sql(&version, &format!("t.{VERSION}")),
    )
}

impl Dialect for PostgresDialect {
    fn ledger(&self) -> &'static LedgerSql {
        &LEDGER
    }

    fn system_catalog(&self) -> &'static SystemCatalogSql {
        &SYSTEM_CATALOG
    }

    fn has_concurrent_indexes(&self) -> bool {
        true
    }

    fn defer_constraints(&self) -> &'static str {
        "SET CONSTRAINTS ALL DEFERRED"
    }

    /// An update that finds room on its row's page, and changes no indexed column, touches no index.
    fn room_for_updates(&self) -> &'static str {
        " WITH (fillfactor = 70)"
    }

    fn has_row_locks(&self) -> bool {
        true
    }

    fn upsert_rows(&self, table: &Table) -> String {
        let width = table.columns.len();
        format!(
            "INSERT INTO {} AS t ({}, {VERSION}) OVERRIDING SYSTEM VALUE
             SELECT {}, s.c{width} FROM _freshet_rows AS s {}",
            table.quoted(),
            table.column_list(table.written_columns()),
            table.written_columns().map(|at| parameter(at, &table.columns[at])).join(", "),
            replace_if_newer(table),
        )
    }

    fn patch_rows(&self, table: &Table, columns: &[usize]) -> String {
        let first = table.key.len();
        let updates = (first..).zip(columns).map(|(at, &column)| assignment(at, &table.columns[column]));
        let version = format!("{VERSION} = s.c{}", first + columns.len());
        format!(
            "UPDATE {} AS t SET {} FROM _freshet_rows AS s WHERE {}",
            table.quoted(),
            updates.chain([version]).join(", "),
            has_key(table, 0..),
        )
    }

    fn delete_rows(&self, table: &Table) -> String {
        format!("DELETE FROM {} AS t USING _freshet_rows AS s WHERE {}", table.quoted(), has_key(table, 0..))
    }

    fn select_rows(&self, table: &Table, with_values: bool) -> String {
        let mut cells = vec![format!("s.c{}", table.key.len()), format!("t.{VERSION}")];
        if with_values {
            cells.extend(table.columns.iter().map(|column| self.read_back(column)));
        }
        format!(
            "SELECT {} FROM {} AS t, _freshet_rows AS s WHERE {}",
            cells.join(", "),
            table.quoted(),
            has_key(table, 0..),
        )
    }

    fn read_back(&self, column: &TableColumn) -> String {
        let name = column.quoted();
        match (column.own.spelling, &column.ty) {
            (Some(Spelling::Count(_)), _) => format!("t.{name}::int8"),
            (Some(Spelling::Hstore), _) => format!("to_jsonb(t.{name})::text"),
            (Some(Spelling::Point), _) => format!(
                "CASE WHEN t.{name} IS NOT NULL THEN jsonb_build_object('x', t.{name}[0], 'y', t.{name}[1])::text END"
            ),
            (Some(Spelling::Geometry), _) => format!(
                r#"'{{"wkb":"' || replace(encode(decode(t.{name}::text, 'hex'), 'base64'), E'\n', '') || '"}}'"#
            ),
            // A cast to text would take the padding off.
            _ if column.nature() == Some(&Nature::Padded) => {
                format!("CASE WHEN t.{name} IS NOT NULL THEN concat(t.{name}) END")
            }
            (_, ColumnType::Array(_)) => format!("to_jsonb(t.{name}::text[])::text"),
            (_, ColumnType::Float32) => format!("t.{name}::text::float8"),
            (_, ty) => format!("t.{name}::{}", wire_type(ty).name()),
        }
    }

    fn key_literals(&self, table: &Table) -> String {
        table.key_columns().map(literal_of).join(" || ', ' || ")
    }

    fn scan_keys(&self, table: &Table) -> String {
        format!("SELECT {}, t.{VERSION} FROM {} AS t", self.key_literals(table), table.quoted())
    }

    fn compare_rows(&self, table: &Table) -> String {
        const WITHOUT_EQUALITY: [&str; 4] = ["json", "xml", "point", "polygon"];
        let mut differences = table.columns.iter().enumerate().map(|(at, column)| {
            if column.own.is_generated {
                return "NULL::text".to_owned();
            }
            // The operators of hstore may be in a schema that is not searched.
            let is_compared_as_text = WITHOUT_EQUALITY.contains(&column.sql_type.trim_end_matches("[]"))
                || matches!(
                    column.own.spelling,
                    Some(Spelling::Hstore | Spelling::Point | Spelling::Geometry)
                );
            let cast = if is_compared_as_text { "::text" } else { "" };
            format!(
                "CASE WHEN t.{}{cast} IS NOT DISTINCT FROM {}{cast} THEN NULL ELSE substr({}, 1, 80) END",
                column.quoted(),
                parameter(at, column),
                literal_of(column),
            )
        });
        format!(
            "SELECT {}, t.{VERSION}, s.c{}, {} FROM {} AS t, _freshet_rows AS s WHERE {}",
            self.key_literals(table),
            table.columns.len(),
            differences.join(", "),
            table.quoted(),
            has_key(table, table.key.iter().copied()),
        )
    }

    fn rows_that_break(&self, table: &Table, rule: &str) -> Option<String> {
        let named =
            |at: usize| format!("{} AS {}", parameter(at, &table.columns[at]), table.columns[at].quoted());
        // The rule may name a column that is not written. It then finds that in `blank`, where every column is NULL.
        Some(format!(
            "SELECT s.c{} FROM _freshet_rows AS s
             WHERE (SELECT (SELECT NOT ({rule}) FROM (SELECT {}) AS written) FROM (SELECT (NULL::{}).*) AS blank)",
            table.columns.len(),
            table.written_columns().map(named).join(", "),
            table.quoted(),
        ))
    }

    fn widen_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> Option<String> {
        use ColumnType::*;
        let name = column.quoted();
        // Text is spelled as `ColumnType::converted` spells it, as far as that can be done.
        let value = match (from, &column.ty) {
            (Float32 | Float64, Text) => format!("{name}::text::numeric"),
            (Timestamp | TimestampNanos | Array(_), Text) => format!("(to_json({name}) #>> '{{}}')"),
            (TimestampTz, Text) => {
                format!(r#"coalesce(to_char({name}, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), {name}::text)"#)
            }
            (Boolean, number) if number.is_number() => format!("{name}::integer"),
            // By way of text, a `real` keeps the digits that it was sent with.
            _ => format!("{name}::text"),
        };
        Some(alter_type(table, column, &value))
    }

    fn retype_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> String {
        use ColumnType::*;
        let name = column.quoted();
        let value = match (from, &column.ty) {
            (_, to) if to.holds(from) => return self.widen_column(table, column, from).unwrap_or_default(),
            (_, Int16 | Int32 | Int53 | Int64) => format!("{name}::text::numeric"),
            (_, Timestamp | TimestampNanos) => format!("{name}::text::timestamptz"),
            (Array(_), Json) => format!("to_jsonb({name})"),
            // A list in JSON is one in PostgreSQL's own spelling once its brackets are braces.
            (Text | Json, Array(_)) => format!(r"regexp_replace({name}::text, '^\s*\[(.*)\]\s*$', '{{\1}}')"),
            _ => format!("{name}::text"),
        };
        alter_type(table, column, &value)
    }

    fn add_filled_column(&self, table: &Table, column: &TableColumn, literal: &str) -> String {
        let table = table.quoted();
        let name = column.quoted();
        let ty = self.column_type(column);
        format!(
            "ALTER TABLE {table} ADD COLUMN {name} {ty} DEFAULT {literal}; ALTER TABLE {table} ALTER {name} DROP DEFAULT"
        )
    }

    /// A literal in quotes takes the type of its place in the statement.
    fn literal(&self, ty: &ColumnType, value: Value<'_>) -> String {
        match ColumnType::Text.converted(ty, value) {
            Value::Text(text) => format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''")),
            _ => "NULL".to_owned(),
        }
    }

    fn as_sent(&self, stored: Value<'static>, is_key: bool) -> Value<'static> {
        match stored {
            Value::Text(text) if is_key && text.contains(KEY_ESCAPE) => unescaped_key(&text).into(),
            stored => stored,
        }
    }

    fn padded(&self, column: &TableColumn, length: usize) -> String {
        format!("substr({} || decode(repeat('00', {length}), 'hex'), 1, {length})", column.quoted())
    }

    fn sql_type(&self, ty: &ColumnType) -> String {
        use ColumnType::*;
        let name = match ty {
            Array(element) => return self.sql_type(element) + "[]",
            Unknown | Text => "text",
            Boolean => "boolean",
            Int16 => "smallint",
            Int32 => "integer",
            Int53 | Int64 => "bigint",
            Float32 => "real",
            Float64 => "double precision",
            Decimal => "numeric",
            Bytes => "bytea",
            Bits => "bit varying",
            Uuid => "uuid",
            Json => "jsonb",
            Date => "date",
            Timestamp | TimestampNanos => "timestamp without time zone",
            TimestampTz => "timestamp with time zone",
            Time => "time without time zone",
            TimeTz => "time with time zone",
            Interval => "interval",
        };
        name.to_owned()
    }

    fn type_for(&self, nature: &Nature) -> Option<(String, &'static str)> {
        match nature {
            Nature::Padded => Some(("bpchar".into(), "")),
            Nature::Enum { name, .. } => Some((quote(name), "")),
            Nature::Number => None,
        }
    }

    fn has_index_methods(&self) -> bool {
        true
    }

    fn replaces_views(&self) -> bool {
        true
    }

    fn loses_most_values(&self, sql_type: &str, ty: &ColumnType) -> bool {
        use ColumnType::*;
        match ty {
            Array(element) => self.loses_most_values(sql_type, element),
            TimeTz => sql_type.starts_with("time") && sql_type.ends_with("without time zone"),
            // Such as `interval day`, which has no seconds.
            Time | Interval => sql_type.starts_with("interval ") && !sql_type.contains("second"),
            Int16 | Int32 | Int53 | Int64 => sql_type == "boolean",
            Float32 | Float64 => ["smallint", "integer", "bigint"].contains(&sql_type),
            Timestamp | TimestampNanos | TimestampTz => {
                sql_type == "date" || sql_type.starts_with("time ") || sql_type.starts_with("time(")
            }
            _ => false,
        }
    }

    fn capacity(&self, sql_type: &str) -> Option<Capacity> {
        let (name, modifiers) = split_type(sql_type);
        Some(match (name, &modifiers[..]) {
            ("real", _) => Capacity::Float { digits: 6, keeps_integers: false },
            ("double precision", _) => Capacity::Float { digits: 15, keeps_integers: false },
            ("money", _) => Capacity::Scale(2),
            ("name", _) => Capacity::Characters(63),
            ("\"char\"", _) => Capacity::Characters(1),
            ("date", _) => Capacity::Date,
            ("numeric", &[_, scale]) => Capacity::Scale(scale),
            ("character" | "character varying", &[length]) => Capacity::Characters(length as usize),
            _ if name.starts_with("time") || name.starts_with("interval") => {
                Capacity::SecondDigits(modifiers.first().map_or(6, |&digits| digits as u32))
            }
            _ => return None,
        })
    }

    fn time_spelling(&self, sql_type: &str) -> Option<TimeSpelling> {
        match split_type(sql_type).0 {
            "integer" | "bigint" | "numeric" => Some(TimeSpelling::Number),
            "text" | "character varying" => Some(TimeSpelling::Text),
            _ => None,
        }
    }

    fn json_spelling(&self, sql_type: &str) -> Option<Spelling> {
        // An extension's type is named with its schema, unless that is the current one.
        match split_type(sql_type).0.rsplit('.').next() {
            Some("hstore") => Some(Spelling::Hstore),
            Some("point") => Some(Spelling::Point),
            Some("geometry" | "geography") => Some(Spelling::Geometry),
            _ => None,
        }
    }

    fn temporary_schema(&self) -> Option<&'static str> {
        Some("pg_temp")
    }

    fn same_name(&self, a: &str, b: &str) -> bool {
        a == b
    }

    fn limits_names(&self) -> bool {
        true
    }

    fn is_reserved_table_name(&self, _: &str) -> bool {
        false
    }

    /// Every table has these already.
    fn is_reserved_column_name(&self, name: &str) -> bool {
        ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&name)
    }
}

/// A bulk statement's parameter, counted from 0, as a value of the column's own type.
fn parameter(at: usize, column: &TableColumn) -> String {
    // Cast directly to `numeric`, a float would keep only 15 of its digits.
    let is_rounded = column.ty.physical() == Physical::Float && column.sql_type == "numeric";
    format!("s.c{at}{}::{}", if is_rounded { "::text" } else { "" }, column.sql_type)
}

/// Sets a column to a parameter.
fn assignment(at: usize, column: &TableColumn) -> String {
    format!("{} = {}", column.quoted(), parameter(at, column))
}

fn alter_type(table: &Table, column: &TableColumn, value: &str) -> String {
    let ty = PostgresDialect.column_type(column);
    format!("ALTER TABLE {} ALTER {} TYPE {ty} USING {value}::{ty}", table.quoted(), column.quoted())
}

/// What comes before a type's brackets, and the numbers in them.
fn split_type(sql_type: &str) -> (&str, Vec<i32>) {
    let (name, rest) = sql_type.split_once('(').unwrap_or((sql_type, ""));
    let modifiers = rest.split(')').next().unwrap_or_default().split(',');
    (name, modifiers.filter_map(|number| number.parse().ok()).collect())
}

/// Compares the key's columns with these parameters.
fn has_key(table: &Table, parameters: impl Iterator<Item = usize>) -> String {
    let tests = table.key_columns().zip(parameters);
    tests.map(|(column, at)| format!("t.{} = {}", column.quoted(), parameter(at, column))).join(" AND ")
}

/// An expression that spells a column of the table `t` as a SQL literal.
fn literal_of(column: &TableColumn) -> String {
    format!("quote_nullable(t.{}::text)", column.quoted())
}
