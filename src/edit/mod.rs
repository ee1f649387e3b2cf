//! `freshet table`: an operator's changes to one table, made while controllers run.
//!
//! A command runs in its own process and needs no controller. It changes the table in one transaction, which fences
//! the owners of the table's topics, so that they start again from the ledger and see the change. A crash before that
//! commits has changed nothing. Only the erasing of a dropped column or table from the archive comes later.

mod list;
mod new_key;
mod refill;
mod rekey;
mod request;
mod target;
mod unblock;

use std::sync::Arc;

pub use self::list::{ListedTable, list};
use self::new_key::NewKey;
pub use self::request::{Action, Request};
use self::target::Target;
pub use self::unblock::unblock;
use crate::config::Config;
pub use crate::index::Edit;
use crate::model::{Column, Result, SuspicionKind};
use crate::policy::shaping::journal;
use crate::telemetry::now_ms;

/// Returns what the operator should know afterwards.
pub fn run(config: &Arc<Config>, request: &Request<'_>) -> Result<Vec<String>> {
    let mut target = Target::find(config, request.table)?;
    // A journal is filled with its table.
    if matches!(request.action, Action::Refill)
        && target.table.is_journal()
        && let Some(subject) = journal::subject_of(&target.table.name)
    {
        target = Target::find(config, subject)?;
    }
    let name = target.table.name.clone();
    let notes = match &request.action {
        Action::Edit(edit) => {
            let edit = target.resolve(edit)?;
            match key_with_new_type(&target, &edit) {
                Some(columns) => rekey::rekey(&mut target, request, &NewKey { columns, fills: &[] }),
                None => apply(&mut target, request, &edit),
            }
        }
        Action::Rekey { columns, fills } => {
            rekey::rekey(&mut target, request, &NewKey::named(columns, fills))
        }
        Action::Refill => refill::refill(&mut target, request),
    };
    notes.map_err(
        |error| if error.cause.starts_with("table ") { error } else { error.at(format!("table {name}")) },
    )
}

/// The table's new key, if the edit retypes a key column in a way that needs every row to be written again.
fn key_with_new_type(target: &Target, edit: &Edit) -> Option<Vec<Column>> {
    let Edit::Retype { column, to, .. } = edit else { return None };
    let mut key: Vec<Column> = target.table.key.iter().map(|&at| target.table.columns[at].clone()).collect();
    let own = key.iter_mut().find(|own| own.name == *column)?;
    let only_grows = own.ty.widen_key(to).as_ref() == Some(to);
    own.ty = to.clone();
    (!only_grows).then_some(key)
}

fn apply(target: &mut Target, request: &Request<'_>, edit: &Edit) -> Result<Vec<String>> {
    let name = target.table.name.clone();
    let mut steps = target.index.read(|tx| tx.schema().editor(&name)?.plan(edit))?;
    if let Edit::DropColumn { column } = edit {
        steps.push(format!("erase the values of {column} from the archive"));
    }
    let journal = target.journal().map(|journal| journal.name.clone());
    if let Some(journal) = &journal {
        steps.push(format!("do the same to {journal}"));
    }
    for step in &steps {
        (request.will)(step);
    }
    if request.is_dry_run {
        return Ok(Vec::new());
    }
    // The database does to a table's partitions what it does to the table's columns, and their entries must follow.
    let mut others =
        if matches!(edit, Edit::Rename { .. } | Edit::Drop) { Vec::new() } else { target.partitions()? };
    others.extend(journal);
    let new_name = if let Edit::Rename { to } = edit { Some(to.as_str()) } else { None };
    target.change(new_name, |tx| {
        let now = now_ms();
        tx.schema().editor(&name)?.make(edit, now)?;
        for other in &others {
            let editor = tx.schema().editor(other)?;
            match edit {
                Edit::Rename { to } => editor.make(&Edit::Rename { to: journal::name_of(to) }, now)?,
                Edit::Drop => editor.make(edit, now)?,
                _ => editor.follow(edit, &name, now)?,
            }
        }
        Ok(())
    })?;
    if let (Edit::Drop, Some(archive)) = (edit, &target.archive) {
        for table in target.journal().cloned().into_iter().chain([target.table.clone()]) {
            archive.sweep_table(&mut target.index, &table, now_ms())?;
        }
    }
    let Edit::DropColumn { column } = edit else { return Ok(Vec::new()) };
    for name in others.iter().chain([&name]) {
        if let Some(archive) = &target.archive {
            archive.erase(&mut target.index, name)?;
        }
        target
            .index
            .transact(|tx| tx.ledger().catalog().trust(name, |it| it.kind == SuspicionKind::NotErased))?;
    }
    target.publish()?;
    Ok(remaining_copies(target, column))
}

fn remaining_copies(target: &Target, column: &str) -> Vec<String> {
    let settings = &target.config.settings;
    let topics = target.topics().join(", ");
    let mut places = vec![format!("Copies of {column} may remain:")];
    if !topics.is_empty() {
        places.push(format!("  in Kafka, until retention or compaction removes them from {topics}"));
        places.push(format!("  in the dead-letter topic, {}", settings.dead_letter_topic));
    }
    places.push(
        "  in the index's own files until VACUUM (FULL on PostgreSQL), and in its WAL, replicas and backups"
            .into(),
    );
    if target.archive.is_some() {
        places.push("  in a controller's TMPDIR until its segments are sealed, and in unfinished uploads and merges until they are swept".into());
        places.push(
            "  in the archive of any index that was rebuilt from this one, and in a bucket's old versions"
                .into(),
        );
    }
    places.push("To keep them from being sent or decoded at all, add the column to column.exclude.list in the connector and in Freshet".into());
    places
}
