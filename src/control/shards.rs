//! One queue and one worker for each control partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::model::{Millis, Result};
use crate::policy::control::command::Command;
use crate::policy::control::shard::ShardQueue;
use crate::policy::ledger::cursor::Delivery;
use crate::telemetry::metrics::{SHARD_DEPTH, SHARD_MERGES, SHARD_PARKS, SHARD_WAIT};
use crate::telemetry::now_ms;

const CAPACITY: usize = 1024;
const PARKED_MS: Millis = 1000;
/// A shard that has had nothing to do for this long gives its connection back.
const IDLE: Duration = Duration::from_secs(2);

/// A command, and where it lies in the control topic.
#[derive(Debug)]
pub struct Item {
    pub delivery: Delivery,
    pub command: Command,
}

pub trait Handle: Send {
    /// An error parks the items, to be tried again as they are.
    fn handle(&mut self, topic: &str, items: &[Item]) -> Result<()>;

    /// Called when there has been nothing to do for a while.
    fn rest(&mut self);
}

pub struct Shards {
    new_handler: Box<dyn Fn(i32) -> Box<dyn Handle> + Send + Sync>,
    /// `None` once closed.
    started: Mutex<Option<BTreeMap<i32, Started>>>,
}

struct Started {
    shard: Arc<Shard>,
    worker: JoinHandle<()>,
}

struct Shard {
    label: String,
    state: Mutex<ShardState>,
    changed: Condvar,
}

struct ShardState {
    queue: ShardQueue<Item>,
    is_open: bool,
    /// Nothing is being handled, and nothing waits but what is parked.
    is_idle: bool,
}

impl Shards {
    pub fn new(new_handler: impl Fn(i32) -> Box<dyn Handle> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { new_handler: Box::new(new_handler), started: Mutex::new(Some(BTreeMap::new())) })
    }

    /// Starts a shard for each partition. Those that run already are left alone.
    pub fn start(&self, count: i32) {
        for number in 0..count {
            self.shard(number);
        }
    }

    fn shard(&self, number: i32) -> Option<Arc<Shard>> {
        let mut started = self.started.lock();
        let started = started.as_mut()?.entry(number).or_insert_with(|| {
            let state =
                Mutex::new(ShardState { queue: ShardQueue::new(CAPACITY), is_open: true, is_idle: true });
            let shard = Arc::new(Shard { label: number.to_string(), state, changed: Condvar::new() });
            let own = shard.clone();
            let handler = (self.new_handler)(number);
            Started { shard, worker: std::thread::spawn(move || own.work(handler)) }
        });
        Some(started.shard.clone())
    }

    /// Returns false if the shard is full or closed.
    pub fn push(&self, number: i32, item: Item) -> bool {
        let Some(shard) = self.shard(number) else { return false };
        let topic = item.command.topic.clone();
        let kind = item.command.action.name();
        let mut state = shard.state.lock();
        let Ok(has_merged) = state.queue.push(&topic, kind, item, now_ms()) else { return false };
        state.is_idle = false;
        SHARD_MERGES.add([&shard.label], has_merged.into());
        SHARD_DEPTH.set([&shard.label], state.queue.depth() as f64);
        shard.changed.notify_one();
        true
    }

    pub fn is_closed(&self) -> bool {
        self.started.lock().is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.started
            .lock()
            .iter()
            .flat_map(BTreeMap::values)
            .all(|started| started.shard.state.lock().is_idle)
    }

    /// Closes every queue first, so that the workers finish side by side. What they do not reach
    /// stays in the control topic for the next controller.
    pub fn close(&self, deadline: Instant) {
        let started = self.started.lock().take().unwrap_or_default();
        for Started { shard, .. } in started.values() {
            shard.state.lock().is_open = false;
            shard.changed.notify_one();
        }
        while !started.values().all(|started| started.worker.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Shard {
    fn work(&self, mut handler: Box<dyn Handle>) {
        let label = [self.label.as_str()];
        SHARD_MERGES.add(label, 0);
        SHARD_PARKS.add(label, 0);
        let mut state = self.state.lock();
        loop {
            let slot = state.queue.pop(now_ms());
            SHARD_DEPTH.set(label, state.queue.depth() as f64);
            let Some(slot) = slot else {
                state.is_idle = true;
                if !state.is_open {
                    return;
                }
                let retry = state
                    .queue
                    .next_retry_ms()
                    .map(|at_ms| Duration::from_millis((at_ms - now_ms()).clamp(1, PARKED_MS) as u64));
                if self.changed.wait_for(&mut state, retry.unwrap_or(IDLE)).timed_out() && retry.is_none() {
                    handler.rest();
                }
                continue;
            };
            let waited_ms = now_ms() - slot.queued_ms;
            match parking_lot::MutexGuard::unlocked(&mut state, || handler.handle(&slot.topic, &slot.items)) {
                Ok(()) => SHARD_WAIT.record(label, waited_ms.max(0) as f64 / 1000.0),
                Err(_) => {
                    SHARD_PARKS.add(label, 1);
                    state.queue.park(slot, now_ms() + PARKED_MS);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::model::Offset;
    use crate::policy::control::command::Action;

    struct Waiting(Arc<Barrier>);

    impl Handle for Waiting {
        fn handle(&mut self, _: &str, _: &[Item]) -> Result<()> {
            self.0.wait();
            Ok(())
        }

        fn rest(&mut self) {}
    }

    fn item() -> Item {
        let command = Command {
            id: String::new(),
            topic: "orders".into(),
            action: Action::Stop,
            stamp: Default::default(),
        };
        Item { delivery: Delivery { control_id: String::new(), partition: 0, offset: Offset::ZERO }, command }
    }

    #[test]
    fn starting_twice_starts_one_worker_and_closing_does_not_wait_for_a_stuck_one() {
        let workers = Arc::new(AtomicUsize::new(0));
        let barrier = Arc::new(Barrier::new(3));
        let counted = workers.clone();
        let shared = barrier.clone();
        let shards = Shards::new(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            Box::new(Waiting(shared.clone()))
        });
        shards.start(2);
        shards.start(2);
        assert!(shards.push(0, item()) && shards.push(1, item()));
        shards.close(Instant::now());
        assert!(!shards.push(0, item()));
        // Both workers are inside their handlers at once, or this never returns.
        barrier.wait();
        assert_eq!(workers.load(Ordering::Relaxed), 2);
    }
}
