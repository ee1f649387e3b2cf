//! What Freshet would do to a table, and what in that table is at odds with it. Nothing is changed.

use crate::config::{IndexUrl, TableSettings};
use crate::index::ledger::catalog::Table;
use crate::index::sql::connection::{Access, Bulk, Connection, Lock, Row};
use crate::index::sql::dialect::Dialect;
use crate::index::sql::sqlite::Sqlite;
use crate::index::{Index, Transaction, secondary, write};
use crate::model::{Error, Result, Shape, Tablet, Value};

pub struct Plan {
    pub table: String,
    pub statements: Vec<String>,
    /// What may refuse a sound change, act on a state that the source never had, or keep an index from being built.
    pub conflicts: Vec<Error>,
}

/// Reads from the database, and only notes down what would alter it.
struct Rehearsal<'a> {
    db: &'a mut dyn Connection,
    statements: Vec<String>,
}

impl Index {
    pub fn plan(&mut self, tablets: &[Tablet], settings: &TableSettings) -> Result<Vec<Plan>> {
        if matches!(&self.url, IndexUrl::Sqlite(path) if !path.exists()) {
            self.database = Some(Box::new(Sqlite::open(":memory:".as_ref(), self.cache_bytes)?));
        }
        let plan_all = |tx: &mut Transaction<'_>| {
            let known = tx.identity()?.map_or(Ok(Vec::new()), |_| tx.tables())?;
            let plan = |(name, tablets): (&str, Vec<&Tablet>)| {
                tx.plan(name, &known, &write::shapes(&tablets), settings)
                    .map_err(|error| error.at(format!("table {name}")))
            };
            write::by_table(tablets).into_iter().map(plan).collect()
        };
        // The log would otherwise tell of tables being made.
        tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || self.read(plan_all))
    }
}

impl Transaction<'_> {
    fn plan(
        &mut self,
        name: &str,
        known: &[Table],
        shapes: &[&Shape],
        settings: &TableSettings,
    ) -> Result<Plan> {
        let old = known.iter().find(|table| table.name == name).cloned();
        let old = Table { floor: None, ..old.unwrap_or_else(|| self.name_table(name, known)) };
        let mut rehearsal = Rehearsal { db: self.db, statements: Vec::new() };
        let table =
            Transaction { db: &mut rehearsal, defers_indexes: false }.reshape(&old, shapes, settings)?;
        let is_concurrent =
            rehearsal.dialect() == Dialect::Postgres && (table.had_rows || !old.key.is_empty());
        let statements = rehearsal.statements.into_iter().map(|sql| match sql.strip_prefix("CREATE INDEX") {
            Some(rest) if is_concurrent => format!("CREATE INDEX CONCURRENTLY{rest}"),
            _ => sql,
        });
        let (statements, mut conflicts) = (statements.collect(), self.conflicts(&table)?);
        conflicts.extend(secondary::waiting(&table, settings));
        Ok(Plan { statements, conflicts, table: table.sql_name })
    }

    fn conflicts(&mut self, table: &Table) -> Result<Vec<Error>> {
        let (dialect, mut conflicts) = (self.dialect(), Vec::new());
        let position =
            |name: &str| table.columns.iter().position(|column| dialect.same_name(&column.sql_name, name));
        for (index, columns) in self.unique_keys(&table.sql_name)? {
            if !table.key.iter().all(|&at| columns.iter().any(|name| position(name) == Some(at))) {
                conflicts.push(Error::conflict(
                    format!("unique constraint {index} on ({}): changes are folded and reordered, so two rows may share a value for a while", columns.join(",")),
                    "Make it a plain index",
                ));
            }
        }
        for row in self.query(constraints_sql(dialect), &[table.sql_name.as_str().into()])? {
            let [kind, name] = [0, 1].map(|at| row[at].as_text().unwrap_or_default());
            let (why, remedy) = match (kind, position(name)) {
                ("foreign key", _) => {
                    ("a child may be written before its parent, or deleted after it", "Drop it")
                }
                ("trigger", _) => (
                    "it sees only some of a row's changes, and not in the source's order",
                    "Drop it, unless it needs only the newest row",
                ),
                (_, Some(at)) if table.key.contains(&at) => continue,
                (_, Some(_)) => (
                    "a change that leaves it out may be written before the one that has it",
                    "Drop NOT NULL before you turn jumping on",
                ),
                (_, None) if row[2].as_int() == Some(1) => continue,
                (_, None) => ("the source has no such column, and it has no default", "Give it a default"),
            };
            conflicts.push(Error::conflict(format!("{kind} {name}: {why}"), remedy));
        }
        Ok(conflicts)
    }
}

/// The kind and name of each constraint on the table `$1`, and 1 for a column that has a default.
fn constraints_sql(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Sqlite => {
            "SELECT DISTINCT 'foreign key', 'from ' || m.name || ' to ' || k.\"table\", 0
                 FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE lower($1) IN (lower(m.name), lower(k.\"table\"))
             UNION ALL SELECT 'trigger', name, 0 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = $1 COLLATE NOCASE
             UNION ALL SELECT 'NOT NULL column', name, dflt_value IS NOT NULL FROM pragma_table_info($1) WHERE \"notnull\""
        }
        Dialect::Postgres => {
            "WITH own AS (SELECT to_regclass(format('%I.%I', current_schema(), $1))::oid AS id)
             SELECT 'foreign key', conname::text, 0::int8 FROM pg_constraint, own WHERE contype = 'f' AND id IN (conrelid, confrelid)
             UNION ALL SELECT 'trigger', tgname::text, 0 FROM pg_trigger, own WHERE tgrelid = id AND NOT tgisinternal
             UNION ALL SELECT 'NOT NULL column', attname::text, (atthasdef OR attidentity <> '')::int
                 FROM pg_attribute, own WHERE attrelid = id AND attnum > 0 AND attnotnull"
        }
    }
}

impl Connection for Rehearsal<'_> {
    fn dialect(&self) -> Dialect {
        self.db.dialect()
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        self.db.begin(access)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.statements.push(sql.to_owned());
        Ok(())
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        self.db.query(sql, parameters)
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.db.stream(sql, each)
    }

    fn bulk(&mut self, sql: &str, _: &Bulk<'_>) -> Result<Vec<Row>> {
        self.script(sql).map(|()| Vec::new())
    }

    fn lock(&mut self, _: Lock<'_>) -> Result<()> {
        Ok(())
    }

    fn recover(&mut self) -> Result<()> {
        Ok(())
    }
}
