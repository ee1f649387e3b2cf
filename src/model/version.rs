//! A change's place in the log.

use serde::{Deserialize, Serialize};

use super::ids::TopicNumber;
use super::offsets::Offset;
use super::temporal::Millis;

/// If two records of different partitions are dated within this long of each other, their timestamps may not tell
/// which was sent first. That matters for a statement and its table's rows, and for the two halves of a key change.
pub const SKEW_MS: Millis = 10_000;

/// Decides which of two writes to a key wins.
///
/// This is deliberately not `Ord`: it is a total order only while no producer's clock steps back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    /// The Kafka record's timestamp. Never negative.
    pub timestamp_ms: Millis,
    /// See [`Self::position_of`].
    pub position: u64,
    /// The topic's number. Stored formats fix the field's name.
    pub log: TopicNumber,
    pub partition: u32,
    pub offset: u64,
    /// The change's number within its message, and above that its [`SourceTag`], if it has one.
    pub row: u32,
}

/// Tells apart the source tables that share a target: a hash of the table's name, in the bits of a version's `row`
/// that a message's rows do not need. All changes of a message have the same tag, so it does not affect their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceTag(pub u32);

impl SourceTag {
    /// The changes of a message that has more than this many get no tag.
    pub const MAX_ROWS: u32 = 1 << 12;
    /// Every tag has this bit, which no change's number has.
    pub const MARK: u32 = 1 << 31;

    /// The tag of an [`Origin::source`](super::Origin::source). This is a stored format.
    pub fn of(source: &str) -> Self {
        let hash = twox_hash::XxHash64::oneshot(0, source.as_bytes()) as u32;
        Self((hash | Self::MARK) & !(Self::MAX_ROWS - 1))
    }
}

impl Version {
    /// The version of a row that Freshet did not write.
    pub const OLDEST: Self =
        Self { timestamp_ms: 0, position: 0, log: TopicNumber::NONE, partition: 0, offset: 0, row: 0 };
    /// The topic number that `freshet load` writes under. Real topics have higher ones.
    pub const LOAD_LOG: TopicNumber = TopicNumber(1);
    /// A loaded change's offset is its file's number among all loads, followed by this many bits for the
    /// record's number within the file.
    pub const LOAD_RECORD_BITS: u32 = 40;
    /// The partition, within [`Self::LOAD_LOG`], of the rows that Freshet writes by itself for a repair or a new key.
    /// Their offsets are not in the order of their dates.
    pub const RESTATED: u32 = i32::MAX as u32;
    /// The length of [`Self::to_bytes`].
    pub const BYTES: usize = 36;

    /// The source database's own position (or 0), followed by one bit that puts a delete before the create
    /// at the same position. A change of the source's key is such a pair, and under `table.key` both halves may
    /// be for one row.
    pub fn position_of(source_position: u64, is_upsert: bool) -> u64 {
        source_position << 1 | u64::from(is_upsert)
    }

    pub fn source_position(&self) -> u64 {
        self.position >> 1
    }

    pub fn source(&self) -> Option<SourceTag> {
        (self.row >= SourceTag::MARK).then_some(SourceTag(self.row & !(SourceTag::MAX_ROWS - 1)))
    }

    /// Whether the two are known to be of different source tables.
    pub fn is_from_another_source(&self, other: &Self) -> bool {
        self.source().zip(other.source()).is_some_and(|(own, other)| own != other)
    }

    /// Whether this is later than the other by the source's own positions. False if either has none.
    pub fn is_later_at_source(&self, other: &Self) -> bool {
        other.source_position() != 0 && self.source_position() > other.source_position()
    }

    /// The partition and the offset of the change's record.
    pub fn place(&self) -> (i32, Offset) {
        (self.partition as i32, Offset(self.offset as i64))
    }

    /// The topic and the partition of the segment that holds the change. All loads are under partition 0, whichever
    /// partition a dump names.
    pub fn archived_under(&self) -> (TopicNumber, i32) {
        (self.log, if self.log == Self::LOAD_LOG { 0 } else { self.partition as i32 })
    }

    pub fn is_restated(&self) -> bool {
        self.log == Self::LOAD_LOG && self.partition == Self::RESTATED
    }

    /// Whether this is a row that Freshet has stated, at this offset or a later one.
    pub fn is_restated_since(&self, first: Option<Offset>) -> bool {
        self.is_restated() && first.is_some_and(|first| self.place().1 >= first)
    }

