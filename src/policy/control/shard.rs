//! One control shard's queue: first in, first out, except for parked topics. A topic is parked while its
//! command is blocked and waits for a retry, so that other topics' commands can run meanwhile.

use std::collections::{HashMap, VecDeque};

use crate::model::Millis;

/// A topic's consecutive items of one kind, which are handled as one. They keep their order, so the
/// result is that of handling each in turn: a later `set` wins key by key, and no removal is undone.
#[derive(Debug, PartialEq)]
pub struct Slot<T> {
    pub topic: String,
    pub kind: &'static str,
    pub items: Vec<T>,
    pub queued_ms: Millis,
}

#[derive(Debug)]
pub struct ShardQueue<T> {
    slots: VecDeque<Slot<T>>,
    /// The most items that all slots together may hold.
    capacity: usize,
    /// When each parked topic may be tried again.
    parked: HashMap<String, Millis>,
}

impl<T> ShardQueue<T> {
    pub fn new(capacity: usize) -> Self {
        Self { slots: VecDeque::new(), capacity, parked: HashMap::new() }
    }

    pub fn depth(&self) -> usize {
        self.slots.len()
    }

    /// Returns whether the item was merged into a waiting slot, or the item itself if there is no room.
    pub fn push(&mut self, topic: &str, kind: &'static str, item: T, now: Millis) -> Result<bool, T> {
        if self.slots.iter().map(|slot| slot.items.len()).sum::<usize>() >= self.capacity {
            return Err(item);
        }
        if let Some(last) = self.slots.iter_mut().rfind(|slot| slot.topic == topic)
            && last.kind == kind
        {
            last.items.push(item);
            return Ok(true);
        }
        self.slots.push_back(Slot { topic: topic.to_owned(), kind, items: vec![item], queued_ms: now });
        Ok(false)
    }

    /// The oldest slot whose topic is not parked. A parked slot whose retry is due is returned only if there
    /// is no such slot. So however many topics are blocked, a new command waits for one retry at most.
    pub fn pop(&mut self, now: Millis) -> Option<Slot<T>> {
        let retry_ms = |slot: &Slot<T>| self.parked.get(&slot.topic).copied().unwrap_or(Millis::MIN);
        let due = self.slots.iter().map(retry_ms).enumerate().filter(|(_, ms)| *ms <= now);
        // Of several that are equal, `min_by_key` returns the first.
        let (at, _) = due.min_by_key(|(_, ms)| *ms)?;
        let slot = self.slots.remove(at)?;
        self.parked.remove(&slot.topic);
        Some(slot)
    }

    /// Puts a slot back, ahead of its topic's later ones, which wait with it.
    pub fn park(&mut self, slot: Slot<T>, until_ms: Millis) {
        self.parked.insert(slot.topic.clone(), until_ms);
        self.slots.push_front(slot);
    }

    pub fn next_retry_ms(&self) -> Option<Millis> {
        self.parked.values().copied().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(items: &[(&str, &'static str)]) -> ShardQueue<usize> {
        let mut queue = ShardQueue::new(8);
        for (number, (topic, kind)) in items.iter().enumerate() {
            queue.push(topic, kind, number, 0).unwrap();
        }
        queue
    }

    fn drain(queue: &mut ShardQueue<usize>, now: Millis) -> Vec<Vec<usize>> {
        std::iter::from_fn(|| queue.pop(now)).map(|slot| slot.items).collect()
    }

    #[test]
    fn only_a_topics_consecutive_items_of_one_kind_merge() {
        let mut queue = queue_of(&[
            ("a", "set"),
            ("b", "set"),
            ("a", "set"),
            ("a", "start"),
            ("a", "stop"),
            ("a", "start"),
        ]);
        assert_eq!(drain(&mut queue, 0), [vec![0, 2], vec![1], vec![3], vec![4], vec![5]]);
    }

    #[test]
    fn a_parked_topic_holds_up_only_its_own_later_items() {
        let mut queue = queue_of(&[("a", "remove"), ("a", "add"), ("b", "stop")]);
        let blocked = queue.pop(0).unwrap();
        queue.park(blocked, 1000);
        assert_eq!((drain(&mut queue, 999), queue.next_retry_ms()), (vec![vec![2]], Some(1000)));
        queue.push("b", "start", 3, 1000).unwrap();
        assert_eq!(drain(&mut queue, 1000), [[3], [0], [1]]);
    }

    #[test]
    fn a_full_queue_hands_the_item_back() {
        assert_eq!(queue_of(&[("a", "set"); 8]).push("a", "set", 8, 0), Err(8));
    }

    #[test]
    fn whatever_is_parked_each_topic_sees_its_items_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue = ShardQueue::new(1000);
            let mut sent = [vec![], vec![]];
            let mut handled = [vec![], vec![]];
            for now in 0..400 {
                let topic = random.usize(..2);
                if now < 100 && random.bool() {
                    queue.push(&topic.to_string(), ["start", "stop"][random.usize(..2)], now, now).unwrap();
                    sent[topic].push(now);
                } else if let Some(slot) = queue.pop(now) {
                    if now < 100 && random.bool() {
                        queue.park(slot, now + random.i64(0..10));
                    } else {
                        handled[slot.topic.parse::<usize>().unwrap()].extend(slot.items);
                    }
                }
            }
            assert_eq!(handled, sent, "seed {seed}");
        }
    }
}
