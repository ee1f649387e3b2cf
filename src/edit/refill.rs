//! `freshet table refill`: makes a table again under today's properties, with its journal.

use itertools::Itertools;

use super::request::Request;
use super::target::Target;
use crate::archive::{self, Rebuild};
use crate::config::TableSettings;
use crate::index::{Counter, Transaction};
use crate::model::{Op, Origin, Result, Shaping, Tablet, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::shaping::journal;
use crate::telemetry::now_ms;

pub fn refill(target: &mut Target, request: &Request<'_>) -> Result<Vec<String>> {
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
    let fillers = fillers(target);
    let archive = target.archive.clone();
    let family = |manifest: &Manifest| {
        manifest.tables.iter().filter(|it| it.is_in_family_of(&name)).cloned().collect_vec()
    };
    if let Some(archive) = &archive {
        let manifest = target.index.read(|tx| tx.ledger().manifest(now_ms()))?;
        family(&manifest).iter().try_for_each(|table| archive.plan_refresh(&manifest, table, &rebuild))?;
    }
    let own = fillers.iter().find(|filler| filler.table.name == name);
    if let Some(step) = own.and_then(Filler::describe_rules) {
        (request.will)(&step);
    }
    (request.will)(match target.archive {
        Some(_) => {
            "archive its changes again under today's properties, from Kafka as far as that still has them"
        }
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
    // The table is suspect from here on if its rules change, in case the rest fails.
    let manifest = target.index.transact(|tx| {
        adopt_rules(tx, &fillers)?;
        if let Some(own) = own {
            begin_journal(tx, own)?;
        }
        // An upload that is under way may have older rules, and must start again.
        tx.ledger().counters().increment(Counter::Edits)?;
        tx.ledger().manifest(now_ms())
    })?;
    let began_ms = now_ms();
    let tables = family(&manifest);
    if let Some(archive) = &archive {
        for table in &tables {
            archive.refresh(&mut target.index, table, &rebuild)?;
        }
    }
    let changes = target.change(None, |tx| {
        adopt_rules(tx, &fillers)?;
        archive::refill(tx, &config, archive.as_deref(), &rebuild)
    })?;
    if let Some(archive) = &archive {
        // The files that were replaced may have values that are masked now.
        tables.iter().try_for_each(|table| archive.sweep_table(&mut target.index, table, began_ms))?;
    }
    Ok(vec![format!("{name} was made from {changes} changes")])
}

/// A table, with one of the topics that fill it.
struct Filler {
    table: TableManifest,
    origin: Origin,
    settings: TableSettings,
}

impl Filler {
    fn describe_rules(&self) -> Option<String> {
        let rules = self.table.rules(&self.settings.rules);
        let Shaping { filter, masks, .. } = &rules.applied.shaping;
        let filter = filter.iter().map(|filter| format!("keep only the rows where {filter}"));
        let masked = masks.keys().map(|column| format!("mask {column}"));
        let steps = filter.chain(masked).join(", ");
        (!steps.is_empty()).then(|| format!("{steps}. What that removes is gone from the archive too"))
    }
}

/// In the order in which to lock their tables. Loads go by the properties of a topic that fills the table, if any does.
fn fillers(target: &Target) -> Vec<Filler> {
    let mut fillers = Vec::new();
    for table in target.family() {
        for origin in table.origins.iter().unique_by(|origin| &origin.topic) {
            let topic = if origin.topic.is_empty() {
                table.topics().next().unwrap_or_default()
            } else {
                &origin.topic
            };
            let settings = target.settings(topic);
            fillers.push(Filler { table: table.clone(), origin: origin.clone(), settings });
        }
    }
    fillers
}

fn adopt_rules(tx: &mut Transaction<'_>, fillers: &[Filler]) -> Result<()> {
    fillers.iter().try_for_each(|it| tx.schema().adopt_rules(&it.table.name, &it.origin, &it.settings))
}

/// Makes the journal of a table whose properties ask for one, unless a change has made it already.
fn begin_journal(tx: &mut Transaction<'_>, Filler { table, settings, .. }: &Filler) -> Result<()> {
    let is_wanted = table.rules(&settings.rules).applied.shaping.has_journal;
    let name = journal::name_of(&table.name);
    if !is_wanted
        || tx.ledger().catalog().get(&name)?.is_some_and(|known| known.is_journal() && known.is_created())
    {
        return Ok(());
    }
    for shape in table.shapes() {
        let shape = journal::shape_of(&shape);
        tx.schema().adopt_rules(&name, &shape.origin, settings)?;
        tx.schema().make_room(&name, &[Tablet::of_table(shape, Op::Alter, Version::OLDEST)], settings)?;
    }
    Ok(())
}
