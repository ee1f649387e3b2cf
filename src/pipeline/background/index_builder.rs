//! The thread that builds secondary indexes, so that no writer waits for a build.

use std::time::{Duration, Instant};

use crate::model::{Error, ErrorKind, Response};
use crate::pipeline::shared::{Board, Phase};
use crate::pipeline::topic::{Activity, Topic};

const RETRY: Duration = Duration::from_secs(1);

pub fn run(board: &Board) {
    let mut index = board.index();
    let is_due = |topic: &Topic| {
        let work = &topic.work;
        work.needs_indexes && topic.is_running() && !topic.owned.is_empty() && work.index_at <= Instant::now()
    };
    while board.rest(RETRY / 4, |state| state.phase == Phase::Run && state.topics.values().any(is_due)) {
        let mut state = board.lock();
        let is_running = state.phase == Phase::Run;
        let due = state.topics.iter_mut().filter(|(_, topic)| is_running && is_due(topic));
        let Some((name, topic)) = due.min_by_key(|(_, topic)| topic.work.index_at) else {
            drop(state);
            index.disconnect();
            continue;
        };
        (topic.work.needs_indexes, topic.work.is_indexing) = (false, true);
        let (name, settings) = (name.clone(), topic.settings.clone());
        drop(state);

        let result = index.build_indexes(&name, &settings.table);
        let mut state = board.lock();
        let Some(topic) = state.topics.get_mut(&name) else { continue };
        topic.work.is_indexing = false;
        match result {
            Ok(()) => _ = topic.retrying.remove(&Activity::BuildIndexes),
            Err(error) if error.response() == Response::Retry => {
                (topic.work.needs_indexes, topic.work.index_at) = (true, Instant::now() + RETRY);
                if topic.retrying.insert(Activity::BuildIndexes, error.to_string()).is_none() {
                    tracing::warn!(topic = name, "will try again: {error}");
                }
            }
            Err(error) => {
                topic.restart_lanes();
                topic.halt = Some(Error { kind: ErrorKind::Conflict, ..error });
            }
        }
        board.announce(&mut state, &name);
    }
}
