//! Brings one table's files under today's properties, for `freshet table refill`.

use super::files::read_file;
use super::folder::Archive;
use super::rebuild::Rebuild;
use super::reread::{KnownTopic, Rereader};
use super::rewrite::files_of;
use crate::index::Index;
use crate::model::{Error, Op, ROW_ID, Result, Tablet, Value, table_command};
use crate::policy::archive::manifest::{Archived, Manifest, TableManifest};
use crate::policy::shaping::{Shaper, Stamps, journal};
use crate::segment::{ScanLimits, Spool, scan};

struct Refresher<'a> {
    archive: &'a Archive,
    request: &'a Rebuild<'a>,
    kafka: Option<Rereader>,
}

impl Archive {
    /// Tells the request of whatever [`Self::refresh`] is sure to lose. Nothing is changed.
    pub fn plan_refresh(
        &self,
        manifest: &Manifest,
        table: &TableManifest,
        request: &Rebuild<'_>,
    ) -> Result<()> {
        let mut refresher = Refresher { archive: self, request, kafka: None };
        for segment in
            manifest.segments.iter().filter(|segment| files_of(segment, &table.name).next().is_some())
        {
            if refresher.in_kafka(manifest, table, segment)?.is_none() {
                refresher.reshape(manifest, table, segment)?;
            }
        }
        Ok(())
    }

    /// Reads each of a table's segments from Kafka again, or else puts its changes through today's filter and masks.
    /// The request is told of whatever those cannot give. Returns how many segments were made again.
    pub fn refresh(&self, index: &mut Index, table: &TableManifest, request: &Rebuild<'_>) -> Result<usize> {
        let mut refresher = Refresher { archive: self, request, kafka: None };
        // A journal may be newer than its table.
        let subject = journal::subject_of(&table.name).filter(|_| table.is_journal());
        self.rewrite(index, &table.name, subject, &mut |manifest, table, segment| match refresher
            .reread(manifest, table, segment)?
        {
            None => refresher.reshape(manifest, table, segment),
            spool => Ok(spool),
        })
    }
}

