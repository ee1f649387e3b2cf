//! Where SQLite's SQL and PostgreSQL's differ.

use crate::model::{ColumnType, Physical};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Dialect {
    /// A bulk statement's parameter, counted from 0.
    pub fn cell(self, parameter: usize) -> String {
        match self {
            Self::Sqlite => format!("?{}", parameter + 1),
            Self::Postgres => format!("s.c{parameter}"),
        }
    }

    /// The same, as a column's own type.
    pub fn cell_as(self, parameter: usize, sql_type: &str) -> String {
        match self {
            Self::Sqlite => self.cell(parameter),
            Self::Postgres => format!("{}::{sql_type}", self.cell(parameter)),
        }
    }

    /// Brings a bulk statement's rows into it, after `FROM`, `USING` or a comma. SQLite runs the
    /// statement once for each row instead.
    pub fn rows(self, joiner: &str) -> String {
        match self {
            Self::Sqlite => String::new(),
            Self::Postgres => format!("{joiner} _freshet_rows AS s"),
        }
    }

    /// What a bulk `INSERT` inserts.
    pub fn values(self, cells: impl IntoIterator<Item = String>) -> String {
        let cells = Vec::from_iter(cells).join(", ");
        match self {
            Self::Sqlite => format!("VALUES ({cells})"),
            Self::Postgres => format!("SELECT {cells} {}", self.rows("FROM")),
        }
    }

    /// Reads a column back in a form that a bulk statement can write again.
    pub fn read_back(self, column: &str, ty: &ColumnType) -> String {
        match (self, ty) {
            (Self::Sqlite, _) => column.to_owned(),
            (Self::Postgres, ColumnType::Array(_)) => format!("to_jsonb({column}::text[])::text"),
            (Self::Postgres, ColumnType::Float32) => format!("{column}::text::float8"),
            (Self::Postgres, _) => format!("{column}::{}", super::postgres::wire_type(ty).name()),
        }
    }

    pub fn sql_type(self, ty: &ColumnType) -> String {
        use ColumnType::*;
        let name = match self {
            Self::Sqlite => match (ty, ty.physical()) {
                // With no declared type, the column takes whatever comes as it is.
                (Unknown, _) => "",
                (Date | Timestamp | TimestampTz, _) | (_, Physical::Text) => "TEXT",
                (_, Physical::Bool | Physical::Int) => "INTEGER",
                (_, Physical::Float) => "REAL",
                (_, Physical::Bytes) => "BLOB",
            },
            Self::Postgres => match ty {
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
            },
        };
        name.to_owned()
    }

    /// The name and type of each column of the table `$1`.
    pub fn columns_sql(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT name, type FROM pragma_table_info($1)",
            // Without its length, so that a cast to the type cuts nothing off in silence.
            Self::Postgres => {
                "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped \
                 AND attrelid = to_regclass(format('%I.%I', current_schema(), $1))"
            }
        }
    }

    /// Gives a row if a table, view or index has the name `$1`.
    pub fn name_taken_sql(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT 1 FROM sqlite_master WHERE name = $1 COLLATE NOCASE",
            Self::Postgres => {
                "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
                 WHERE c.relname = $1::name AND n.nspname = current_schema()"
            }
        }
    }

    /// Gives a row for each foreign key that refers to the table `$1`.
    pub fn referrers_sql(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE k.\"table\" = $1 COLLATE NOCASE"
            }
            Self::Postgres => {
                "SELECT conname::text FROM pg_constraint WHERE confrelid = to_regclass(format('%I.%I', current_schema(), $1))"
            }
        }
    }

    pub fn same_name(self, a: &str, b: &str) -> bool {
        match self {
            Self::Sqlite => a.eq_ignore_ascii_case(b),
            Self::Postgres => a == b,
        }
    }

    /// `name`, unless it is too long or `is_taken`: then as much of it as fits, and a hash of it all.
    pub fn fit_name(self, name: &str, is_taken: bool) -> String {
        const MAX_BYTES: usize = 63;
        if !is_taken && (self == Self::Sqlite || name.len() <= MAX_BYTES) {
            return name.to_owned();
        }
        let hash = twox_hash::XxHash64::oneshot(0, name.as_bytes()) as u32;
        format!("{}_{hash:08x}", &name[..name.floor_char_boundary(MAX_BYTES - 9)])
    }
}
