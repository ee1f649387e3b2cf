//! Records the rules under which a topic fills a table, and says what it means for the table when they change.

use std::sync::Arc;

use itertools::Itertools;

use super::{aids, columns, evolve, reshape};
use crate::index::ledger::{Catalog, Ledger, Suspicions, lock_out_first_release};
use crate::index::sql::Connection;
use crate::index::table::{Table, TableColumn};
use crate::model::{
    AlterationKind, ColumnType, Error, Fill, Mask, Origin, Result, Suspicion, SuspicionKind, Value,
    table_command,
};
use crate::policy::shaping::{Applied, RuleBook, Rules, journal};

/// Whether the table is about to be filled again.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Changes,
    Refill,
}

/// Only an origin's topic counts here, and whether it is a journal's.
pub fn are_recorded(table: &Table, origin: &Origin, book: &RuleBook) -> bool {
    let is_new = !table.is_filled_by(&origin.topic) && !table.history.rules.contains_key(&origin.topic);
    let recorded = table.history.rules.get(&origin.topic);
    let wanted = &wanted(table, origin, book).applied;
    // A newcomer with no rules must still be held against those of the others.
    recorded.map_or(*wanted == Applied::default() && (!is_new || table.history.rules.is_empty()), |own| {
        own == wanted
    })
}

fn wanted(table: &Table, origin: &Origin, book: &RuleBook) -> Arc<Rules> {
    book.of_table(&table.name, table.history.former_table_names(), origin.is_journal)
}

/// It takes no lock if the rules are as recorded.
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
    let mut table = evolve::lock_entry(db, name)?;
    if let Some(subject) = journal::subject_of(name).filter(|_| origin.is_journal && !table.is_created())
        && let Some(subject) = Catalog::new(db).get(subject)?
    {
        table.history.take_column_edits_of(&subject.history);
    }
    let rules = wanted(&table, origin, book);
    check_one_name(&table, book)
        .and_then(|()| record(db, &mut table, &origin.topic, &rules, occasion))
        .map_err(|error| evolve::of_whole_table(error, name))?;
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
    masks.chain(renames).filter(|_| table.is_created() && !table.is_journal()).map(warning).collect()
}

/// Changes only the entry. Returns whether the table's rows are not what these rules would have made.
fn enter(
    db: &mut dyn Connection,
    table: &mut Table,
    topic: &str,
    rules: &Rules,
    occasion: Occasion,
) -> Result<bool> {
    check_masks_stay(db, table, topic, rules)?;
    check_earlier_names(table, rules)?;
    check_key(table, rules, occasion)?;
    if topic.is_empty() && occasion == Occasion::Changes {
        check_load(table, rules)?;
    }
    let old = table.clone();
    // Dumps that have been loaded into a topic's table go by the topic's rules.
    let fillers = [topic].into_iter().chain(old.is_filled_by("").then_some(""));
    table.history.rules.extend(fillers.clone().map(|topic| (topic.to_owned(), rules.applied.clone())));
    Ok(table.is_created() && fillers.clone().any(|topic| needs_reshaping(&old, table, topic)))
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
        Suspicions::new(db).raise(table.id, &Suspicion::of_table(SuspicionKind::NotReshaped))?;
    }
    if !table.is_created() {
        return Ok(());
    }
    for column in mask_additions(table, &old.history.rules_of(topic), rules) {
        Suspicions::new(db).raise(table.id, &Suspicion::new(&column, SuspicionKind::UnknownOlderValues))?;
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

/// Older changes have a renamed column under its older names.
fn check_earlier_names(table: &Table, rules: &Rules) -> Result<()> {
    let mut pairs = table
        .columns
        .iter()
        .flat_map(|column| table.history.all_names_of(&column.name).into_iter().array_combinations());
    pairs.try_for_each(|[later, earlier]| rules.check_alias(later, earlier))
}

/// A renamed table goes by the properties of one of its names, so those of another would be lost in silence.
fn check_one_name(table: &Table, book: &RuleBook) -> Result<()> {
    let names = [&*table.name].into_iter().chain(table.history.former_table_names()).unique();
    let Some((name, former)) = names.filter(|name| book.by_table.contains_key(*name)).next_tuple() else {
        return Ok(());
    };
    Err(Error::conflict(
        format!("it has properties under both tables.{name} and tables.{former}"),
        format!("Move them all under tables.{name}"),
    ))
}

/// A controller with older properties, or a table under a new name, must not bring a masked column in the clear.
fn check_masks_stay(db: &mut dyn Connection, table: &Table, topic: &str, rules: &Rules) -> Result<()> {
    let is_masked = |name: &&str| table.history.rules.values().any(|own| own.shaping.mask_of(name).is_some());
    let names = table.columns.iter().flat_map(|column| table.history.names_of(&column.name));
    let Some(name) = names.filter(is_masked).find(|name| !rules.speaks_of_mask(name)) else { return Ok(()) };
    let cause = format!("column {name} has been masked, and these properties give it no mask");
    let ending = format!(".column.{}.mask", name.to_lowercase());
    let overrides = Ledger::new(db).topics().get(topic)?.unwrap_or_default().overrides;
    let subject = journal::subject_of(&table.name).filter(|_| table.is_journal()).unwrap_or(&table.name);
    let is_its_mask = |key: &String| {
        ["table".to_owned(), format!("tables.{subject}")]
            .iter()
            .any(|start| key.strip_prefix(start).is_some_and(|rest| rest.to_lowercase() == ending))
    };
    if overrides.keys().any(is_its_mask) {
        return Err(Error::outage(
            cause,
            "A command has just set it, which this controller is about to learn",
        ));
    }
    Err(Error::conflict(
        cause,
        format!("Set table.column.{name}.mask again, or set it to none to store it in the clear"),
    ))
}

/// Under another mask a key finds other rows, so the table could only get wrong.
fn check_key(table: &Table, rules: &Rules, occasion: Occasion) -> Result<()> {
    let identifying =
        table.columns.iter().enumerate().filter(|(at, _)| table.key.contains(at) || table.is_keyless());
    for (at, column) in identifying {
        let wanted = table.history.mask_of(&rules.applied, &column.name);
        let had: Option<&Mask> =
            table.history.rules.values().find_map(|own| table.history.mask_of(own, &column.name));
        let can_be_refilled = column.ty == ColumnType::Text || !table.key.contains(&at);
        if had == wanted || (occasion == Occasion::Refill && can_be_refilled) {
            continue;
        }
        let otherwise = match can_be_refilled {
            true => table_command("refill", &[&table.name]),
            false => format!("{} and `freshet topic reset`", table_command("drop", &[&table.name])),
        };
        return Err(Error::conflict(
            format!(
                "column {} tells its rows apart, and its mask or table.mask.secret has changed",
                column.name
            ),
            format!("Set that back, or run {otherwise}"),
        ));
    }
    Ok(())
}

fn check_load(table: &Table, rules: &Rules) -> Result<()> {
    let mut of_topics = table.topics().map(|topic| table.history.rules_of(topic)).peekable();
    if of_topics.peek().is_none() || of_topics.any(|own| own == rules.applied) {
        return Ok(());
    }
    Err(Error::conflict(
        "a topic fills it under other rules for its filter, masks, names, deletes or history",
        "Give this command the controllers' --config, and name the topic with --topic",
    ))
}

/// Whether the rows that a topic has written are not what it would write now.
fn needs_reshaping(old: &Table, new: &Table, topic: &str) -> bool {
    let [was, now] = [old, new].map(|table| table.history.rules_of(topic));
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
