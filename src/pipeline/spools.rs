//! The changes of the segments that are not archived yet, put aside as they are committed.
//!
//! A spool is used only if it holds its whole segment. Whatever goes wrong here, the segment is simply read
//! from Kafka again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::archive::Archive;
use crate::model::{OffsetRange, Result, Span, Tablet, TopicNumber};
use crate::segment::Spool;

/// A log, a partition and a segment's first offset.
type Place = (TopicNumber, i32, i64);

pub struct Spools {
    pub archive: Arc<Archive>,
    max_bytes: u64,
    bytes: Arc<AtomicU64>,
    open: Mutex<HashMap<Place, Spooled>>,
}

pub struct Spooled {
    pub spool: Spool,
    range: OffsetRange,
    /// Its share of the total, which it gives back when it goes.
    counted: u64,
    total: Arc<AtomicU64>,
}

impl Drop for Spooled {
    fn drop(&mut self) {
        self.total.fetch_sub(self.counted, Ordering::Relaxed);
    }
}

impl Spools {
    pub fn new(archive: Arc<Archive>, max_bytes: u64) -> Self {
        Self { archive, max_bytes, bytes: Arc::default(), open: Mutex::default() }
    }

    /// `segments` are the partitions' segments that these spans have gone into, sealed or open.
    pub fn add(
        &self,
        log: TopicNumber,
        segments: &[(i32, OffsetRange)],
        spans: &[&Span],
        tablets: &[Tablet],
    ) {
        if let Err(error) = self.try_add(log, segments, spans, tablets) {
            tracing::warn!("segments will be read from Kafka again: {error}");
        }
    }

    fn try_add(
        &self,
        log: TopicNumber,
        segments: &[(i32, OffsetRange)],
        spans: &[&Span],
        tablets: &[Tablet],
    ) -> Result<()> {
        // By partition and last offset. They are out of the map meanwhile, so that no lock is held.
        let mut taken: BTreeMap<(i32, i64), Spooled> = BTreeMap::new();
        for &(partition, segment) in segments {
            let mut own = spans
                .iter()
                .filter(|span| span.partition == partition && segment.contains(span.range.to - 1));
            let Some(first) = own.next() else { continue };
            let added = OffsetRange::new(first.range.from, own.next_back().unwrap_or(first).range.to);
            let earlier = self.open.lock().remove(&(log, partition, segment.from));
            let mut spooled = match earlier {
                _ if self.bytes.load(Ordering::Relaxed) >= self.max_bytes => continue,
                Some(earlier) if earlier.range.to == added.from => earlier,
                _ if added.from == segment.from => Spooled {
                    spool: self.archive.spool()?,
                    range: added,
                    counted: 0,
                    total: self.bytes.clone(),
                },
                _ => continue,
            };
            spooled.range.to = added.to;
            taken.insert((partition, added.to - 1), spooled);
        }
        for tablet in tablets {
            let place =
                |row: usize| (tablet.version(row).partition as i32, tablet.version(row).offset as i64);
            let mut row = 0;
            while row < tablet.rows() {
                let (first, (partition, offset)) = (row, place(row));
                row += 1;
                let found = taken.range_mut((partition, offset)..=(partition, i64::MAX)).next();
                if let Some((_, Spooled { spool, range, .. })) =
                    found.filter(|(_, spooled)| spooled.range.contains(offset))
                {
                    row += (row..tablet.rows())
                        .map(place)
                        .take_while(|next| next.0 == partition && range.contains(next.1))
                        .count();
                    spool.push(tablet, first..row)?;
                }
            }
        }
        for ((partition, _), mut spooled) in taken {
            spooled.spool.flush()?;
            self.bytes.fetch_add(
                spooled.spool.bytes - std::mem::replace(&mut spooled.counted, spooled.spool.bytes),
                Ordering::Relaxed,
            );
            self.put_back(log, partition, spooled);
        }
        Ok(())
    }

    pub fn take(&self, log: TopicNumber, partition: i32, sealed: OffsetRange) -> Option<Spooled> {
        self.open.lock().remove(&(log, partition, sealed.from)).filter(|spooled| spooled.range == sealed)
    }

    pub fn put_back(&self, log: TopicNumber, partition: i32, spooled: Spooled) {
        self.open.lock().insert((log, partition, spooled.range.from), spooled);
    }

    pub fn retain(&self, is_owned: impl Fn(TopicNumber, i32) -> bool) {
        self.open.lock().retain(|(log, partition, _), _| is_owned(*log, *partition));
    }
}
