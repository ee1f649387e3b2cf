//! Source tables that share a target gain a column one after another, and each one's older rows get its default then.

use super::fill;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Alteration, AlterationKind, Fill, Result, SourceTag, Tablet};

/// What a tablet shows about a column that another source table has gained.
enum Sighting<'a> {
    Lacks(&'a str),
    HasGained(&'a str, &'a Fill),
}

pub fn has_news(table: &Table, tablet: &Tablet) -> bool {
    !sightings(table, tablet).is_empty()
}

pub fn learn(db: &mut dyn Connection, table: &mut Table, tablet: &Tablet) -> Result<()> {
    let at = tablet.version(0);
    let Some(tag) = at.source() else { return Ok(()) };
    for sighting in sightings(&table.clone(), tablet) {
        let (name, fill) = match sighting {
            Sighting::Lacks(name) => {
                table.history.awaited.insert((tag.0, name.to_owned()));
                continue;
            }
            Sighting::HasGained(name, fill) => (name, fill.clone()),
        };
        table.history.awaited.remove(&(tag.0, name.to_owned()));
        let own = tablet.shape().columns.iter().find(|column| column.name == name);
        let Some((position, own)) = table.position(name).zip(own) else { continue };
        let kind =
            AlterationKind::Added { column: name.to_owned(), ty: own.ty.clone(), fill, is_stated: false };
        for entry in table.history.enter(&[Alteration { at, source_ms: 0, kind }]).to_apply {
            fill::older_rows(db, table, position, &entry, fill::Column::InUse)?;
        }
    }
    Ok(())
}

/// The table has just gained a column from one source table, so no other has had it.
pub fn await_from_others(table: &mut Table, column: &str, gained_by: Option<SourceTag>) {
    let others: Vec<SourceTag> =
        table.sources().map(SourceTag::of).filter(|tag| gained_by.is_some_and(|own| own != *tag)).collect();
    table.history.awaited.extend(others.into_iter().map(|tag| (tag.0, column.to_owned())));
}

fn sightings<'a>(table: &'a Table, tablet: &'a Tablet) -> Vec<Sighting<'a>> {
    let shape = tablet.shape();
    let Some(tag) = tablet.version(0).source().filter(|_| !shape.columns.is_empty() && table.is_shared())
    else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for entry in table.history.entries.iter().filter(|entry| entry.is_from_schema()) {
        let Some(&name) = entry.alteration.kind.columns().last() else { continue };
        if entry.alteration.at.source().is_none_or(|theirs| theirs == tag) {
            continue;
        }
        let is_awaited = table.history.awaited.contains(&(tag.0, name.to_owned()));
        match shape.columns.iter().position(|column| column.name == name) {
            None if !is_awaited && (0..tablet.rows()).any(|row| !tablet.op(row).is_removal()) => {
                found.push(Sighting::Lacks(name))
            }
            Some(at) if is_awaited => {
                let fill = shape.fills.iter().find(|(own, _)| *own == at);
                found.extend(fill.map(|(_, fill)| Sighting::HasGained(name, fill)));
            }
            _ => {}
        }
    }
    found
}
