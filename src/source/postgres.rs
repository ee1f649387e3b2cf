//! PostgreSQL as a source.

use std::collections::BTreeMap;
use std::time::Duration;

use super::database::Database;
use super::table::{Description, SourceColumn, SourceTable};
use crate::config::PostgresUrl;
use crate::index::PostgresReader;
use crate::model::{ColumnType, Error, Result, Value};

/// Long enough for a migration's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A table that has Freshet's column is a mirror, whatever database it is in.
const TABLES: &str = "
    WITH published AS MATERIALIZED (SELECT DISTINCT format('%I.%I', schemaname, tablename) AS name FROM pg_publication_tables)
    SELECT c.oid::text, current_database()::text, nspname::text, relname::text, format('%I.%I', nspname, relname),
        relkind::text, relreplident::text, relpersistence::text, greatest(reltuples, 0)::int8,
        format('%I.%I', nspname, relname) IN (TABLE published), EXISTS (TABLE published),
        EXISTS (SELECT FROM pg_partition_ancestors(c.oid) AS a, pg_identify_object('pg_class'::regclass, a.relid, 0) AS o
            WHERE a.relid <> c.oid AND o.identity IN (TABLE published)),
        relkind = 'p' OR pg_relation_size(c.oid) > 0
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$)' AND NOT starts_with(relname, '_freshet')
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = '_freshet_version')";

/// `inner_types` follows domains to their base types, and arrays to their elements.
const COLUMNS: &str = "
    WITH RECURSIVE own AS (
        SELECT a.* FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE attnum > 0 AND NOT attisdropped AND relkind IN ('r', 'p') AND c.oid >= 16384
    ), inner_types (owner, number, id, modifier, is_array, depth) AS (
        SELECT attrelid, attnum, atttypid, atttypmod, false, 0 FROM own
        UNION ALL SELECT owner, number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, is_array OR typtype <> 'd', depth + 1
        FROM inner_types JOIN pg_type t ON t.oid = id WHERE typtype = 'd' OR typinput = 'array_in'::regproc
    )
    SELECT DISTINCT ON (attrelid, attnum) attrelid::text, attname::text, quote_ident(attname),
        format_type(atttypid, atttypmod), CASE typtype WHEN 'e' THEN 'enum' ELSE typname::text END, modifier::int8,
        is_array, attgenerated <> '', has_column_privilege(attrelid, attnum, 'SELECT')
    FROM own JOIN inner_types ON (owner, number) = (attrelid, attnum) JOIN pg_type t ON t.oid = id
    ORDER BY attrelid, attnum, depth DESC";

const KEYS: &str = "
    SELECT indrelid::text, indexrelid::text, indisprimary, attname::text
    FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS n
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]
    WHERE indisunique AND indisvalid AND indpred IS NULL AND indrelid >= 16384 ORDER BY indexrelid, n";

/// Each row is a cause and a remedy.
const HAZARDS: &str = "
    SELECT format('replication slot %s has lost changes that its connector had not read', slot_name),
        'Make the connector and its slot again, and then repair'
    FROM pg_replication_slots s WHERE database = current_database() AND to_jsonb(s) ->> 'wal_status' = 'lost'
    UNION ALL SELECT 'no logical replication slot of the database is being read, so no change is on its way',
        'Start the connector'
    WHERE NOT pg_is_in_recovery() AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND active)
    UNION ALL SELECT format('publication %s leaves out inserts, updates, deletes or truncates', pubname),
        format('Run `ALTER PUBLICATION %I SET (publish = ''insert, update, delete, truncate'')`', pubname)
    FROM pg_publication WHERE NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)";

pub struct Postgres(PostgresReader);

impl Postgres {
    pub fn connect(url: &PostgresUrl) -> Result<Self> {
        PostgresReader::connect(url, LOCK_TIMEOUT).map(Self).map_err(of_source)
    }
}

/// The index's remedies speak of its own URL, and of writing.
fn of_source(error: Error) -> Error {
    let remedy = "Check the URL after --source, and that its user may SELECT every row of the tables";
    Error { remedy: remedy.into(), ..error }
}

