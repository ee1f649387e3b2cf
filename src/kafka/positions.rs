//! Where a fetcher stands in each partition, and whether what it is sent continues the log that was read before.
//!
//! An offset means nothing once its partition has been truncated below it, or its topic deleted and made again. librdkafka
//! notices a truncation only while it goes on fetching a partition, and a new topic not at all. So the first record after
//! each start is checked. Usually it has the anchor's leader epoch, which proves that nothing is missing, and the broker
//! need not be asked.

use std::collections::BTreeMap;

use crate::model::{Anchor, Offset};

#[derive(Clone, Copy)]
pub struct Start {
    pub partition: i32,
    /// The first to deliver.
    pub offset: Offset,
    /// The last record that is known of the partition. It may lie before the offset or after it.
    pub anchor: Option<Anchor>,
    /// Where the first stretch after the anchor begins that may hold records, such as a gap. Up to there or to `offset`,
    /// whichever is lower, the partition has been found to have none.
    pub unread_from: Offset,
}

impl Start {
    /// Where nothing is known of the partition.
    pub const fn at(partition: i32, offset: Offset) -> Self {
        Self { partition, offset, anchor: None, unread_from: Offset::MAX }
    }
}

/// Those of the partitions that are assigned, by topic.
#[derive(Default)]
pub struct Positions(BTreeMap<String, TopicPositions>);

#[derive(Default)]
struct TopicPositions {
    /// The id of the topic that the offsets belong to, if that is known.
    id: Option<String>,
    partitions: BTreeMap<i32, Position>,
}

struct Position {
    next: Offset,
    anchor: Option<Anchor>,
    unread_from: Offset,
    check: Check,
}

#[derive(Clone, Copy, PartialEq)]
enum Check {
    Due,
    /// The consumer has been moved to the anchor. It fetches nothing until the broker has confirmed that.
    Asked,
    Done,
}

/// What is to be done with a record.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Deliver,
    /// Drop it, and ask the broker whether it still has this anchor.
    Ask(Anchor),
    /// Drop it, and fetch from this offset. The broker has confirmed the anchor.
    Resume(Offset),
    /// It is of another log. This is the evidence.
    Foreign(String),
}

impl Positions {
    pub fn insert(&mut self, topic: &str, topic_id: Option<&str>, starts: &[Start]) {
        let own = self.0.entry(topic.to_owned()).or_default();
        own.id = topic_id.map(String::from);
        for &Start { partition, offset, anchor, unread_from } in starts {
            own.partitions
                .insert(partition, Position { next: offset, anchor, unread_from, check: Check::Due });
        }
    }

    pub fn remove(&mut self, topic: &str, partitions: &[i32]) {
        let Some(own) = self.0.get_mut(topic) else { return };
        for partition in partitions {
            own.partitions.remove(partition);
        }
        if own.partitions.is_empty() {
            self.0.remove(topic);
        }
    }

    /// Each topic and partition, with the next offset to deliver.
    pub fn all(&self) -> impl Iterator<Item = (&str, i32, Offset)> {
        self.0.iter().flat_map(|(topic, own)| {
            own.partitions.iter().map(|(&partition, position)| (topic.as_str(), partition, position.next))
        })
    }

    /// For a new consumer, which has been given the offsets alone.
    pub fn check_all_again(&mut self) {
        for position in self.0.values_mut().flat_map(|own| own.partitions.values_mut()) {
            position.check = Check::Due;
        }
    }

    /// The consumer fetches this topic under another id from now on.
    pub fn check_again(&mut self, topic: &str) {
        let positions = self.0.get_mut(topic).into_iter().flat_map(|own| own.partitions.values_mut());
        for position in positions.filter(|position| position.check == Check::Done) {
            position.check = Check::Due;
        }
    }

    /// Judges a record, and moves past it if it is to be delivered. `fetched_id` gives the id that its topic was fetched by.
    #[inline]
    pub fn admit<'a>(
        &mut self,
        (topic, partition): (&str, i32),
        offset: Offset,
        anchor: Option<Anchor>,
        fetched_id: impl FnOnce() -> Option<&'a str>,
    ) -> Verdict {
        let Some(own) = self.0.get_mut(topic) else { return Verdict::Deliver };
        let Some(position) = own.partitions.get_mut(&partition) else { return Verdict::Deliver };
        if position.check != Check::Done {
            if let Some((known, fetched)) = own.id.as_deref().zip(fetched_id())
                && known != fetched
            {
                return Verdict::Foreign(format!("its id was {known} and is now {fetched}"));
            }
            let verdict = position.judge_first(partition, anchor);
            if verdict != Verdict::Deliver {
                return verdict;
            }
        }
        position.next = position.next.max(offset + 1);
        position.anchor = position.anchor.max(anchor);
        Verdict::Deliver
    }

    /// For an answer that is no record. If it shows that the broker has confirmed the anchor, it says nothing about the
    /// position, and this returns the offset to fetch from.
    pub fn confirm(&mut self, topic: &str, partition: i32) -> Option<Offset> {
        let position = self.get_mut(topic, partition).filter(|position| position.check == Check::Asked)?;
        position.check = Check::Done;
        Some(position.next)
    }

    /// Passes over offsets that hold no record.
    pub fn pass_to(&mut self, topic: &str, partition: i32, offset: Offset) {
        if let Some(position) = self.get_mut(topic, partition) {
            position.next = position.next.max(offset);
        }
    }

    fn get_mut(&mut self, topic: &str, partition: i32) -> Option<&mut Position> {
        self.0.get_mut(topic)?.partitions.get_mut(&partition)
    }
}

