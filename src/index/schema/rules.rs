//! Records the rules under which a topic fills a table, and says what it means for the table when they change.

use std::sync::Arc;

use itertools::Itertools;

use super::entry::{lock_entry, of_whole_table};
use super::rule_checks::{self, Occasion};
use super::{aids, columns, reshape};
use crate::index::ledger::{Catalog, lock_out_first_release, suspect_column, suspect_table};
use crate::index::sql::Connection;
use crate::index::table::{Table, TableColumn};
use crate::model::{AlterationKind, Error, Fill, Origin, Result, Suspicion, SuspicionKind, Value};
use crate::policy::shaping::{Applied, RuleBook, Rules, journal};

/// Whether [`follow`] would have nothing to do. Of the origin, only its topic counts, and whether it is a journal's.
pub fn are_recorded(table: &Table, origin: &Origin, book: &RuleBook) -> bool {
    let wanted = &wanted(table, origin, book).applied;
    match table.history.rules.get(&origin.topic) {
        Some(recorded) => recorded == wanted,
        // Even with no rules of its own, a topic that is new to the table must be checked against the others' rules.
        None => {
            *wanted == Applied::default()
                && (table.is_filled_by(&origin.topic) || table.history.rules.is_empty())
        }
    }
}

fn wanted(table: &Table, origin: &Origin, book: &RuleBook) -> Arc<Rules> {
    book.of_table(&table.name, table.history.former_table_names(), origin.is_journal)
}

/// Records the rules that `book` has for the origin's topic. It takes no lock if they are recorded already.
pub fn follow(
    db: &mut dyn Connection,
    name: &str,
    origin: &Origin,
    book: &RuleBook,
    occasion: Occasion,
) -> Result<()> {
    let known =
        Catalog::new(db).get(name)?.unwrap_or_else(|| Table { name: name.to_owned(), ..Table::default() });
    if are_recorded(&known, origin, book) {
        return Ok(());
    }
    let mut table = lock_entry(db, name)?;
    if origin.is_journal
        && !table.is_created()
        && let Some(subject) = journal::subject_of(name)
        && let Some(subject) = Catalog::new(db).get(subject)?
    {
        table.history.take_column_edits_of(&subject.history);
    }
    let rules = wanted(&table, origin, book);
    rule_checks::check_one_name(&table, book)
        .and_then(|()| record(db, &mut table, &origin.topic, &rules, occasion))
        .map_err(|error| of_whole_table(error, name))?;
    Catalog::new(db).store(&table)
}

/// For `freshet check`: enters the rules in a copy of the entry, and fails as [`follow`] would. Returns its warning.
pub fn rehearse(
    db: &mut dyn Connection,
    table: &mut Table,
    origin: &Origin,
    book: &RuleBook,
) -> Result<Option<Error>> {
    if are_recorded(table, origin, book) {
        return Ok(None);
    }
    let rules = wanted(table, origin, book);
    let needs_reshaping = enter(db, table, &origin.topic, &rules, Occasion::Changes)?;
    let suspicion = Suspicion::of_table(SuspicionKind::NotReshaped);
    Ok(needs_reshaping.then(|| Error::conflict(suspicion.kind.cause(), suspicion.remedy(&table.name))))
}

/// A warning for each mask and each rename that names none of the table's columns.
pub fn unused(table: &Table, book: &RuleBook) -> Vec<Error> {
    if !table.is_created() || table.is_journal() {
        return Vec::new();
    }
    let rules = table.rules(book);
    let names = || table.columns.iter().flat_map(|column| table.history.names_of(&column.name));
    let masks = rules
        .applied
        .shaping
        .masks
        .keys()
        .filter(|masked| names().all(|name| name.to_lowercase() != **masked));
    let renames = rules.applied.renames.keys().filter(|name| table.position(name).is_none());
    let warning = |name: &String| {
        let remedy = "Check its spelling, unless it is meant for another table";
        Error::conflict(format!("there is no column {name} to mask or rename"), remedy)
    };
    masks.chain(renames).map(warning).collect()
}

/// Changes only the entry. Returns whether the table's rows are not what these rules would have made.
fn enter(
    db: &mut dyn Connection,
    table: &mut Table,
    topic: &str,
    rules: &Rules,
    occasion: Occasion,
) -> Result<bool> {
    rule_checks::check(db, table, topic, rules, occasion)?;
    let old = table.clone();
    // Dumps that have been loaded into a topic's table go by the topic's rules.
    let fillers = if old.is_filled_by("") { vec![topic, ""] } else { vec![topic] };
    for &filler in &fillers {
        table.history.rules.insert(filler.to_owned(), rules.applied.clone());
    }
    Ok(table.is_created() && fillers.iter().any(|filler| needs_reshaping(&old, table, filler)))
}

fn record(
    db: &mut dyn Connection,
    table: &mut Table,
    topic: &str,
    rules: &Rules,
    occasion: Occasion,
) -> Result<()> {
    let old = table.clone();
    let needs_reshaping = enter(db, table, topic, rules, occasion)?;
    lock_out_first_release(db, "a filter, a mask, a renamed column, soft deletes or a history")?;
    if needs_reshaping {
        suspect_table(db, table, SuspicionKind::NotReshaped)?;
    }
    if !table.is_created() {
        return Ok(());
    }
    for column in mask_additions(table, &old.history.rules_of(topic), rules) {
        suspect_column(db, table, &column, SuspicionKind::UnknownOlderValues)?;
    }
    let is_renamed = |column: &TableColumn| {
        old.history.stored_name(&column.name) != table.history.stored_name(&column.name)
    };
    let renamed = table.columns.iter().positions(is_renamed).collect_vec();
    columns::rename_as_ruled(db, table, &renamed)?;
    reshape::reshape_columns(db, table, reshape::own_column(table).into_iter().collect())?;
    aids::make(db, table)
}

/// Puts what older rows have in each added column under today's mask. Returns the columns for which an earlier mask
/// has made that impossible.
fn mask_additions(table: &mut Table, was: &Applied, rules: &Rules) -> Vec<String> {
    let mut unknown = Vec::new();
    for entry in &mut table.history.entries {
        let AlterationKind::Added { column, fill, .. } = &mut entry.alteration.kind else { continue };
        let had = was.shaping.mask_of(column);
        if had == rules.applied.shaping.mask_of(column) {
            continue;
        }
        if had.is_some() && fill.value != Value::Null {
            *fill = Fill::UNKNOWN;
            unknown.push(column.clone());
        }
        rules.mask_addition(&mut entry.alteration.kind);
    }
    unknown
}

/// Whether the rows that a topic has written are not what it would write now.
fn needs_reshaping(old: &Table, new: &Table, topic: &str) -> bool {
    let was = old.history.rules_of(topic);
    let now = new.history.rules_of(topic);
    let has_other_mask = |column: &TableColumn| {
        old.history
            .all_names_of(&column.name)
            .iter()
            .any(|name| was.shaping.mask_of(name) != now.shaping.mask_of(name))
    };
    let has_other_deletes =
        old.history.has_soft_deletes() != new.history.has_soft_deletes() && !old.is_keyless();
    let has_other_rows = was.shaping.filter != now.shaping.filter
        || (now.shaping.has_journal && !was.shaping.has_journal)
        || old.columns.iter().any(has_other_mask);
    has_other_deletes || (old.is_filled_by(topic) && has_other_rows)
}
