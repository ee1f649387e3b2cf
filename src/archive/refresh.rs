//! Brings one table's files under today's properties, for `freshet table refill`.

use super::files::read_file;
use super::folder::Archive;
use super::rebuild::Rebuild;
use super::reread::{KnownTopic, Rereader};
use super::rewrite::TableSegment;
use crate::index::Index;
use crate::model::{Error, Op, ROW_ID, Result, Tablet, Value, table_command};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::shaping::{Shaper, Stamps, journal};
use crate::segment::{ScanLimits, Spool, scan};

struct Refresher<'a> {
    archive: &'a Archive,
    request: &'a Rebuild<'a>,
    /// It connects when it is first needed.
    kafka: Option<Rereader>,
}

impl Archive {
    /// Fails, unless the request is forced, if [`Self::refresh`] is sure to lose data. Nothing is changed.
    pub fn plan_refresh(
        &self,
        manifest: &Manifest,
        table: &TableManifest,
        request: &Rebuild<'_>,
    ) -> Result<()> {
        let mut refresher = Refresher { archive: self, request, kafka: None };
        for segment in &manifest.segments {
            let old = TableSegment { manifest, table, segment };
            if old.files().next().is_some() && refresher.in_kafka(old)?.is_none() {
                refresher.reshape(old)?;
            }
        }
        Ok(())
    }

    /// Reads each of a table's segments from Kafka again, or else puts its changes through today's filter and masks.
    /// It fails, unless the request is forced, if the archive lacks rows or values that those rules would keep.
    pub fn refresh(&self, index: &mut Index, table: &TableManifest, request: &Rebuild<'_>) -> Result<()> {
        let mut refresher = Refresher { archive: self, request, kafka: None };
        // A journal may have been turned on later, so a segment that has only its table's files may now yield rows too.
        let subject = if table.is_journal() { journal::subject_of(&table.name) } else { None };
        self.rewrite(index, &table.name, subject, &mut |old| match refresher.reread(old)? {
            None => refresher.reshape(old),
            spool => Ok(spool),
        })
    }
}

impl Refresher<'_> {
    /// The segment's topic, if Kafka still has all of the segment's offsets and they may be read again.
    fn in_kafka(&mut self, old: TableSegment<'_>) -> Result<Option<(&mut Rereader, KnownTopic)>> {
        let TableSegment { manifest, table, segment } = old;
        let is_current =
            manifest.topics.get(&segment.topic).is_some_and(|topic| topic.ledger.log == segment.log);
        // A change that thinning has dropped must not come back, since the delete that hid it may have gone too.
        let is_thinned =
            !table.key_names().eq([ROW_ID]) && old.files().any(|file| file.pruned_ms > file.oldest_ms);
        if !is_current || is_thinned || segment.is_supplement {
            return Ok(None);
        }
        let kafka = match &mut self.kafka {
            Some(kafka) => kafka,
            unconnected => unconnected.insert(Rereader::connect(&self.archive.config)?),
        };
        let topic = KnownTopic::of(manifest, &segment.topic, segment.has_supplement);
        let extent = kafka.extent(&topic, kafka.find(&topic)?, segment.partition)?;
        Ok((segment.range.within(extent) == segment.range).then_some((kafka, topic)))
    }

    /// `None` unless Kafka has every change that the segment has.
    fn reread(&mut self, old: TableSegment<'_>) -> Result<Option<Spool>> {
        let TableSegment { table, segment, .. } = old;
        let mut spool = self.archive.spool()?;
        let Some((kafka, topic)) = self.in_kafka(old)? else { return Ok(None) };
        let mut rows = 0;
        let reread = kafka.read(&topic, segment.partition, segment.range, u64::MAX, &mut |tablet| {
            if tablet.shape().table != table.name || tablet.is_statement() {
                return Ok(());
            }
            check_fits(table, &tablet)?;
            rows += tablet.rows() as u64;
            spool.push_all(&[tablet])
        })?;
        // Kafka may have compacted away a change that the archive still has and needs.
        let archived: u64 = old.files().map(|file| file.rows).sum();
        // A new filter may also leave fewer rows in a journal.
        let book = topic.settings(&self.archive.config).table.rules;
        let may_have_fewer = table.is_journal() && table.rules(&book).filter.is_some();
        let is_whole = rows >= archived || (reread.records == segment.range.len() && may_have_fewer);
        Ok((is_whole && reread.bad.is_empty()).then_some(spool))
    }

    /// Puts the archived changes through today's filter and masks. `None` if those have shaped them already.
    fn reshape(&self, old: TableSegment<'_>) -> Result<Option<Spool>> {
        let TableSegment { manifest, table, segment } = old;
        // A repair or a dump has no topic, and follows the rules of the table's first one.
        let topic =
            table.topics().find(|own| *own == segment.topic).or(table.topics().next()).unwrap_or_default();
        let settings = self.archive.config.topic_in(manifest, topic).table;
        let rules = table.rules(&settings.rules);
        let files: Vec<_> =
            old.files().map(|file| read_file(&self.archive.store, file)).collect::<Result<_>>()?;
        if files.iter().all(|file| *file.shaping() == rules.applied.shaping) {
            return Ok(None);
        }
        let Some(shape) = table.shapes().next() else { return Ok(None) };
        let mut spool = self.archive.spool()?;
        let mut first_loss = None;
        // A filter needs whole rows, so no limit may split them. A tablet is still at most one row group.
        let limits = ScanLimits { rows: usize::MAX, bytes: usize::MAX };
        for file in &files {
            scan(file, &shape, limits, &mut |tablet| {
                let shaper = Shaper::for_archive(tablet.shape(), &rules, |column| is_whole(table, column))?;
                let has_rows = (0..tablet.rows())
                    .any(|row| tablet.op(row) != Op::Truncate && tablet.op(row) != Op::Delete);
                if has_rows && first_loss.is_none() {
                    first_loss = shaper.losses.first().cloned();
                }
                let shaped = shaper.apply(&tablet, &Stamps::new());
                shaped.iter().try_for_each(|tablet| check_fits(table, tablet))?;
                spool.push_all(&shaped)
            })?;
        }
        if let Some(loss) = first_loss {
            self.request.risk(&format!(
                "some of its changes are not in Kafka, such as repairs and those that have expired, and the archive {loss}"
            ))?;
        }
        Ok(Some(spool))
    }
}

/// Whether the archived changes have the same values in this column as the table's rows. They may not if the column
/// was renamed, added with a default, or excluded.
fn is_whole(table: &TableManifest, column: &str) -> bool {
    let history = &table.history;
    let has_default =
        history.addition_of(column).is_some_and(|(_, fill)| fill.value != Value::Null || !fill.is_certain);
    history.all_names_of(column).len() == 1 && !has_default && !history.excluded.contains(column)
}

/// Refuses changes whose key or types the table cannot take. In the archive they would make every later rebuild fail.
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