impl Position {
    #[cold]
    fn judge_first(&mut self, partition: i32, record: Option<Anchor>) -> Verdict {
        let pair = self.anchor.zip(record);
        if let Some((anchor, record)) = pair
            && self.is_contradicted(anchor, record)
        {
            return Verdict::Foreign(format!(
                "partition {partition} was read to {}, with leader epoch {} at offset {}, and now has a record of epoch {} at {}",
                self.next, anchor.leader_epoch, anchor.offset, record.leader_epoch, record.offset
            ));
        }
        let was_asked = std::mem::replace(&mut self.check, Check::Done) == Check::Asked;
        match pair {
            _ if was_asked => Verdict::Resume(self.next),
            Some((anchor, record)) if record.leader_epoch > anchor.leader_epoch => {
                self.check = Check::Asked;
                Verdict::Ask(anchor)
            }
            _ => Verdict::Deliver,
        }
    }

    /// Epochs never fall within one log. And a record where there were only transaction markers or aborted records shows that
    /// the log was truncated just after the anchor, which the broker's answer does not.
    fn is_contradicted(&self, anchor: Anchor, record: Anchor) -> bool {
        let empty_to =
            if self.unread_from > anchor.offset { self.unread_from.min(self.next) } else { self.next };
        record.offset > anchor.offset
            && (record.leader_epoch < anchor.leader_epoch || record.offset < empty_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANCHOR: Anchor = Anchor { offset: Offset(9), leader_epoch: 3 };

    fn started(offset: i64, unread_from: Offset) -> Positions {
        let mut positions = Positions::default();
        let start = Start { partition: 0, offset: Offset(offset), anchor: Some(ANCHOR), unread_from };
        positions.insert("t", Some("id"), &[start]);
        positions
    }

    fn started_at(offset: i64) -> Positions {
        started(offset, Offset::MAX)
    }

    fn admit(positions: &mut Positions, offset: i64, leader_epoch: i32, id: &str) -> Verdict {
        let offset = Offset(offset);
        positions.admit(("t", 0), offset, Some(Anchor { offset, leader_epoch }), || Some(id))
    }

    #[test]
    fn the_broker_is_asked_only_if_the_first_record_has_a_later_leader() {
        assert_eq!(admit(&mut started_at(10), 10, 3, "id"), Verdict::Deliver);
        assert_eq!(admit(&mut started_at(2), 2, 1, "id"), Verdict::Deliver, "a gap behind the anchor");
        assert!(matches!(admit(&mut started_at(10), 10, 2, "id"), Verdict::Foreign(_)));

        let mut after_jump = started(500, Offset(10));
        assert_eq!(admit(&mut after_jump, 500, 4, "id"), Verdict::Ask(ANCHOR));
        assert_eq!(admit(&mut after_jump, 10, 3, "id"), Verdict::Resume(Offset(500)));
        assert_eq!(admit(&mut after_jump, 500, 4, "id"), Verdict::Deliver);
        assert_eq!(admit(&mut after_jump, 501, 5, "id"), Verdict::Deliver, "librdkafka checks from here on");
        after_jump.check_all_again();
        assert_eq!(
            admit(&mut after_jump, 502, 6, "id"),
            Verdict::Ask(Anchor { offset: Offset(501), leader_epoch: 5 })
        );
        assert_eq!([after_jump.confirm("t", 0), after_jump.confirm("t", 0)], [Some(Offset(502)), None]);
    }

    #[test]
    fn a_record_in_the_place_of_a_marker_or_of_an_earlier_leader_shows_another_log() {
        let is_foreign = |mut positions: Positions, offset, leader_epoch| {
            assert_eq!(admit(&mut positions, 500, 4, "id"), Verdict::Ask(ANCHOR));
            matches!(admit(&mut positions, offset, leader_epoch, "id"), Verdict::Foreign(_))
        };
        assert!(is_foreign(started_at(11), 10, 4));
        assert!(!is_foreign(started_at(11), 11, 4));
        assert!(is_foreign(started(500, Offset(11)), 10, 4));
        assert!(!is_foreign(started(500, Offset(11)), 11, 4));
        assert!(is_foreign(started(500, Offset(10)), 10, 2));
    }

    #[test]
    fn no_record_of_a_topic_with_another_id_is_delivered() {
        let mut positions = started_at(10);
        assert_eq!(admit(&mut positions, 10, 3, "id"), Verdict::Deliver);
        positions.check_again("t");
        for offset in [11, 12] {
            assert!(matches!(admit(&mut positions, offset, 3, "new"), Verdict::Foreign(_)));
        }
    }
}
