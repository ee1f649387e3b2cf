//! Whether a truncate may have left rows while its group was not counted.
//!
//! Between partitions, timestamps decide what a truncate erases. A counted group corrects those that are out of order.
//! One that is not counted cannot, so a change that is dated after its truncate is erased only by a later copy of that
//! truncate. Such a copy may never come, or may have been left out just before the count was lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Millis, TableHash};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Truncates {
    tables: BTreeMap<TableHash, Dates>,
    /// The date of the oldest change that has been applied since the count was lost.
    oldest_change_ms: Option<Millis>,
}

/// The latest date of each kind for one table, or 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Dates {
    /// A change that came before a truncate at the source, but is dated after it.
    missed_ms: Millis,
    /// A copy of a truncate that was left out.
    left_out_ms: Millis,
    /// A truncate, or its copy, that was applied without being counted.
    applied_ms: Millis,
}

impl Truncates {
    pub fn see_missed_change(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.tables.entry(table).or_default();
        dates.missed_ms = dates.missed_ms.max(dated_ms);
    }

    pub fn see_left_out(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.tables.entry(table).or_default();
        dates.left_out_ms = dates.left_out_ms.max(dated_ms);
    }

    pub fn see_applied(&mut self, table: TableHash, dated_ms: Millis) {
        let dates = self.tables.entry(table).or_default();
        dates.applied_ms = dates.applied_ms.max(dated_ms);
    }

    /// For a change to any table that is applied while the group is not counted.
    pub fn see_uncounted_change(&mut self, dated_ms: Millis) {
        self.oldest_change_ms =
            Some(self.oldest_change_ms.map_or(dated_ms, |oldest_ms| oldest_ms.min(dated_ms)));
    }

    /// Call this once every copy has been read. Returns whether rows may have been left since the count was lost.
    pub fn conclude(&mut self) -> bool {
        let oldest_change_ms = self.oldest_change_ms.take();
        let mut may_have_left_rows = false;
        for dates in self.tables.values_mut() {
            let was_copy_needed = oldest_change_ms.is_some_and(|change_ms| change_ms <= dates.left_out_ms);
            may_have_left_rows |= std::mem::take(&mut dates.missed_ms) > dates.applied_ms
                || (was_copy_needed && dates.left_out_ms > dates.applied_ms);
        }
        may_have_left_rows
    }
}
