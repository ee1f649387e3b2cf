//! Gives a table another key, or its key another type.
//!
//! A delete by the old key does not say which row of the new one it means, so old changes cannot be conformed one
//! by one. Instead, every change that Kafka has with the old key is applied first, from gaps and past the heads alike.
//! The rows are then stated again under the new key, and archived, and the changes that made them no longer count.

use std::sync::Arc;

use itertools::Itertools;

use super::new_key::NewKey;
use super::request::Request;
use super::target::Target;
use crate::archive::{Archive, Restatement, Unapplied};
use crate::config::{Config, TableSettings};
use crate::index::{Counter, Gatherer, Transaction};
use crate::model::{
    Change, Column, ColumnType, DELETED_AT, Error, Offset, Op, REPAIR_COMMAND, Result, Shape, Suspicion,
    SuspicionKind, Tablet, TabletBuilder, Value, Version, table_command,
};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::history::PartitionEnd;
use crate::policy::ledger::dead_letter::Fate;
use crate::segment::{Spool, SpoolFolder};
use crate::telemetry::now_ms;

pub fn rekey(target: &mut Target, request: &Request<'_>, key: &NewKey<'_>) -> Result<Vec<String>> {
    let name = target.table.name.clone();
    key.check()?;
    if key.is_that_of(&target.table) {
        (request.will)(&format!("leave the key of {name} as it is"));
        return Ok(Vec::new());
    }
    let mut topics = target.topics();
    if topics.is_empty() {
        topics.push(String::new());
    }
    let settings = topics.into_iter().map(|topic| (topic.clone(), target.settings(&topic))).collect();
    let mut rekeying =
        Rekeying { key, request, config: target.config.clone(), name: &name, settings, is_incomplete: false };
    for step in target.index.read(|tx| rekeying.plan(tx))? {
        (request.will)(&step);
    }
    if request.is_dry_run {
        return Ok(Vec::new());
    }
    let archive = target.archive.clone();
    let mut restatement = Restatement::begin(&mut target.index)?;
    let journal = target.journal().map(|journal| journal.name.clone());
    let rows = target.change(None, |tx| {
        let rows = rekeying.run(tx, archive.as_deref(), &mut restatement)?;
        if let Some(journal) = &journal {
            tx.schema().editor(journal)?.follow_key(&key.columns, now_ms())?;
        }
        Ok(rows)
    })?;
    let mut notes = vec![format!("{name} has {rows} rows under its new key")];
    for (topic, settings) in &rekeying.settings {
        if !settings.key.is_empty() && !settings.key.iter().eq(key.names()) {
            notes
                .push(format!("Now set table.key={} for {topic}, and start it again", key.names().join(",")));
        }
    }
    Ok(notes)
}

struct Rekeying<'a> {
    key: &'a NewKey<'a>,
    request: &'a Request<'a>,
    config: Arc<Config>,
    name: &'a str,
    /// Each of the table's topics with its properties. A table that only loads have filled has the empty topic.
    settings: Vec<(String, TableSettings)>,
    /// Whether this try has lost something, by force or for want of its changes.
    is_incomplete: bool,
}

