//! `freshet table`.

use std::sync::Arc;

use itertools::Itertools;

use super::args::{EditFlags, TableCommand};
use super::output::{Progress, printable, say, say_printable};
use crate::config::Config;
use crate::edit::{self, Action, Edit, ListedTable, Request};
use crate::model::Result;

pub fn table(config: &Arc<Config>, command: TableCommand) -> Result<()> {
    let is_forced = match command {
        TableCommand::Retype { force, .. }
        | TableCommand::Rekey { force, .. }
        | TableCommand::Refill { force, .. } => force,
        _ => false,
    };
    let (table, action, EditFlags { dry_run }) = match command {
        TableCommand::List { json } => return list(config, json),
        TableCommand::Rename { table, new, flags } => (table, Action::Edit(Edit::Rename { to: new }), flags),
        TableCommand::RenameColumn { table, column, new, flags } => {
            (table, Action::Edit(Edit::RenameColumn { column, to: new }), flags)
        }
        TableCommand::DropColumn { table, column, flags } => {
            (table, Action::Edit(Edit::DropColumn { column }), flags)
        }
        TableCommand::RestoreColumn { table, column, flags } => {
            (table, Action::Edit(Edit::RestoreColumn { column }), flags)
        }
        TableCommand::Retype { table, column, r#type, flags, .. } => {
            (table, Action::Edit(Edit::Retype { column, to: r#type, is_forced }), flags)
        }
        TableCommand::Rekey { table, columns, fill, flags, .. } => {
            let columns = columns.split(',').map(|name| name.trim().to_owned()).collect();
            (table, Action::Rekey { columns, fills: fill }, flags)
        }
        TableCommand::Refill { table, flags, .. } => (table, Action::Refill, flags),
        TableCommand::Drop { table, flags } => (table, Action::Edit(Edit::Drop), flags),
    };
    let bar = Progress::of("rows");
    let verb = if dry_run { "would" } else { "will" };
    let request = Request {
        table: &table,
        action,
        is_dry_run: dry_run,
        is_forced,
        will: &|step| bar.say(&printable(&format!("{verb} {step}"))),
        progress: &|done, total| bar.show(done, total),
    };
    let notes = edit::run(config, &request)?;
    drop(bar);
    say(if dry_run { "nothing was changed" } else { "done" });
    for note in notes {
        say_printable(&note);
    }
    Ok(())
}

fn list(config: &Config, is_json: bool) -> Result<()> {
    let tables = edit::list(config)?;
    if is_json {
        say(&serde_json::json!({ "tables": tables }).to_string());
        return Ok(());
    }
    for line in tables.iter().flat_map(describe) {
        say_printable(&line);
    }
    if tables.is_empty() {
        say("there is no table yet");
    }
    Ok(())
}

fn describe(table: &ListedTable) -> Vec<String> {
    let ListedTable { name, stored_as, topics, key, former_names, dropped_columns, .. } = table;
    let from = if topics.is_empty() { "loaded files".to_owned() } else { topics.join(", ") };
    let mut details = Vec::new();
    if stored_as != name {
        details.push(format!("stored as {stored_as}"));
    }
    for (label, names) in [("formerly", former_names), ("dropped columns:", dropped_columns)] {
        if !names.is_empty() {
            details.push(format!("{label} {}", names.iter().join(", ")));
        }
    }
    if table.unresolved_values > 0 {
        details.push(format!("unresolved values: {}", table.unresolved_values));
    }
    details.extend(table.suspect.iter().map(|suspect| suspect.describe(name)));
    details.extend(table.fault.clone());
    let heading = format!("{name}  key ({})  from {from}", key.join(", "));
    [heading].into_iter().chain(details.iter().map(|detail| format!("  {detail}"))).collect()
}