    pub fn same_partition(&self, other: &Self) -> bool {
        self.log == other.log && self.partition == other.partition
    }

    /// Whether this change is later than the other.
    ///
    /// Offsets decide within a partition. Between partitions the timestamp comes before the source's
    /// position, because positions repeat after a resend and go backwards after a failover.
    pub fn supersedes(&self, other: &Self) -> bool {
        if self.same_partition(other) {
            (self.offset, self.row) > (other.offset, other.row)
        } else {
            (self.timestamp_ms, self.position, self.log, self.partition)
                > (other.timestamp_ms, other.position, other.log, other.partition)
        }
    }

    /// Like [`Self::supersedes`], and true if there is no other version.
    pub fn supersedes_any(&self, other: Option<Self>) -> bool {
        other.is_none_or(|other| self.supersedes(&other))
    }

    /// Like [`Self::supersedes`], but false if the two are known to be of different source tables.
    pub fn supersedes_in_source(&self, other: &Self) -> bool {
        self.supersedes(other) && !self.is_from_another_source(other)
    }

    /// Enters this in a list that has the newest version of each source table.
    pub fn keep_as_newest_of_source(self, newest: &mut Vec<Self>) {
        match newest.iter_mut().find(|known| known.source() == self.source()) {
            Some(known) if self.supersedes(known) => *known = self,
            Some(_) => {}
            None => newest.push(self),
        }
    }

    /// [`Self::supersedes`] for two SQL expressions that hold [`Self::to_bytes`], in either database.
    pub fn supersedes_sql(new: &str, old: &str) -> String {
        format!(
            "({old} IS NULL OR CASE WHEN substr({new}, 17, 8) = substr({old}, 17, 8) \
             THEN substr({new}, 25) > substr({old}, 25) ELSE {new} > {old} END)"
        )
    }

    /// The fields in order, big-endian, so that bytes compare as the numbers do. This is a stored format.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.timestamp_ms.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.position.to_be_bytes());
        bytes[16..20].copy_from_slice(&self.log.0.to_be_bytes());
        bytes[20..24].copy_from_slice(&self.partition.to_be_bytes());
        bytes[24..32].copy_from_slice(&self.offset.to_be_bytes());
        bytes[32..].copy_from_slice(&self.row.to_be_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (timestamp_ms, bytes) = bytes.split_first_chunk()?;
        let (position, bytes) = bytes.split_first_chunk()?;
        let (log, bytes) = bytes.split_first_chunk()?;
        let (partition, bytes) = bytes.split_first_chunk()?;
        let (offset, row) = bytes.split_first_chunk()?;
        Some(Self {
            timestamp_ms: i64::from_be_bytes(*timestamp_ms),
            position: u64::from_be_bytes(*position),
            log: TopicNumber(u32::from_be_bytes(*log)),
            partition: u32::from_be_bytes(*partition),
            offset: u64::from_be_bytes(*offset),
            row: u32::from_be_bytes(row.try_into().ok()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(partition: u32, offset: u64, timestamp_ms: i64, position: u64) -> Version {
        Version { timestamp_ms, position, log: TopicNumber(2), partition, offset, row: 0 }
    }

    #[test]
    fn offsets_decide_within_a_partition_whatever_the_clock_and_the_source_say() {
        assert!(at(0, 6, 10, 1).supersedes(&at(0, 5, 99, 99)));
        assert!(!at(0, 5, 10, 1).supersedes(&at(0, 5, 10, 1)));
    }

    #[test]
    fn a_key_that_moved_to_a_lower_offset_is_ordered_by_time_then_position() {
        assert!(at(3, 200, 11, 1).supersedes(&at(0, 5000, 10, 99)));
        assert!(at(0, 200, 10, 8).supersedes(&at(3, 5000, 10, 7)));
    }

    #[test]
    fn at_one_source_position_the_create_follows_the_delete() {
        assert!(at(1, 0, 10, Version::position_of(7, true)).supersedes(&at(
            3,
            0,
            10,
            Version::position_of(7, false)
        )));
    }

    #[test]
    fn bytes_round_trip() {
        let version = Version { row: 7, ..at(3, 1 << 40, 1_700_000_000_000, u64::MAX) };
        assert_eq!(Version::from_bytes(&version.to_bytes()), Some(version));
        assert_eq!(Version::from_bytes(&[0; 35]), None);
    }
}
