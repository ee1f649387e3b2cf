//! The name of a table in the source database, and what the include and exclude lists say of it.

use std::ops::Deref;

use itertools::Itertools;

use crate::config::TableSettings;

/// A part that the message does not give is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SourceName<S> {
    pub server: S,
    pub database: S,
    pub schema: S,
    pub table: S,
}

impl<S> SourceName<S> {
    #[inline]
    pub fn map<'a, T>(&'a self, convert: impl Fn(&'a S) -> T) -> SourceName<T> {
        SourceName {
            server: convert(&self.server),
            database: convert(&self.database),
            schema: convert(&self.schema),
            table: convert(&self.table),
        }
    }
}

impl<S: Deref<Target = str>> SourceName<S> {
    #[inline]
    pub fn borrowed(&self) -> SourceName<&str> {
        self.map(|part| &**part)
    }
}

impl<'a> SourceName<&'a str> {
    /// Takes only the schema and the table from `server.schema.table`, which is how Debezium names topics and schemas.
    pub fn of_path(path: &'a str) -> Self {
        let mut parts = path.rsplit('.');
        let table = parts.next().unwrap_or_default();
        let schema = parts.next().unwrap_or_default();
        Self { schema, table, ..Self::default() }
    }

    /// The parts that are known, joined by dots. The catalog stores this, so its spelling must not change.
    pub fn path(self) -> String {
        [self.server, self.database, self.schema, self.table].iter().filter(|part| !part.is_empty()).join(".")
    }

    /// Whether `table.include.list` and `table.exclude.list` let the table in.
    pub fn is_included(self, settings: &TableSettings) -> bool {
        settings.tables.keeps(&self.qualified(None))
    }

    /// Every name by which a column list may mean one of the table's columns.
    pub fn column_names(self, column: &str, settings: &TableSettings) -> Vec<String> {
        let mut names = self.qualified(Some(column));
        names.push(format!("{}.{column}", settings.name));
        names
    }

    /// Every name by which an include or exclude list may mean the table, or one of its columns.
    fn qualified(self, column: Option<&str>) -> Vec<String> {
        let Self { database, schema, table, .. } = self;
        let prefixes = [&[][..], &[table], &[schema, table], &[database, table], &[database, schema, table]];
        let mut names = Vec::new();
        for prefix in prefixes {
            let path = [prefix, column.as_slice()].concat();
            if !prefix.contains(&"") && !path.is_empty() {
                names.push(path.join("."));
            }
        }
        names
    }
}
