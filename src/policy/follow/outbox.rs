//! What goes into an outbox, and in which order it comes out.

use serde::{Deserialize, Serialize};

use crate::model::LaneKind;

/// A time in microseconds since 1970.
pub type Micros = i64;

/// Few enough that a follower can take the newest changes without much else.
pub const MAX_ENTRY_KEYS: usize = 500;
/// A change that has been in the outbox for longer is part of a backlog.
const FRESH_US: Micros = 3_000_000;

/// Stored in the catalog's entry of the table that is watched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub follower: String,
    /// The name of the embedding that the table fills, or [`Self::ROOT`].
    pub role: String,
    /// The columns whose values go into the outbox. If it is empty, the key's do.
    pub link: Vec<String>,
    /// A change to no column among these is of no interest. `None` for all.
    pub columns: Option<Vec<String>>,
}

impl Watch {
    pub const ROOT: &str = "";
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Changes that a head lane has written.
    Head = 0,
    /// Those of backfill, loads and repairs.
    #[default]
    Backlog = 1,
    /// Deletes that are to be sent once more, at the entry's time.
    Repeats = 2,
    /// An entry with no keys, which says that any row may have changed. Only a rebuild takes it.
    Everything = 3,
}

impl From<LaneKind> for Queue {
    fn from(lane: LaneKind) -> Self {
        match lane {
            LaneKind::Head => Self::Head,
            LaneKind::Backfill => Self::Backlog,
        }
    }
}

/// An entry of an outbox, without its keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub queue: Queue,
    /// By its writer's clock. Entries commit in any order, so nothing is ever skipped on the strength of this.
    pub written_us: Micros,
    /// Random. It tells entries of the same time apart.
    pub id: i64,
    /// That of the watch which it came from.
    pub role: String,
    pub key_count: usize,
}

impl Entry {
    /// Until when readers gain by having it before a backlog.
    pub fn fresh_until_us(&self) -> Micros {
        if self.queue == Queue::Head { self.written_us + FRESH_US } else { 0 }
    }
}

/// Room for the fresh entries, and for some more. A change that has missed its moment, as in a short outage, would otherwise
/// wait behind a whole backlog for as long as fresh ones keep coming.
pub fn share_of_newest(newest: &[Entry], now_us: Micros) -> usize {
    let fresh = newest.iter().filter(|entry| now_us < entry.fresh_until_us());
    fresh.map(|entry| entry.key_count).sum::<usize>() + MAX_ENTRY_KEYS
}

/// Takes entries from each list, for about so many keys. The newest of the head go first, so that a jump reaches readers at
/// once. The oldest have a share of their own, so that no entry waits for ever.
pub fn choose(newest: (Vec<Entry>, usize), oldest: (Vec<Entry>, usize)) -> Vec<Entry> {
    let mut chosen: Vec<Entry> = Vec::new();
    for (entries, share) in [newest, oldest] {
        let mut keys = 0;
        for entry in entries {
            if keys < share && !chosen.contains(&entry) {
                keys += entry.key_count;
                chosen.push(entry);
            }
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(times: impl IntoIterator<Item = Micros>) -> Vec<Entry> {
        let entry =
            |written_us| Entry { queue: Queue::Head, written_us, id: 0, role: String::new(), key_count: 10 };
        times.into_iter().map(entry).collect()
    }

    #[test]
    fn a_change_that_is_no_longer_fresh_does_not_wait_behind_an_older_backlog() {
        let now = 10 * FRESH_US;
        let late = 5 * FRESH_US;
        let newest = entries([now, late]);
        let share = share_of_newest(&newest, now);
        assert_eq!(choose((newest, share), (entries(1..=9), 10)), entries([now, late, 1]));
    }

    #[test]
    fn the_newest_go_first_and_the_oldest_have_their_turn() {
        assert_eq!(choose((entries((1..=9).rev()), 20), (entries(1..=9), 20)), entries([9, 8, 1, 2]));
        assert_eq!(choose((entries([3, 2, 1]), 20), (entries([1, 2, 3]), 20)), entries([3, 2, 1]));
        assert_eq!(choose((Vec::new(), 20), (entries(1..=9), 40)), entries([1, 2, 3, 4]));
    }
}
