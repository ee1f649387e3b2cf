//! Source tables that share a target gain a column one after another, and each one's older rows get its default then.

use super::fill::{self, Contents};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Alteration, AlterationKind, Column, Fill, Result, SourceTag, Tablet};

/// What a tablet shows about a column that another source table has gained.
enum News<'a> {
    Lacks(String),
    HasGained(&'a Column, &'a Fill),
}

/// Whether [`learn`] would have anything to do.
pub fn has_news(table: &Table, tablet: &Tablet) -> bool {
    !news(table, tablet).is_empty()
}

pub fn learn(db: &mut dyn Connection, table: &mut Table, tablet: &Tablet) -> Result<()> {
    let at = tablet.version(0);
    let Some(tag) = at.source() else { return Ok(()) };
    for news in news(table, tablet) {
        match news {
            News::Lacks(name) => {
                table.history.awaited.insert((tag.0, name));
            }
            News::HasGained(Column { name, ty, .. }, fill) => {
                table.history.awaited.remove(&(tag.0, name.clone()));
                let Some(position) = table.position(name) else { continue };
                let kind = AlterationKind::Added {
                    column: name.clone(),
                    ty: ty.clone(),
                    fill: fill.clone(),
                    is_stated: false,
                };
                for entry in table.history.enter(&[Alteration { at, source_ms: 0, kind }]).to_apply {
                    fill::older_rows(db, table, position, &entry, Contents::InUse)?;
                }
            }
        }
    }
    Ok(())
}

/// Records that the other source tables have yet to gain a column that the table has just gained from one of them.
pub fn await_from_others(table: &mut Table, column: &str, gained_by: Option<SourceTag>) {
    let Some(own) = gained_by else { return };
    let others: Vec<SourceTag> = table.sources().map(SourceTag::of).filter(|tag| *tag != own).collect();
    table.history.awaited.extend(others.into_iter().map(|tag| (tag.0, column.to_owned())));
}

fn news<'a>(table: &Table, tablet: &'a Tablet) -> Vec<News<'a>> {
    let shape = tablet.shape();
    let Some(tag) = tablet.version(0).source() else { return Vec::new() };
    if shape.columns.is_empty() || !table.is_shared() {
        return Vec::new();
    }
    let mut found = Vec::new();
    for entry in table.history.entries.iter().filter(|entry| entry.is_from_schema()) {
        let Some(&name) = entry.alteration.kind.columns().last() else { continue };
        if entry.alteration.at.source().is_none_or(|theirs| theirs == tag) {
            continue;
        }
        let is_awaited = table.history.awaited.contains(&(tag.0, name.to_owned()));
        match shape.columns.iter().position(|column| column.name == name) {
            None if !is_awaited && (0..tablet.rows()).any(|row| !tablet.op(row).is_removal()) => {
                found.push(News::Lacks(name.to_owned()))
            }
            Some(at) if is_awaited => {
                let fill = shape.fills.iter().find(|(own, _)| *own == at);
                found.extend(fill.map(|(_, fill)| News::HasGained(&shape.columns[at], fill)));
            }
            _ => {}
        }
    }
    found
}
