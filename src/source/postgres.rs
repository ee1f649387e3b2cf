//! PostgreSQL as a source.

use std::time::Duration;

use itertools::Itertools;

use super::database::{Database, EachRow, text_rows};
use super::table::{Description, SourceColumn, SourceTable};
use crate::config::PostgresUrl;
use crate::index::PostgresReader;
use crate::model::{ColumnType, Error, Result, Value};

/// Long enough for a migration's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// This leaves out the tables that have `_freshet_version`, since those are mirrors and not sources.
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

// The rows of `TABLES`, `COLUMNS` and `KEYS`. Each begins with its table's oid.
type TableRow = [String; 13];
type ColumnRow = [String; 9];
type KeyRow = [String; 4];

pub struct Postgres(PostgresReader);

impl Postgres {
    pub fn connect(url: &PostgresUrl) -> Result<Self> {
        PostgresReader::connect(url, LOCK_TIMEOUT).map(Self).map_err(of_source)
    }
}

/// Replaces the remedy. The client is shared with the index, so its own remedies speak of `index.url` and of writing.
fn of_source(error: Error) -> Error {
    let remedy = "Check the URL after --source, and that its user may SELECT every row of the tables";
    Error { remedy: remedy.into(), ..error }
}

impl Database for Postgres {
    fn describe(&mut self) -> Result<Description> {
        let mut listed: Vec<TableRow> = text_rows(self, TABLES)?;
        listed.sort();
        let mut columns =
            text_rows(self, COLUMNS)?.into_iter().into_group_map_by(|row: &ColumnRow| row[0].clone());
        let mut keys = text_rows(self, KEYS)?.into_iter().into_group_map_by(|row: &KeyRow| row[0].clone());
        let tables = listed.into_iter().map(|row| {
            let columns = columns.remove(&row[0]).unwrap_or_default();
            let keys = keys.remove(&row[0]).unwrap_or_default();
            table(row, columns, &keys)
        });
        let hazards = text_rows(self, HAZARDS)?.into_iter();
        Ok(Description {
            tables: tables.collect(),
            hazards: hazards.map(|[cause, remedy]| Error::conflict(cause, remedy)).collect(),
            is_replica: !text_rows::<1>(self, "SELECT true WHERE pg_is_in_recovery()")?.is_empty(),
        })
    }

    fn stream(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()> {
        let mut is_own_error = true;
        let result = self.0.stream(sql, &mut |row| each(row).inspect_err(|_| is_own_error = false));
        result.map_err(|error| if is_own_error { of_source(error) } else { error })
    }

    fn now_sql(&self) -> &'static str {
        "SELECT ceil(extract(epoch FROM clock_timestamp()) * 1000)::int8"
    }

    fn literal(&self, ty: &ColumnType, value: &Value<'_>) -> String {
        PostgresReader::literal(ty, value.borrowed())
    }

    fn is_after(&self, columns: &[&str], literals: &[String]) -> String {
        format!("({}) > ({})", columns.join(", "), literals.join(", "))
    }
}

fn table(row: TableRow, columns: Vec<ColumnRow>, keys: &[KeyRow]) -> SourceTable {
    let [_, database, schema, name, quoted, kind, identity, persistence, estimated_rows, flags @ ..] = row;
    // `has_publication` says whether any table is published, and `is_under_published` whether an ancestor is.
    let [is_published, has_publication, is_under_published, may_have_rows] = flags.map(|flag| flag == "true");
    let is_partitioned = kind == "p";
    let mut table = SourceTable {
        database,
        schema,
        name,
        // The tables that inherit from this one have topics of their own.
        from: format!("{}{quoted} AS t", if is_partitioned { "" } else { "ONLY " }),
        columns: columns.into_iter().map(|row| column(row, &identity)).collect(),
        estimated_rows: estimated_rows.parse().unwrap_or(0),
        is_partitioned,
        expects_topic: may_have_rows && !is_under_published && (is_published || !is_partitioned),
        ..SourceTable::default()
    };
    for key in keys.chunk_by(|[_, index, ..], [_, next_index, ..]| index == next_index) {
        let [_, _, is_primary, _] = &key[0];
        table.add_key(key.iter().map(|[.., column]| column.as_str()), is_primary == "true");
    }

    let mut warn = |cause: &str, remedy: &str| table.hazards.push(Error::conflict(cause, remedy));
    if persistence == "u" {
        warn(
            "it is unlogged, so its changes are not captured",
            &format!("Run `ALTER TABLE {quoted} SET LOGGED` there"),
        );
    } else if is_partitioned && !is_published {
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
        let remedy = format!("Run `ALTER TABLE {quoted} REPLICA IDENTITY FULL` there");
        warn("it has no replica identity, so its updates and deletes cannot be captured", &remedy);
    }
    table
}

fn column(row: ColumnRow, replica_identity: &str) -> SourceColumn {
    use ColumnType::*;
    let [_, name, quoted, sql_type, base, modifier, flags @ ..] = row;
    let [is_array, is_generated, may_read] = flags.map(|flag| flag == "true");
    let quoted = format!("t.{quoted}");
    let base = base.as_str();
    let ty = match base {
        "money" | "hstore" | "inet" | "bpchar" if is_array => None,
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
        "bit" if modifier == "1" => Some(Boolean),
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
    let as_value = match (base, &ty) {
        _ if is_array => format!("to_jsonb({quoted}::text[])::text"),
        ("money", _) => format!("{quoted}::numeric::text"),
        ("hstore", _) => format!("to_jsonb({quoted})::text"),
        // A cast to text would take the trailing spaces off a `bpchar`, and add a netmask to an `inet`.
        ("bpchar" | "inet", _) => format!("CASE WHEN {quoted} IS NOT NULL THEN concat({quoted}) END"),
        (_, Some(Int16 | Int32 | Int64)) => format!("{quoted}::int8"),
        ("bool" | "float8" | "bytea" | "date" | "timestamp" | "timestamptz", _) => {
            format!("{quoted}::{base}")
        }
        _ => format!("{quoted}::text"),
    };
    let has_placeholder =
        ["text", "varchar", "json", "jsonb", "uuid", "int4", "int8", "date", "bytea"].contains(&base);
    let lacks_placeholder =
        (is_array && !has_placeholder) || ["geometry", "geography", "sparsevec"].contains(&base);
    SourceColumn {
        name,
        sql_type,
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
        loses_large_values: lacks_placeholder && replica_identity != "f",
        has_zero_dates: false,
        has_epoch_for_null: false,
        as_value,
        // Comparing an enum with a label that it lacks would be an error.
        as_key: if base == "enum" { format!("{quoted}::text") } else { quoted.clone() },
        as_literal: format!("quote_literal({quoted})"),
        quoted,
    }
}
