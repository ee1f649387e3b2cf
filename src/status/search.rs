//! The facts about each search index.

use serde::Serialize;

use crate::model::Millis;
use crate::policy::follow::FollowerState;
use crate::policy::ledger::view::LedgerView;
use crate::policy::ledger::watermark::lag_ms;

#[derive(Debug, Serialize)]
pub struct SearchStatus {
    pub name: String,
    pub tables: Vec<String>,
    /// `following`, `rebuilding` while readers have a whole edition, `filling` while they have not, or `starting`.
    pub state: &'static str,
    /// `None` unless that controller is running.
    pub owner: Option<String>,
    /// Now minus the time up to which what was produced is searchable, but for what is in a gap.
    pub lag_seconds: f64,
    pub outbox_keys: i64,
    /// How many rows the rebuild has read, if there is one.
    pub filled_rows: Option<u64>,
    pub set_aside: i64,
    /// One of the documents that are set aside, with the cause.
    pub set_aside_example: Option<String>,
    /// Why it is making no progress.
    pub error: Option<String>,
    /// The tables and columns that its properties name, and that are not there.
    pub absent: Vec<String>,
}

impl SearchStatus {
    /// The search index need not be in the ledger yet. Its lag then counts from `started_ms`.
    pub fn of(name: &str, view: &LedgerView, now: Millis, started_ms: Millis) -> Self {
        let unknown = FollowerState::default();
        let state = view.followers.get(name).map_or(&unknown, |entry| &entry.state);
        let started_ms = if state.first_stored_ms > 0 { state.first_stored_ms } else { started_ms };
        Self {
            name: name.to_owned(),
            tables: state.tables.clone(),
            state: match (&state.live, &state.next) {
                (None, None) => "starting",
                _ if state.is_behind => "filling",
                (_, Some(_)) => "rebuilding",
                (_, None) => "following",
            },
            owner: state.owner.clone().filter(|owner| view.is_live(owner, now)),
            lag_seconds: lag_ms(state.watermark_ms, started_ms, now) as f64 / 1000.0,
            outbox_keys: state.outbox_keys,
            filled_rows: state.next.as_ref().map(|next| next.filled_rows),
            set_aside: state.set_aside,
            set_aside_example: state.set_aside_example.clone(),
            error: state.trouble.as_ref().map(|trouble| trouble.text()),
            absent: state.absent.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::follow::FollowerEntry;

    #[test]
    fn the_lag_of_one_that_is_added_later_counts_from_then() {
        let mut view = LedgerView::default();
        let state = FollowerState { first_stored_ms: 98_000, ..FollowerState::default() };
        view.followers.insert("orders".into(), FollowerEntry { state, ..FollowerEntry::default() });
        assert_eq!(SearchStatus::of("orders", &view, 100_000, 1).lag_seconds, 2.0);
    }
}
