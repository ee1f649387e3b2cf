//! Archives the rows that tables were adopted with, so that a rebuild can bring them back.
//!
//! A baseline is load number 0, which is before any other. It commits piece by piece, and counts only once it
//! is whole. Pieces of an interrupted one do no harm: whatever has happened since is a newer change.

use super::folder::Archive;
use super::loads::load_segment;
use crate::index::{Counter, Index};
use crate::model::{Offset, OffsetRange, Result, Shape, Shaping};
use crate::telemetry::now_ms;

pub struct Baseline {
    pub table: String,
    pub rows: u64,
}

impl Archive {
    /// Makes a baseline of each table that lacks one. Writes go on meanwhile.
    pub fn baseline(&self, index: &mut Index, topic: Option<&str>) -> Result<Vec<Baseline>> {
        let mut manifest = index.read(|tx| tx.ledger().manifest(now_ms()))?;
        manifest.narrow_to(topic)?;
        let mut made = Vec::new();
        for table in manifest.tables.iter().filter(|table| table.had_rows) {
            let Some(shape) = table.shapes().next() else { continue };
            // No filter or mask has seen the rows that the table was adopted with.
            let shape = Shape { shaping: Shaping::default(), ..shape };
            let rows = archive_rows(self, index, &shape)
                .map_err(|error| error.at(format!("table {}", table.name)))?;
            index.transact(|tx| {
                tx.ledger().catalog().mark_baseline(&table.name, shape.columns.len())?;
                tx.ledger().counters().increment(Counter::Archive)
            })?;
            made.push(Baseline { table: table.name.clone(), rows });
        }
        self.publish(index)?;
        Ok(made)
    }
}

/// Returns how many rows it archived.
fn archive_rows(archive: &Archive, index: &mut Index, shape: &Shape) -> Result<u64> {
    let settings = &archive.config.settings;
    let first = Offset(index.read(|tx| tx.ledger().counters().get(Counter::Baseline))?);
    let mut next = first;
    // One connection reads the table in one snapshot, while the other commits the pieces.
    Index::new(&settings.index_url, None).read(|snapshot| {
        snapshot.inspect().read_baseline(shape, first, settings.budget.batch, &mut |tablet| {
            let range = OffsetRange::new(next, next + tablet.rows() as i64);
            let uploaded = archive.upload_supplement(index, load_segment(range), &[tablet])?;
            next = range.to;
            index.transact(|tx| {
                tx.ledger().counters().raise(Counter::Baseline, next.0)?;
                tx.ledger().archive().add_uploaded(&uploaded)
            })
        })
    })?;
    Ok((next - first) as u64)
}