impl Database for Postgres {
    fn describe(&mut self) -> Result<Description> {
        let rows = self.rows(TABLES)?;
        let listed: Vec<Listed<'_>> = rows.iter().map(|row| Listed::of(row)).collect();
        let mut tables: BTreeMap<&str, SourceTable> = listed.iter().map(|it| (it.id, it.table())).collect();
        for row in self.rows(COLUMNS)? {
            if let Some(table) = tables.get_mut(&*row[0]) {
                table.columns.push(column(&row));
            }
        }
        for key in self.rows(KEYS)?.chunk_by(|a, b| a[1] == b[1]) {
            if let Some(table) = tables.get_mut(&*key[0][0]) {
                table.add_key(key.iter().map(|row| &*row[3]), key[0][2] == "true");
            }
        }
        for it in &listed {
            tables.entry(it.id).and_modify(|table| find_hazards(table, it));
        }
        Ok(Description {
            tables: tables.into_values().collect(),
            hazards: self.rows(HAZARDS)?.iter().map(|row| Error::conflict(&row[0], &row[1])).collect(),
            is_replica: !self.rows("SELECT true WHERE pg_is_in_recovery()")?.is_empty(),
        })
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Vec<Value<'static>>) -> Result<()>) -> Result<()> {
        let mut is_own_error = true;
        let result = self.0.stream(sql, &mut |row| each(row).inspect_err(|_| is_own_error = false));
        result.map_err(|error| if is_own_error { of_source(error) } else { error })
    }

    fn now_sql(&self) -> &'static str {
        "SELECT ceil(extract(epoch FROM clock_timestamp()) * 1000)::int8"
    }

    fn literal(&self, column: &SourceColumn, value: &Value<'_>) -> String {
        PostgresReader::literal(column.ty.as_ref().unwrap_or(&ColumnType::Text), value.borrowed())
    }

    fn is_after(&self, columns: &[&str], literals: &[String]) -> String {
        format!("({}) > ({})", columns.join(", "), literals.join(", "))
    }
}

/// A row of [`TABLES`], in its order.
struct Listed<'a> {
    id: &'a str,
    database: &'a str,
    schema: &'a str,
    name: &'a str,
    quoted: &'a str,
    is_partitioned: bool,
    replica_identity: &'a str,
    is_unlogged: bool,
    estimated_rows: u64,
    is_published: bool,
    /// Whether any table is published.
    has_publication: bool,
    is_under_published: bool,
    may_have_rows: bool,
}

impl<'a> Listed<'a> {
    fn of(row: &'a [String]) -> Self {
        let mut cells = row.iter().map(String::as_str);
        let mut next = || cells.next().unwrap_or_default();
        Self {
            id: next(),
            database: next(),
            schema: next(),
            name: next(),
            quoted: next(),
            is_partitioned: next() == "p",
            replica_identity: next(),
            is_unlogged: next() == "u",
            estimated_rows: next().parse().unwrap_or(0),
            is_published: next() == "true",
            has_publication: next() == "true",
            is_under_published: next() == "true",
            may_have_rows: next() == "true",
        }
    }

    fn table(&self) -> SourceTable {
        SourceTable {
            database: self.database.to_owned(),
            schema: self.schema.to_owned(),
            name: self.name.to_owned(),
            // The tables that inherit from it have topics of their own.
            from: format!("{}{} AS t", if self.is_partitioned { "" } else { "ONLY " }, self.quoted),
            estimated_rows: self.estimated_rows,
            is_partitioned: self.is_partitioned,
            expects_topic: self.may_have_rows
                && !self.is_under_published
                && (self.is_published || !self.is_partitioned),
            ..SourceTable::default()
        }
    }
}

