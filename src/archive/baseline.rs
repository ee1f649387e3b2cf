//! Archives the rows that tables were adopted with, so that a rebuild can bring them back.

use super::Archive;
use crate::index::{Counter, Index};
use crate::model::{OffsetRange, Result, Version};
use crate::policy::archive::manifest::Archived;
use crate::telemetry::now_ms;

impl Archive {
    /// Returns each table that lacked a baseline, and its rows. Writes go on meanwhile.
    ///
    /// A baseline is load number 0, which is before any other. It commits piece by piece, and counts only
    /// once it is whole. Pieces of an interrupted one do no harm: whatever happened since is a newer change.
    pub fn baseline(&self, index: &mut Index, topic: Option<&str>) -> Result<Vec<(String, u64)>> {
        let mut manifest = index.read(|tx| tx.ledger().manifest(now_ms()))?;
        manifest.narrow_to(topic)?;
        let (settings, mut done) = (&self.config.settings, Vec::new());
        let mut reader = Index::new(&settings.index_url, None);
        for shape in
            manifest.tables.iter().filter(|table| table.had_rows).filter_map(|table| table.shapes().next())
        {
            let (name, first) =
                (shape.table.clone(), index.read(|tx| tx.ledger().counters().get(Counter::Baseline))?);
            let (mut next, columns) = (first, shape.columns.len());
            let read = reader.read(|tx| {
                tx.inspect().read_baseline(&shape, first, settings.budget.batch, &mut |tablet| {
                    let range = OffsetRange::new(next, next + tablet.rows() as i64);
                    let segment = Archived { log: Version::LOAD_LOG, range, ..Archived::default() };
                    let uploaded = self.upload_supplement(segment, &[tablet])?;
                    next = range.to;
                    index.transact(|tx| {
                        tx.ledger()
                            .counters()
                            .raise(Counter::Baseline, next)
                            .and_then(|()| tx.ledger().archive().add_supplement(Some(uploaded), &[]))
                    })
                })
            });
            read.map_err(|error| error.at(format!("table {name}")))?;
            index.transact(|tx| {
                tx.ledger()
                    .catalog()
                    .mark_baseline(&name, columns)
                    .and_then(|()| tx.ledger().counters().increment(Counter::Archive))
            })?;
            done.push((name, (next - first) as u64));
        }
        self.publish(index).and(Ok(done))
    }
}