impl Refresher<'_> {
    /// The segment's topic, if the segment may be read from there again.
    fn in_kafka(
        &mut self,
        manifest: &Manifest,
        table: &TableManifest,
        segment: &Archived,
    ) -> Result<Option<(&mut Rereader, KnownTopic)>> {
        let is_current =
            manifest.topics.get(&segment.topic).is_some_and(|topic| topic.ledger.log == segment.log);
        // A change that thinning has dropped must stay so, since the delete that hid it may have gone too.
        let is_thinned = !table.key_names().eq([ROW_ID])
            && files_of(segment, &table.name).any(|file| file.pruned_ms > file.oldest_ms);
        if !is_current || is_thinned || segment.is_supplement {
            return Ok(None);
        }
        let connected = self.kafka.take().map_or_else(|| Rereader::connect(&self.archive.config), Ok)?;
        let kafka = self.kafka.insert(connected);
        let topic = KnownTopic::of(manifest, &segment.topic, segment.has_supplement);
        let extent = kafka.extent(&topic, kafka.find(&topic)?, segment.partition)?;
        Ok((segment.range.within(extent) == segment.range).then_some((kafka, topic)))
    }

    /// `None` unless Kafka has all that the segment has.
    fn reread(
        &mut self,
        manifest: &Manifest,
        table: &TableManifest,
        segment: &Archived,
    ) -> Result<Option<Spool>> {
        let name = &table.name;
        let mut spool = self.archive.spool()?;
        let Some((kafka, topic)) = self.in_kafka(manifest, table, segment)? else { return Ok(None) };
        let mut rows = 0;
        let reread = kafka.read(&topic, segment.partition, segment.range, u64::MAX, &mut |tablet| {
            if tablet.shape().table != *name || tablet.is_statement() {
                return Ok(());
            }
            check_fits(table, &tablet)?;
            rows += tablet.rows() as u64;
            spool.push_all(&[tablet])
        })?;
        // Kafka may have compacted away a change that the archive still has and needs.
        let archived: u64 = files_of(segment, name).map(|file| file.rows).sum();
        // A new filter may also leave fewer rows in a journal.
        let book = self.archive.config.topic(&segment.topic, &manifest.overrides(&segment.topic)).table.rules;
        let may_have_fewer = table.is_journal() && table.rules(&book).filter.is_some();
        let is_whole = rows >= archived || (reread.records == segment.range.len() && may_have_fewer);
        Ok((is_whole && reread.bad.is_empty()).then_some(spool))
    }

    /// `None` if today's rules have shaped the segment already.
    fn reshape(
        &self,
        manifest: &Manifest,
        table: &TableManifest,
        segment: &Archived,
    ) -> Result<Option<Spool>> {
        // A repair, or a dump, is shaped as the table's topic is.
        let topic =
            table.topics().find(|own| *own == segment.topic).or(table.topics().next()).unwrap_or_default();
        let settings = self.archive.config.topic(topic, &manifest.overrides(topic)).table;
        let rules = table.rules(&settings.rules);
        let files: Vec<_> = files_of(segment, &table.name)
            .map(|file| read_file(&self.archive.store, file))
            .collect::<Result<_>>()?;
        let Some(shape) = table
            .shapes()
            .next()
            .filter(|_| files.iter().any(|file| *file.shaping() != rules.applied.shaping))
        else {
            return Ok(None);
        };
        let mut spool = self.archive.spool()?;
        let mut losses = Vec::new();
        // A filter needs whole rows, and a row group is small enough.
        let limits = ScanLimits { rows: usize::MAX, bytes: usize::MAX };
        for file in &files {
            scan(file, &shape, limits, &mut |tablet| {
                let shaper = Shaper::for_archive(tablet.shape(), &rules, |column| is_whole(table, column))?;
                let has_rows = (0..tablet.rows())
                    .any(|row| tablet.op(row) != Op::Truncate && tablet.op(row) != Op::Delete);
                losses.extend(shaper.losses.first().cloned().filter(|_| has_rows && losses.is_empty()));
                let shaped = shaper.apply(&tablet, &Stamps::new());
                shaped.iter().try_for_each(|tablet| check_fits(table, tablet))?;
                spool.push_all(&shaped)
            })?;
        }
        for loss in losses {
            self.request.risk(&format!(
                "some of its changes are not in Kafka, such as repairs and those that have expired, and the archive {loss}"
            ))?;
        }
        Ok(Some(spool))
    }
}

/// Whether every change has the column under this name, as the table's rows do.
fn is_whole(table: &TableManifest, column: &str) -> bool {
    let history = &table.history;
    let has_default =
        history.addition_of(column).is_some_and(|(_, fill)| fill.value != Value::Null || !fill.is_certain);
    history.all_names_of(column).len() == 1 && !has_default && !history.excluded.contains(column)
}

/// Changes that the table cannot take would make every later rebuild fail.
fn check_fits(table: &TableManifest, tablet: &Tablet) -> Result<()> {
    let refuse = |cause: String, command: String| {
        Err(Error::conflict(
            format!("under today's properties {cause}"),
            format!("Set them back, or first run {command}"),
        ))
    };
    for shape in table.conformer().shapes(tablet) {
        if !shape.key.is_empty() && !shape.key_names().eq(table.key_names()) {
            let key = shape.key_names().collect::<Vec<_>>().join(",");
            return refuse(format!("its key is ({key})"), table_command("rekey", &[&table.name, &key]));
        }
        for (at, column) in shape.columns.iter().enumerate() {
            let Some(own) = table.columns.iter().find(|own| own.name == column.name) else { continue };
            let wider =
                if shape.key.contains(&at) { own.ty.widen_key(&column.ty) } else { own.ty.join(&column.ty) };
            if wider.is_none() {
                let retype = table_command("retype", &[&table.name, &own.name, &column.ty.to_string()]);
                return refuse(format!("column {} is {}", own.name, column.ty), retype);
            }
        }
    }
    Ok(())
}
