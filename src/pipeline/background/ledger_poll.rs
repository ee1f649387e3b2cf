//! The thread that reads the whole ledger, to learn what other controllers and commands have done.

use std::sync::Arc;
use std::time::Duration;

use crate::index::Index;
use crate::model::{Millis, Result};
use crate::pipeline::shared::Board;
use crate::policy::ledger::view::{PRESENCE_INTERVAL_MS, Presence};
use crate::telemetry::now_ms;

const INTERVAL: Duration = Duration::from_secs(1);
const FORGET_MS: Millis = 3_600_000;

pub fn run(board: &Board) {
    let mut index = board.index();
    let mut noted = Presence::default();
    loop {
        let result =
            watch(board, &mut index).and_then(|()| note_presence(board, &mut index, &mut noted, false));
        board.set_index_error(result.err());
        if !board.rest(INTERVAL, |_| false) {
            break;
        }
    }
    // If this fails, the others see the controller's presence go stale instead.
    let _ = note_presence(board, &mut index, &mut noted, true);
}

fn watch(board: &Board, index: &mut Index) -> Result<()> {
    let snapshot = index.read(|tx| {
        let mut view = tx.ledger().view()?;
        view.set_unresolved(&tx.ledger().unresolved_counts()?);
        Ok(Arc::new(view))
    })?;
    let mut state = board.lock();
    snapshot.topics.iter().for_each(|(name, topic)| board.adopt_locked(&mut state, name, &topic.ledger));
    state.snapshot = Some(snapshot);
    board.changed.notify_all();
    Ok(())
}

fn note_presence(board: &Board, index: &mut Index, noted: &mut Presence, has_left: bool) -> Result<()> {
    let state = board.lock();
    let troubled = state.topics.iter().filter(|(_, topic)| !topic.retrying.is_empty());
    let retrying =
        troubled.map(|(name, topic)| (name.clone(), topic.retrying.values().cloned().collect())).collect();
    let presence =
        Presence { seen_ms: now_ms(), has_left, control_error: state.control_error.clone(), retrying };
    drop(state);
    if has_left
        || presence.control_error != noted.control_error
        || presence.seen_ms - noted.seen_ms >= PRESENCE_INTERVAL_MS
    {
        index.transact(|tx| {
            tx.ledger().controllers().store(&board.id, &presence, presence.seen_ms - FORGET_MS)
        })?;
        *noted = presence;
    }
    Ok(())
}