fn find_hazards(table: &mut SourceTable, listed: &Listed<'_>) {
    let Listed { quoted: name, replica_identity: identity, is_published, has_publication, .. } = *listed;
    let full = format!("Run `ALTER TABLE {name} REPLICA IDENTITY FULL` there");
    let mut warn = |cause: &str, remedy: &str| table.hazards.push(Error::conflict(cause, remedy));
    if listed.is_unlogged {
        warn(
            "it is unlogged, so its changes are not captured",
            &format!("Run `ALTER TABLE {name} SET LOGGED` there"),
        );
    } else if table.is_partitioned && !is_published {
        warn(
            "it is partitioned, and its changes come under its partitions' names, so its own topic has had only a snapshot",
            "Set publish_via_partition_root on the publication. Or leave it out with table.exclude.list, and read the \
             partitions' tables",
        );
    } else if has_publication && !is_published {
        warn(
            "it is in no publication, so its changes are not captured",
            "Add it to the connector's publication",
        );
    }
    if identity == "n" || (identity == "d" && !table.has_primary_key) {
        warn("it has no replica identity, so its updates and deletes cannot be captured", &full);
    }
    for column in &mut table.columns {
        column.loses_large_values &= identity != "f";
    }
}

/// From a row of [`COLUMNS`].
fn column(row: &[String]) -> SourceColumn {
    use ColumnType::*;
    let (quoted, base) = (format!("t.{}", row[2]), &*row[4]);
    let [is_array, is_generated, may_read] = [6, 7, 8].map(|at| row[at] == "true");
    let ty = match base {
        "bool" => Some(Boolean),
        "int2" => Some(Int16),
        "int4" => Some(Int32),
        "int8" | "oid" => Some(Int64),
        "float4" => Some(Float32),
        "float8" => Some(Float64),
        "numeric" | "money" => Some(Decimal),
        "text" | "varchar" | "bpchar" | "name" | "char" | "enum" | "citext" | "xml" | "ltree"
        | "tsvector" | "inet" | "cidr" | "macaddr" | "macaddr8" | "int4range" | "int8range" | "numrange"
        | "daterange" | "tsrange" => Some(Text),
        "bytea" => Some(Bytes),
        "bit" if row[5] == "1" => Some(Boolean),
        "bit" | "varbit" => Some(Bits),
        "uuid" => Some(Uuid),
        "json" | "jsonb" | "hstore" => Some(Json),
        "date" => Some(Date),
        "timestamp" => Some(Timestamp),
        "timestamptz" => Some(TimestampTz),
        "time" => Some(Time),
        "timetz" => Some(TimeTz),
        "interval" => Some(Interval),
        _ => None,
    };
    let ty = ty.filter(|_| !(is_array && ["money", "hstore", "inet", "bpchar"].contains(&base)));
    let as_value = match (base, &ty) {
        _ if is_array => format!("to_jsonb({quoted}::text[])::text"),
        ("money", _) => format!("{quoted}::numeric::text"),
        ("hstore", _) => format!("to_jsonb({quoted})::text"),
        // A cast would take the spaces off the one, and add a mask to the other.
        ("bpchar" | "inet", _) => format!("CASE WHEN {quoted} IS NOT NULL THEN concat({quoted}) END"),
        (_, Some(Int16 | Int32 | Int64)) => format!("{quoted}::int8"),
        ("bool" | "float8" | "bytea" | "date" | "timestamp" | "timestamptz", _) => {
            format!("{quoted}::{base}")
        }
        _ => format!("{quoted}::text"),
    };
    let has_placeholder =
        ["text", "varchar", "json", "jsonb", "uuid", "int4", "int8", "date", "bytea"].contains(&base);
    SourceColumn {
        name: row[1].clone(),
        sql_type: row[3].clone(),
        ty: match ty {
            _ if !may_read => Err("this user may not read it"),
            _ if is_generated => Err("it is generated, and PostgreSQL's changes do not carry it"),
            None => Err("Freshet does not read its type from a source"),
            Some(ty) if is_array => Ok(Array(Box::new(ty))),
            Some(ty) => Ok(ty),
        },
        ignored_endings: match base {
            "bpchar" => &[" "],
            "inet" => &["/32", "/128"],
            _ => &[],
        },
        loses_large_values: (is_array && !has_placeholder)
            || ["geometry", "geography", "sparsevec"].contains(&base),
        has_zero_dates: false,
        has_epoch_for_null: false,
        as_value,
        // A label that the type does not have would be an error.
        as_key: if base == "enum" { format!("{quoted}::text") } else { quoted.clone() },
        as_literal: format!("quote_literal({quoted})"),
        quoted,
    }
}
