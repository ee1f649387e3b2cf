//! What Freshet would do to a table, and what in that table is at odds with it. Nothing is changed.

use std::collections::BTreeMap;

use super::entry::new_entry;
use super::rehearsal::Rehearsal;
use super::secondary::{self, Failures};
use super::trial::Trial;
use super::{alter, concurrent, diagnose, evolve, existing, learn, reshape, rules};
use crate::config::TableSettings;
use crate::index::ledger::{self, Catalog, own_columns};
use crate::index::sql::{Connection, Constraint, ReadCell};
use crate::index::table::Table;
use crate::model::{Error, Result, Tablet};

pub struct Plan {
    pub table: String,
    pub statements: Vec<String>,
    /// What may refuse a sound change, act on a state that the source never had, or keep an index from being built.
    pub conflicts: Vec<Error>,
    /// `None` if only a truncate has named the table.
    pub(in crate::index) trial: Option<Trial>,
}

/// `tablets` are by table.
pub fn plan(
    db: &mut dyn Connection,
    tablets: &BTreeMap<&str, Vec<&Tablet>>,
    settings: &TableSettings,
) -> Result<Vec<Plan>> {
    // The log would otherwise tell of tables being made.
    let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let identity = ledger::identity(db)?;
    let known = if identity.is_some() { Catalog::new(db).all()? } else { Vec::new() };
    let mut plans = Vec::new();
    for (name, tablets) in tablets {
        let mut old = match known.iter().find(|table| table.name == *name) {
            Some(_) if identity.as_ref().is_some_and(|identity| identity.is_current()) => {
                Catalog::new(db).existing(name)?
            }
            // Nothing is migrated here, so the ledger may have no table of histories yet.
            Some(table) => {
                let mut table = table.clone();
                own_columns::look_up(db, &mut table)?;
                table
            }
            None => new_entry(db, name, &known),
        };
        // With a floor, adopting the table would delete rows.
        old.floor = None;
        old.history.source_floors.clear();
        plans.push(
            plan_table(db, &old, tablets, settings).map_err(|error| error.at(format!("table {name}")))?,
        );
    }
    Ok(plans)
}

fn plan_table(
    db: &mut dyn Connection,
    old: &Table,
    tablets: &[&Tablet],
    settings: &TableSettings,
) -> Result<Plan> {
    if old.is_created() {
        diagnose::check(db, old)?;
    }
    let is_concurrent = !existing::is_partitioned(db, old)? && db.dialect().has_concurrent_indexes();
    let mut table = old.clone();
    let book = &settings.rules;
    // No follower is to hear of a rehearsal.
    table.watches.clear();
    let mut conflicts = Vec::new();
    if let Some(origin) = tablets.first().map(|tablet| &tablet.shape().origin) {
        conflicts.extend(rules::rehearse(db, &mut table, origin, book)?);
    }
    // What a statement would do to a table that has rows is not rehearsed.
    if !old.is_created() {
        for tablet in tablets {
            table.history.enter(tablet.alterations());
        }
    }
    learn::learn_case(&mut table, tablets);
    learn::learn_additions(&mut table, tablets);
    let shapes = evolve::conformed_shapes(&table, tablets);
    reshape::widen_entry(db.dialect(), &mut table, &shapes, settings)?;
    let mut rehearsal = Rehearsal { db, statements: Vec::new() };
    alter::alter(&mut rehearsal, old, &mut table, &shapes)?;
    if !is_concurrent || (!old.is_created() && !table.had_rows) {
        for wanted in secondary::unbuilt(rehearsal.dialect(), &table, book, &Failures::new()) {
            secondary::build_one(&mut rehearsal, &mut table, &wanted)?;
        }
    }
    let mut statements = rehearsal.statements;
    if is_concurrent {
        for wanted in secondary::unbuilt(db.dialect(), &table, book, &Failures::new()) {
            let name = match table.indexes.get(&wanted.label) {
                Some(outdated) if existing::is_as_built(db, &table, outdated)? => {
                    statements.push(concurrent::drop_sql(&outdated.sql_name));
                    outdated.sql_name.clone()
                }
                _ => secondary::free_name(db, &table, &wanted.label)?,
            };
            statements.push(concurrent::create_sql(&table, &name, &wanted.definition));
        }
    }
    check_rights(db, &table, !statements.is_empty())?;
    conflicts.extend(constraints(db, &table)?);
    conflicts.extend(secondary::obstacles(db.dialect(), &table, book, &Failures::new()));
    conflicts.extend(rules::unused(&table, book));
    let trial = if table.is_created() { Some(Trial::of(db, old, &table)?) } else { None };
    Ok(Plan { statements, conflicts, trial, table: table.sql_name })
}

fn check_rights(db: &mut dyn Connection, table: &Table, is_altered: bool) -> Result<()> {
    let Some(rights) = existing::ask(db, |sql| sql.rights, &table.sql_name)? else {
        return Ok(());
    };
    if is_altered && rights.int(0) == 0 {
        return Err(Error::conflict(
            "it must be altered, which only its owner may do",
            "Make Freshet's user its owner, or a member of the role that owns it",
        ));
    }
    if rights.int(1) == 0 {
        return Err(Error::conflict(
            "this user may not write its rows",
            "Grant Freshet's user SELECT, INSERT, UPDATE and DELETE on it",
        ));
    }
    Ok(())
}

fn constraints(db: &mut dyn Connection, table: &Table) -> Result<Vec<Error>> {
    let dialect = db.dialect();
    let position =
        |name: &str| table.columns.iter().position(|column| dialect.same_name(&column.sql_name, name));
    let mut conflicts = Vec::new();
    for (index, columns) in existing::unique_keys(db, table)? {
        if !table.key.iter().all(|&at| columns.iter().any(|name| position(name) == Some(at))) {
            let why = "changes are folded and reordered, so two rows may share a value for a while";
            let cause = format!("unique constraint {index} on ({}): {why}", columns.join(","));
            conflicts.push(Error::conflict(cause, "Make it a plain index"));
        }
    }
    for row in db.query(dialect.system_catalog().constraints, &[table.sql_name.as_str().into()])? {
        let name = row.text(1);
        let has_default = row.int(2) == 1;
        conflicts.push(match (Constraint::from_number(row.int(0)), position(name)) {
            (Constraint::ForeignKey, _) => Error::conflict(
                format!("foreign key {name}: a child may be written before its parent, or deleted after it"),
                "Drop it. Under whole transactions it can stay, if it is DEFERRABLE and has no action",
            ),
            (Constraint::Trigger, _) => Error::conflict(
                format!("trigger {name}: it sees only some of a row's changes, and not in the source's order"),
                "Drop it, unless it needs only the newest row",
            ),
            (Constraint::NotNull, Some(at)) if table.key.contains(&at) => continue,
            (Constraint::NotNull, Some(_)) => Error::conflict(
                format!("NOT NULL column {name}: a change that leaves it out may be written before the one that has it"),
                "Drop NOT NULL before you turn jumping on",
            ),
            (Constraint::NotNull, None) if has_default => continue,
            (Constraint::NotNull, None) => Error::conflict(
                format!("NOT NULL column {name}: the source has no such column, and it has no default"),
                "Give it a default",
            ),
        });
    }
    Ok(conflicts)
}
