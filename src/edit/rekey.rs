//! Gives a table another key, or its key another type.
//!
//! A delete by the old key does not say which row of the new one it means, so old changes cannot be conformed one
//! by one. Instead, every change that Kafka has with the old key is applied first, from gaps and past the heads alike.
//! The rows are then stated again under the new key, and archived, and the changes that made them no longer count.

use std::sync::Arc;

use itertools::Itertools;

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

pub struct Rekey {
    /// A column keeps its type if it is `Unknown` here.
    key: Vec<Column>,
    /// By column, the text of the value for the rows that have none.
    fills: Vec<(String, String)>,
}

/// One try, within its transaction.
struct Rekeying<'a> {
    rekey: &'a Rekey,
    request: &'a Request<'a>,
    config: &'a Arc<Config>,
    name: &'a str,
    /// Each of the table's topics, or else the empty name, with its properties.
    settings: &'a [(String, TableSettings)],
    /// Whether something has been lost, by force or for want of its changes.
    is_incomplete: bool,
}

impl Rekey {
    pub fn to(columns: &[String], fills: &[(String, String)]) -> Self {
        let key = columns.iter().map(|name| Column::new(name, ColumnType::Unknown)).collect();
        Self { key, fills: fills.to_vec() }
    }

    pub fn retyping(key: Vec<Column>) -> Self {
        Self { key, fills: Vec::new() }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|column| column.name.as_str())
    }

    pub fn run(&self, target: &mut Target, request: &Request<'_>) -> Result<Vec<String>> {
        let name = target.table.name.clone();
        if !self.names().all_unique()
            || self.fills.iter().any(|(filled, _)| !self.names().contains(&filled.as_str()))
        {
            return Err(Error::usage(
                "a column is named twice, or --fill names one outside the key",
                "Correct that",
            ));
        }
        if target.table.key_names().eq(self.names()) && self.key.iter().all(|it| it.ty == ColumnType::Unknown)
        {
            (request.will)(&format!("leave the key of {name} as it is"));
            return Ok(Vec::new());
        }
        let mut topics = target.topics();
        topics.extend(topics.is_empty().then(String::new));
        let settings: Vec<_> =
            topics.into_iter().map(|topic| (topic.clone(), target.settings(&topic))).collect();
        let config = target.config.clone();
        let rekeying = || Rekeying {
            rekey: self,
            request,
            config: &config,
            name: &name,
            settings: &settings,
            is_incomplete: false,
        };
        for step in target.index.read(|tx| rekeying().plan(tx))? {
            (request.will)(&step);
        }
        if request.is_dry_run {
            return Ok(Vec::new());
        }
        let archive = target.archive.clone();
        let mut restatement = Restatement::begin(&mut target.index)?;
        let journal = target.journal().map(|journal| journal.name.clone());
        let rows = target.change(None, |tx| {
            let rows = rekeying().run(tx, archive.as_deref(), &mut restatement)?;
            journal
                .iter()
                .try_for_each(|journal| tx.schema().editor(journal)?.follow_key(&self.key, now_ms()))?;
            Ok(rows)
        })?;
        let mut notes = vec![format!("{name} has {rows} rows under its new key")];
        let is_other =
            |settings: &TableSettings| !settings.key.is_empty() && !settings.key.iter().eq(self.names());
        for (topic, _) in settings.iter().filter(|(_, settings)| is_other(settings)) {
            notes.push(format!(
                "Now set table.key={} for {topic}, and start it again",
                self.names().join(",")
            ));
        }
        Ok(notes)
    }
}

impl Rekeying<'_> {
    /// `otherwise` leads up to the advice to add `--force`.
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
        // The rows that are stated again would count as filtered and masked.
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
                self.rekey.key.iter().map(describe).join(", ")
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
        for (topic, _) in self.settings {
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

    /// Returns how many rows the table has.
    fn run(
        mut self,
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

        let shape = self.new_shape(&self.table(tx)?)?;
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
        let mut unapplied = Unapplied::of(self.config, &manifest, table.topics().unique())?;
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
        // Its schema may say what the older rows have in a column that came with the new key.
        let columns = self.table(tx)?.columns;
        if let Some(first) = first_new
            && self.rekey.names().any(|name| columns.iter().all(|column| column.name != name))
        {
            tx.schema().make_room(self.name, &[first.without_key()], &self.settings[0].1)?;
        }
        Ok(unapplied.ends())
    }

    fn new_shape(&self, table: &TableManifest) -> Result<Arc<Shape>> {
        let mut shape = Shape { key: Vec::new(), ..table.shapes().next().unwrap_or_default() };
        for Column { name, ty, .. } in &self.rekey.key {
            let Some(at) = shape.columns.iter().position(|column| column.name == *name) else {
                return Err(Error::conflict(
                    format!("no change has brought a column {name} yet"),
                    "Check its spelling. If it is new at the source, change any row there, and run this again",
                ));
            };
            if *ty != ColumnType::Unknown {
                shape.columns[at].ty = ty.clone();
            }
            shape.key.push(at);
        }
        Ok(Arc::new(shape))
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
        let fills = self.fills(shape)?;
        let max_bytes = self.config.settings.budget.row_group;
        let mut builder = TabletBuilder::new(shape.clone());
        let (mut rows, mut bytes) = (0, 0);
        // The first column of the key that some row has no value for, and how many such rows there are.
        let mut keyless: Option<(usize, u64)> = None;
        let mut restate = |mut values: Vec<Value<'static>>, version: Version| {
            for (&at, fill) in shape.key.iter().zip(&fills) {
                values[at] = match std::mem::replace(&mut values[at], Value::Null) {
                    Value::Null => fill.clone(),
                    value => shape.columns[at].ty.cast(&old[at].ty, value).unwrap_or(Value::Null),
                };
            }
            if let Some(&at) = shape.key.iter().find(|&&at| values[at] == Value::Null) {
                keyless.get_or_insert((at, 0)).1 += 1;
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
        // Of two rows that come to share a key the later is kept, and that must not be a softly deleted one.
        let deleted_at = old.iter().position(|column| column.name == DELETED_AT);
        let is_deleted = |values: &[Value<'_>]| deleted_at.is_some_and(|at| values[at] != Value::Null);
        for is_turn_of_deleted in deleted_at.map(|_| true).into_iter().chain([false]) {
            tx.inspect().each_whole_row(self.name, &mut |values, version| {
                if is_deleted(&values) == is_turn_of_deleted { restate(values, version) } else { Ok(()) }
            })?;
        }
        spool.push_all(builder.finish().as_slice())?;
        if let Some((at, count)) = keyless {
            let Column { name, ty, .. } = &shape.columns[at];
            let by_fill =
                format!("If the source gave them all one, add --fill {name}=VALUE. Or, to delete them,");
            let otherwise = if old[at].ty == *ty { by_fill.as_str() } else { "To delete them," };
            self.risk(&format!("{count} of its rows have no value of type {ty} for {name}"), otherwise)?;
            self.is_incomplete = true;
        }
        Ok(rows)
    }

    /// For each column of the key, what takes the place of NULL.
    fn fills(&self, shape: &Shape) -> Result<Vec<Value<'static>>> {
        let fill = |&at: &usize| {
            let Column { name, ty, .. } = &shape.columns[at];
            let Some((_, text)) = self.rekey.fills.iter().find(|(filled, _)| filled == name) else {
                return Ok(Value::Null);
            };
            ty.parse(text)
                .ok_or_else(|| Error::usage(format!("--fill {name} is not of its type, {ty}"), "Correct it"))
        };
        shape.key.iter().map(fill).collect()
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
