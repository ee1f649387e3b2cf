//! Whether a truncate may have left rows while its group was not counted.
//!
//! Between partitions, timestamps decide what a truncate erases. A counted group corrects those that are out of order.
//! One that is not counted cannot, so a change that is dated after its truncate is erased only by a later copy of that
//! truncate. Such a copy may never come, or may have been left out just before the count was lost.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::model::{Millis, TableHash};

/// Has an entry for each table that has been truncated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Truncates(BTreeMap<TableHash, Dates>);

/// The latest date of each kind for one table, or 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Dates {
    /// A truncate, or a copy of one, that was applied.
    applied_ms: Millis,
    /// A copy of a truncate that was left out.
    left_out_ms: Millis,
    /// A change that came, or may have come, before a truncate at the source. Only a truncate that is dated as late
    /// erases it.
    missed_ms: Millis,
}

impl Truncates {
    pub fn see_applied(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.0.entry(table).or_default();
        dates.applied_ms = dates.applied_ms.max(dated_ms);
    }

    pub fn see_left_out(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.0.entry(table).or_default();
        dates.left_out_ms = dates.left_out_ms.max(dated_ms);
    }

    /// For a change that is known to have come before a truncate of this table, and is dated after it.
    pub fn see_missed_change(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.0.entry(table).or_default();
        dates.missed_ms = dates.missed_ms.max(dated_ms);
    }

    /// For changes that are applied while the group is not counted. Those that were sent before a copy that was left
    /// out may have needed that copy.
    pub fn see_uncounted(&mut self, table: TableHash, dated_ms: RangeInclusive<Millis>) {
        if let Some(dates) = self.0.get_mut(&table)
            && *dated_ms.start() <= dates.left_out_ms
        {
            dates.missed_ms = dates.missed_ms.max(dates.left_out_ms.min(*dated_ms.end()));
        }
    }

    /// Call this once every copy has been read. Returns whether rows may have been left since the count was lost.
    pub fn conclude(&mut self) -> bool {
        let mut may_have_left_rows = false;
        for dates in self.0.values_mut() {
            may_have_left_rows |= std::mem::take(&mut dates.missed_ms) > dates.applied_ms;
        }
        may_have_left_rows
    }
}
