//! Offsets whose records a cut has left out, or has counted as dated later than they are. Whatever reads those
//! offsets again must do the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::offsets::{Offset, OffsetRange};
use super::record::Record;
use super::temporal::Millis;

/// Stored as JSON in a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub partition: i32,
    pub range: OffsetRange,
    /// The records count as dated no earlier than this, which keeps them on the right side of a truncate. `None` if
    /// they are left out, as copies that the connector sent again.
    pub dated_ms: Option<Millis>,
}

/// One topic's corrections, by where each begins. Those of one kind do not overlap.
#[derive(Default)]
pub struct Corrections {
    left_out: BTreeMap<(i32, Offset), Correction>,
    redated: BTreeMap<(i32, Offset), Correction>,
}

impl Corrections {
    pub fn of(corrections: &[Correction]) -> Self {
        let by_start = corrections.iter().map(|it| ((it.partition, it.range.from), *it));
        let (left_out, redated) = by_start.partition(|(_, it)| it.dated_ms.is_none());
        Self { left_out, redated }
    }

    pub fn leaves_out(&self, place: (i32, Offset)) -> bool {
        find(&self.left_out, place).is_some()
    }

    /// The record with its corrected timestamp, or `None` if it is left out.
    pub fn apply<'a>(&self, record: &Record<'a>) -> Option<Record<'a>> {
        let place = (record.partition, record.offset);
        if self.leaves_out(place) {
            return None;
        }
        let dated_ms = find(&self.redated, place).and_then(|it| it.dated_ms);
        Some(Record { timestamp_ms: record.timestamp_ms.max(dated_ms), ..*record })
    }
}

fn find(corrections: &BTreeMap<(i32, Offset), Correction>, place: (i32, Offset)) -> Option<&Correction> {
    let (_, nearest) = corrections.range(..=place).next_back()?;
    (nearest.partition == place.0 && nearest.range.contains(place.1)).then_some(nearest)
}
