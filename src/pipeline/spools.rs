//! The changes of the segments that are not archived yet, put aside as they are committed.
//!
//! A spool is used only if it holds its whole segment. Whatever goes wrong here, the segment is simply read
//! from Kafka again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::archive::Archive;
use crate::model::{Offset, OffsetRange, Result, Span, Tablet, TopicNumber};
use crate::segment::Spool;

pub struct Spools {
    pub archive: Arc<Archive>,
    max_bytes: u64,
    bytes: Arc<AtomicU64>,
    /// A spool is out of this map while it is written or uploaded, so that the lock is not held for I/O.
    open: Mutex<HashMap<Place, Spooled>>,
}

/// Where a segment begins.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub topic: TopicNumber,
    pub partition: i32,
    pub from: Offset,
}

pub struct Spooled {
    pub spool: Spool,
    range: OffsetRange,
    /// The bytes that this spool has added to `total`. They are taken off when it is dropped.
    counted: u64,
    total: Arc<AtomicU64>,
}

/// The spools that one write adds to, by partition and last offset.
type Taken = BTreeMap<(i32, Offset), Spooled>;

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
        topic: TopicNumber,
        segments: &[(i32, OffsetRange)],
        spans: &[&Span],
        tablets: &[Tablet],
    ) {
        let added = self.take_extended(topic, segments, spans).and_then(|mut taken| {
            for tablet in tablets {
                push_rows(&mut taken, tablet)?;
            }
            self.flush(topic, taken)
        });
        if let Err(error) = added {
            tracing::warn!("segments will be read from Kafka again: {error}");
        }
    }

    /// Takes or starts the spool of each segment that the spans extend, unless that would leave a hole in it.
    fn take_extended(
        &self,
        topic: TopicNumber,
        segments: &[(i32, OffsetRange)],
        spans: &[&Span],
    ) -> Result<Taken> {
        let mut taken = Taken::new();
        for &(partition, segment) in segments {
            let mut own = spans
                .iter()
                .filter(|span| span.partition == partition && segment.contains(span.range.to - 1));
            let Some(first) = own.next() else { continue };
            let added = OffsetRange::new(first.range.from, own.next_back().unwrap_or(first).range.to);
            let earlier = self.open.lock().remove(&Place { topic, partition, from: segment.from });
            if self.bytes.load(Ordering::Relaxed) >= self.max_bytes {
                continue;
            }
            let mut spooled = match earlier {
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
        Ok(taken)
    }

    fn flush(&self, topic: TopicNumber, taken: Taken) -> Result<()> {
        for ((partition, _), mut spooled) in taken {
            spooled.spool.flush()?;
            self.bytes.fetch_add(spooled.spool.bytes - spooled.counted, Ordering::Relaxed);
            spooled.counted = spooled.spool.bytes;
            self.put_back(Place { topic, partition, from: spooled.range.from }, spooled);
        }
        Ok(())
    }

    /// The spool at this place, if it holds exactly the `sealed` offsets.
    pub fn take(&self, place: Place, sealed: OffsetRange) -> Option<Spooled> {
        self.open.lock().remove(&place).filter(|spooled| spooled.range == sealed)
    }

    pub fn put_back(&self, place: Place, spooled: Spooled) {
        self.open.lock().insert(place, spooled);
    }

    pub fn retain(&self, is_wanted: impl Fn(Place) -> bool) {
        // Their files are closed after the lock is released.
        let unwanted: Vec<_> = self.open.lock().extract_if(|place, _| !is_wanted(*place)).collect();
        drop(unwanted);
    }
}

/// Gives each run of a tablet's rows to the spool of its segment, if that has one.
fn push_rows(taken: &mut Taken, tablet: &Tablet) -> Result<()> {
    let record = |row: usize| tablet.version(row).place();
    let mut row = 0;
    while row < tablet.rows() {
        let first = row;
        let (partition, offset) = record(first);
        row += 1;
        let found = taken.range_mut((partition, offset)..=(partition, Offset::MAX)).next();
        if let Some((_, spooled)) = found
            && spooled.range.contains(offset)
        {
            let is_in_run =
                |&(other, offset): &(i32, Offset)| other == partition && spooled.range.contains(offset);
            row += (row..tablet.rows()).map(record).take_while(is_in_run).count();
            spooled.spool.push(tablet, first..row)?;
        }
    }
    Ok(())
}