impl Rekeying<'_> {
    /// Fails with `hazard` unless the command is forced. In the remedy, `otherwise` comes before "add --force".
    fn risk(&self, hazard: &str, otherwise: &str) -> Result<()> {
        if self.request.is_forced {
            return Ok(());
        }
        let remedy = format!("Nothing was changed. {otherwise} add --force, and then run {REPAIR_COMMAND}");
        Err(Error::conflict(hazard, remedy))
    }

    fn plan(&self, tx: &mut Transaction<'_>) -> Result<Vec<String>> {
        let table = self.table(tx)?;
        for (topic, settings) in self.settings.iter().filter(|(topic, _)| !topic.is_empty()) {
            table.check_rules(topic, &settings.rules)?;
        }
        // Restated rows count as filtered and masked, which the rows of such a table are not.
        if tx.ledger().catalog().is_suspect(self.name, SuspicionKind::NotReshaped)? {
            let remedy = format!("First run {}", table_command("refill", &[self.name]));
            return Err(Error::conflict(SuspicionKind::NotReshaped.cause(), remedy));
        }
        let describe = |column: &Column| match &column.ty {
            ColumnType::Unknown => column.name.clone(),
            ty => format!("{} {ty}", column.name),
        };
        let mut steps = vec![
            format!(
                "apply every change that Kafka has with the key ({}), in gaps too",
                table.key_names().join(", ")
            ),
            format!(
                "write every row again under the key ({}), with its grants and indexes. Readers wait meanwhile",
                self.key.columns.iter().map(describe).join(", ")
            ),
            "archive those rows if there is an archive, since the older changes no longer count".to_owned(),
        ];
        let lose = |hazard: &str| {
            self.risk(&format!("its rows are written again, and {hazard}"), "To go on all the same,")
        };
        steps.extend(tx.schema().editor(self.name)?.plan_key(&lose)?);
        if self.has_dead_letters(tx)? {
            self.risk(
                "dead letters are pending, and could not be replayed afterwards",
                "Replay or discard them. Or",
            )?;
        }
        Ok(steps)
    }

    fn has_dead_letters(&self, tx: &mut Transaction<'_>) -> Result<bool> {
        for (topic, _) in &self.settings {
            let number = tx.ledger().topics().get(topic)?.unwrap_or_default().log;
            if tx.ledger().dead_letters().of(number)?.iter().any(|letter| letter.fate == Fate::Pending) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn table(&self, tx: &mut Transaction<'_>) -> Result<TableManifest> {
        Ok(tx.ledger().catalog().existing(self.name)?.manifest())
    }

    /// One try, within its transaction. Returns how many rows the table has.
    fn run(
        &mut self,
        tx: &mut Transaction<'_>,
        archive: Option<&Archive>,
        restatement: &mut Restatement,
    ) -> Result<u64> {
        self.plan(tx)?;
        self.is_incomplete = self.has_dead_letters(tx)?;
        let mut ends = self.apply_old_changes(tx)?;
        tx.inspect().each_unresolved(self.name, &mut |_| {
            self.is_incomplete = true;
            Ok(())
        })?;
        let next_load = tx.ledger().counters().get(Counter::Load)? + 1;
        let end = Offset(next_load << Version::LOAD_RECORD_BITS);
        ends.push(PartitionEnd { log: Version::LOAD_LOG, partition: 0, end });

        let shape = self.key.shape_for(&self.table(tx)?)?;
        let folder = SpoolFolder::new()?;
        let mut spool = folder.spool()?;
        let rows = self.restate(tx, &shape, restatement, &mut spool)?;
        let key: Vec<Column> = shape.key.iter().map(|&at| shape.columns[at].clone()).collect();
        tx.schema().editor(self.name)?.replace_key(&key, ends, now_ms())?;
        restatement.enter(tx, self.name)?;
        let mut written = 0;
        spool.read(self.config.settings.budget.batch, &mut |tablets| {
            written += tablets.iter().map(|tablet| tablet.rows() as u64).sum::<u64>();
            (self.request.progress)(written, rows);
            self.write(tx, &tablets)
        })?;
        let kept = tx.inspect().count(self.name)?;
        if kept < rows {
            self.risk(
                &format!("{} of its rows would share a key with another", rows - kept),
                "Check the key. To keep one row of each,",
            )?;
        }
        if self.is_incomplete || kept < rows {
            tx.ledger().catalog().suspect(self.name, &Suspicion::of_table(SuspicionKind::MadeIncomplete))?;
        }
        match archive {
            Some(archive) => {
                let uploaded =
                    archive.upload(restatement.segment(), &mut spool, &tx.ledger().catalog().edited()?)?;
                tx.ledger().archive().add_uploaded(&uploaded)?;
            }
            None => tx.ledger().catalog().mark_unarchived([self.name])?,
        }
        Ok(kept)
    }

    fn write(&self, tx: &mut Transaction<'_>, tablets: &[Tablet]) -> Result<()> {
        tx.schema().make_room(self.name, tablets, &self.settings[0].1)?;
        tx.rows().write(tablets)
    }

    /// Returns how far each partition has been read.
    fn apply_old_changes(&mut self, tx: &mut Transaction<'_>) -> Result<Vec<PartitionEnd>> {
        let table = self.table(tx)?;
        let manifest = tx.ledger().manifest(now_ms())?;
        let mut unapplied = Unapplied::of(&self.config, &manifest, table.topics().unique())?;
        for (topic, _) in
            self.settings.iter().filter(|(_, settings)| !settings.key.iter().eq(table.key_names()))
        {
            unapplied.ignore_declared_key(topic);
        }
        let mut waiting = Gatherer::new(self.config.settings.budget.batch);
        let mut first_new: Option<Tablet> = None;
        unapplied.read(&mut |tablet| {
            if tablet.shape().table != self.name {
                return Ok(());
            }
            if has_key_of(&table, &tablet) {
                waiting.push(tablet);
            } else if tablet.shape().origin.has_rows()
                && first_new.as_ref().is_none_or(|first| first.version(0).supersedes(&tablet.version(0)))
            {
                first_new = Some(tablet);
            }
            if waiting.is_full() { self.write(tx, &waiting.take()) } else { Ok(()) }
        })?;
        self.write(tx, &waiting.take())?;
        self.is_incomplete |= unapplied.bad_records > 0;
        // The first change with the new key may bring a new column, and its schema may say what older rows have there.
        let columns = self.table(tx)?.columns;
        if let Some(first) = first_new
            && self.key.names().any(|name| columns.iter().all(|column| column.name != name))
        {
            tx.schema().make_room(self.name, &[first.without_key()], &self.settings[0].1)?;
        }
        Ok(unapplied.ends())
    }

    /// Puts each row in the spool, in the new shape. Returns how many there are.
    fn restate(
        &mut self,
        tx: &mut Transaction<'_>,
        shape: &Arc<Shape>,
        restatement: &mut Restatement,
        spool: &mut Spool,
    ) -> Result<u64> {
        let old = self.table(tx)?.columns;
        let fills = self.key.fill_values(shape)?;
        let max_bytes = self.config.settings.budget.row_group;
        let mut builder = TabletBuilder::new(shape.clone());
        let mut rows = 0;
        let mut bytes = 0;
        // The first column of the key that some row has no value for, and how many such rows there are.
        let mut lacking = None;
        let mut count = 0_u64;
        let mut restate = |mut values: Vec<Value<'static>>, version: Version| {
            for (&at, fill) in shape.key.iter().zip(&fills) {
                values[at] = match std::mem::replace(&mut values[at], Value::Null) {
                    Value::Null => fill.clone(),
                    value => shape.columns[at].ty.cast(&old[at].ty, value).unwrap_or(Value::Null),
                };
            }
            if let Some(&at) = shape.key.iter().find(|&&at| values[at] == Value::Null) {
                lacking.get_or_insert(at);
                count += 1;
                return Ok(());
            }
            rows += 1;
            let version = restatement.version(version);
            bytes +=
                builder.push(&Change { op: Op::Create, version, values: &values, missing: &[], link: None });
            if bytes >= max_bytes {
                bytes = 0;
                spool.push_all(builder.finish().as_slice())?;
            }
            Ok(())
        };
        // Of two rows that come to share a key, the one that is restated later is kept. So softly deleted rows go first.
        let deleted_at = old.iter().position(|column| column.name == DELETED_AT);
        let is_deleted = |values: &[Value<'_>]| deleted_at.is_some_and(|at| values[at] != Value::Null);
        let turns: &[bool] = if deleted_at.is_some() { &[true, false] } else { &[false] };
        for &is_turn_of_deleted in turns {
            tx.inspect().each_whole_row(self.name, &mut |values, version| {
                if is_deleted(&values) == is_turn_of_deleted { restate(values, version) } else { Ok(()) }
            })?;
        }
        spool.push_all(builder.finish().as_slice())?;
        if let Some(at) = lacking {
            let Column { name, ty, .. } = &shape.columns[at];
            let by_fill =
                format!("If the source gave them all one, add --fill {name}=VALUE. Or, to delete them,");
            let otherwise = if old[at].ty == *ty { by_fill.as_str() } else { "To delete them," };
            self.risk(&format!("{count} of its rows have no value of type {ty} for {name}"), otherwise)?;
            self.is_incomplete = true;
        }
        Ok(rows)
    }
}

/// Whether the table can take these changes under the key that it has. Truncates and statements have none.
fn has_key_of(table: &TableManifest, tablet: &Tablet) -> bool {
    let is_same = |shape: &Arc<Shape>| {
        let has_type = |(&own, &theirs): (&usize, &usize)| {
            table.columns[own].ty.widen_key(&shape.columns[theirs].ty).is_some()
        };
        shape.key.is_empty()
            || (shape.key_names().eq(table.key_names()) && table.key.iter().zip(&shape.key).all(has_type))
    };
    table.conformer().shapes(tablet).iter().all(is_same)
}
