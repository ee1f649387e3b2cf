//! One queue and one worker for each control partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::message::partition_of;
use crate::model::{Millis, Result};
use crate::policy::control::command::{Command, Delivery};
use crate::policy::control::shard::ShardQueue;
use crate::policy::ledger::topic::TopicMetadata;
use crate::telemetry::metrics::{SHARD_DEPTH, SHARD_MERGES, SHARD_PARKS, SHARD_WAIT};
use crate::telemetry::now_ms;

const CAPACITY: usize = 1024;
const PARKED_MS: Millis = 1000;
/// A shard that has had nothing to do for this long gives its connection back.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Item {
    Bootstrap(TopicMetadata),
    Command(Delivery, Command),
}

pub trait Handle: Send {
    /// An error parks the items, to be tried again as they are.
    fn handle(&mut self, topic: &str, items: &[Item]) -> Result<()>;
    fn rest(&mut self);
}

pub struct Shards {
    new_handler: Box<dyn Fn() -> Box<dyn Handle> + Send + Sync>,
    /// `None` once closed.
    started: Mutex<Option<BTreeMap<i32, Started>>>,
    /// How many partitions the control topic has, or 1 while that is unknown.
    count: AtomicI32,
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
    pub fn new(new_handler: impl Fn() -> Box<dyn Handle> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            new_handler: Box::new(new_handler),
            started: Mutex::new(Some(BTreeMap::new())),
            count: AtomicI32::new(1),
        })
    }

    /// Starts a shard for each partition. Those that run already are left alone.
    pub fn start(&self, count: i32) {
        self.count.store(count, Ordering::Relaxed);
        (0..count).for_each(|number| drop(self.shard(number)));
    }

    pub fn shard_of(&self, topic: &str) -> i32 {
        partition_of(topic, self.count.load(Ordering::Relaxed))
    }

    fn shard(&self, number: i32) -> Option<Arc<Shard>> {
        let mut started = self.started.lock();
        let started = started.as_mut()?.entry(number).or_insert_with(|| {
            let state =
                Mutex::new(ShardState { queue: ShardQueue::new(CAPACITY), is_open: true, is_idle: true });
            let shard = Arc::new(Shard { label: number.to_string(), state, changed: Condvar::new() });
            let (own, handler) = (shard.clone(), (self.new_handler)());
            Started { shard, worker: std::thread::spawn(move || own.work(handler)) }
        });
        Some(started.shard.clone())
    }

    /// Hands the item back if the shard is full or closed.
    pub fn push(&self, number: i32, topic: &str, item: Item) -> Result<(), Box<Item>> {
        let Some(shard) = self.shard(number) else { return Err(item.into()) };
        let kind = match &item {
            Item::Bootstrap(_) => "bootstrap",
            Item::Command(_, command) => command.action.name(),
        };
        let mut state = shard.state.lock();
        let has_merged = state.queue.push(topic, kind, item, now_ms())?;
        state.is_idle = false;
        SHARD_MERGES.add([&shard.label], has_merged.into());
        SHARD_DEPTH.set([&shard.label], state.queue.depth() as f64);
        shard.changed.notify_one();
        Ok(())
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
        let mut warned_ms = 0;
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
                Err(error) => {
                    if now_ms() - warned_ms > 30_000 {
                        warned_ms = now_ms();
                        tracing::warn!(
                            topic = slot.topic,
                            command = slot.kind,
                            "parked, to be tried again: {error}"
                        );
                    }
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
    use std::sync::atomic::AtomicUsize;

    use super::*;

    struct Waiting(Arc<Barrier>);

    impl Handle for Waiting {
        fn handle(&mut self, _: &str, _: &[Item]) -> Result<()> {
            self.0.wait();
            Ok(())
        }

        fn rest(&mut self) {}
    }

    fn item() -> Item {
        Item::Bootstrap(TopicMetadata {
            kafka_id: None,
            partitions: 1,
            offsets: None,
            refusal: None,
            is_first: true,
        })
    }

    #[test]
    fn starting_twice_starts_one_worker_and_closing_does_not_wait_for_a_stuck_one() {
        let (workers, barrier) = (Arc::new(AtomicUsize::new(0)), Arc::new(Barrier::new(3)));
        let (counted, shared) = (workers.clone(), barrier.clone());
        let shards = Shards::new(move || {
            counted.fetch_add(1, Ordering::Relaxed);
            Box::new(Waiting(shared.clone()))
        });
        shards.start(2);
        shards.start(2);
        (0..2).for_each(|shard| shards.push(shard, "orders", item()).unwrap());
        shards.close(Instant::now());
        assert!(shards.push(0, "orders", item()).is_err());
        // Both workers are inside their handlers at once, or this never returns.
        barrier.wait();
        assert_eq!(workers.load(Ordering::Relaxed), 2);
    }
}
