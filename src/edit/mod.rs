//! `freshet table`: an operator's changes to one table, made while controllers run.
//!
//! A command runs in its own process and needs no controller. It changes the table in one transaction, which fences
//! the owners of the table's topics, so that they start again from the ledger and see the change. A crash before that
//! commits has changed nothing. Only the erasing of a dropped column or table from the archive comes later.

mod list;
mod rekey;
mod request;
mod target;

use std::sync::Arc;

pub use self::list::{ListedTable, list};
use self::rekey::Rekey;
pub use self::request::{Action, Request};
use self::target::Target;
use crate::archive::{self, Rebuild};
use crate::config::Config;
pub use crate::index::Edit;
use crate::model::{Column, Result, SuspicionKind};
use crate::telemetry::now_ms;

/// Returns what the operator should know afterwards.
pub fn run(config: &Arc<Config>, request: &Request<'_>) -> Result<Vec<String>> {
    let mut target = Target::find(config, request.table)?;
    let name = target.table.name.clone();
    let notes = match &request.action {
        Action::Edit(edit) => {
            let edit = target.resolve(edit)?;
            match key_with_new_type(&target, &edit) {
                Some(key) => Rekey::retyping(key).run(&mut target, request),
                None => self::edit(&mut target, request, &edit),
            }
        }
        Action::Rekey { columns, fills } => Rekey::to(columns, fills).run(&mut target, request),
        Action::Refill => refill(&mut target, request),
    };
    notes.map_err(
        |error| if error.cause.starts_with("table ") { error } else { error.at(format!("table {name}")) },
    )
}

/// The table's key as an edit wants it, if that gives its values other bytes.
fn key_with_new_type(target: &Target, edit: &Edit) -> Option<Vec<Column>> {
    let Edit::Retype { column, to, .. } = edit else { return None };
    let mut key: Vec<Column> = target.table.key.iter().map(|&at| target.table.columns[at].clone()).collect();
    let own = key.iter_mut().find(|own| own.name == *column)?;
    let only_grows = own.ty.widen_key(to).as_ref() == Some(to);
    own.ty = to.clone();
    (!only_grows).then_some(key)
}

fn edit(target: &mut Target, request: &Request<'_>, edit: &Edit) -> Result<Vec<String>> {
    let name = target.table.name.clone();
    let mut steps = target.index.read(|tx| tx.schema().editor(&name)?.plan(edit))?;
    if let Edit::DropColumn { column } = edit {
        steps.push(format!("erase the values of {column} from the archive"));
    }
    for step in &steps {
        (request.will)(step);
    }
    if request.is_dry_run {
        return Ok(Vec::new());
    }
    // The database does to a table's partitions what it does to the table's columns, and their entries must follow.
    let partitions =
        if matches!(edit, Edit::Rename { .. } | Edit::Drop) { Vec::new() } else { target.partitions()? };
    let new_name = if let Edit::Rename { to } = edit { Some(to.as_str()) } else { None };
    target.change(new_name, |tx| {
        let now = now_ms();
        tx.schema().editor(&name)?.make(edit, now)?;
        partitions.iter().try_for_each(|partition| tx.schema().editor(partition)?.follow(edit, &name, now))
    })?;
    if let (Edit::Drop, Some(archive)) = (edit, &target.archive) {
        archive.delete_retired(&mut target.index, &target.table)?;
    }
    let Edit::DropColumn { column } = edit else { return Ok(Vec::new()) };
    for name in partitions.iter().chain([&name]) {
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
        places.push("  in a controller's TMPDIR until its segments are sealed, and in uploads that never finished until they are swept".into());
        places.push(
            "  in the archive of any index that was rebuilt from this one, and in a bucket's old versions"
                .into(),
        );
    }
    places.push("To keep them from being sent or decoded at all, add the column to column.exclude.list in the connector and in Freshet".into());
    places
}

fn refill(target: &mut Target, request: &Request<'_>) -> Result<Vec<String>> {
    let name = target.table.name.clone();
    let rebuild = Rebuild {
        topic: None,
        table: Some(&name),
        into: None,
        archive: None,
        is_forced: request.is_forced,
        progress: request.progress,
        has_lost: false.into(),
    };
    let config = target.config.clone();
    target.index.read(|tx| archive::plan_refill(tx, &config, &rebuild))?;
    (request.will)(match target.archive {
        Some(_) => "archive its changes again under today's properties, as far as Kafka still has them",
        None => {
            "read all of its changes from Kafka again under today's properties, since there is no archive"
        }
    });
    (request.will)(&format!(
        "replace the rows of {name} in one transaction. Readers see the old ones until then, and its topics wait"
    ));
    if request.is_dry_run {
        return Ok(Vec::new());
    }
    if let Some(archive) = &target.archive {
        archive.refresh(&mut target.index, &name)?;
    }
    let archive = target.archive.clone();
    let changes = target.change(None, |tx| archive::refill(tx, &config, archive.as_deref(), &rebuild))?;
    Ok(vec![format!("{name} was made from {changes} changes")])
}
