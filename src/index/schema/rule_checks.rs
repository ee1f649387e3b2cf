//! Refuses rules under which a table would show masked values, or get wrong rows.

use itertools::Itertools;

use crate::index::ledger::Ledger;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{ColumnType, Error, Result, table_command};
use crate::policy::shaping::{RuleBook, Rules, journal};

/// Why a table's rules are being recorded.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Changes are about to be written to the table as it is.
    Changes,
    /// The table is about to be emptied and filled again.
    Refill,
}

/// Fails unless a topic may fill the table under these rules. The empty topic stands for loads.
pub fn check(
    db: &mut dyn Connection,
    table: &Table,
    topic: &str,
    rules: &Rules,
    occasion: Occasion,
) -> Result<()> {
    check_masks_stay(db, table, topic, rules)?;
    check_earlier_names(table, rules)?;
    check_key(table, rules, occasion)?;
    if topic.is_empty() && occasion == Occasion::Changes {
        check_load(table, rules)?;
    }
    Ok(())
}

/// Older changes bring a renamed column under its older names, so the rules must suit each of those too.
fn check_earlier_names(table: &Table, rules: &Rules) -> Result<()> {
    for column in &table.columns {
        for [later, earlier] in table.history.all_names_of(&column.name).into_iter().array_combinations() {
            rules.check_alias(later, earlier)?;
        }
    }
    Ok(())
}

/// A renamed table goes by the properties of one of its names, so those of another would be lost in silence.
pub fn check_one_name(table: &Table, book: &RuleBook) -> Result<()> {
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
    let subject = match journal::subject_of(&table.name) {
        Some(subject) if table.is_journal() => subject,
        _ => &table.name,
    };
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

/// Under another mask a key has other values, so changes would no longer find their rows.
fn check_key(table: &Table, rules: &Rules, occasion: Occasion) -> Result<()> {
    let identifying =
        table.columns.iter().enumerate().filter(|(at, _)| table.key.contains(at) || table.is_keyless());
    for (at, column) in identifying {
        let wanted = table.history.mask_of(&rules.applied, &column.name);
        let had = table.history.rules.values().find_map(|own| table.history.mask_of(own, &column.name));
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
