//! A place in a source database's own log.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::temporal::Millis;

/// A TiDB timestamp is milliseconds, and then a counter of this many bits.
const TSO_COUNTER_BITS: u32 = 18;

/// Positions can be compared only within one series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePosition {
    pub series: Series,
    pub number: u64,
}

/// One way of numbering a source's transactions. Each MySQL server's GTIDs are a series, which is a hash of its UUID.
/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Series(u64);

impl Series {
    /// Where PostgreSQL's commits end.
    pub const LSN: Self = Self(0);
    /// PostgreSQL's transaction ids, which are not in the order of their commits.
    pub const XID: Self = Self(1);
    /// Where MySQL's transactions begin in the binlog.
    pub const BINLOG: Self = Self(2);
    /// The same for truncates, which are in no transaction.
    pub const BINLOG_TRUNCATES: Self = Self(3);
    /// TiDB's commit timestamps.
    pub const TSO: Self = Self(4);

    pub fn at(self, number: u64) -> SourcePosition {
        SourcePosition { series: self, number }
    }

    /// Whether every transaction takes the next number, so that a hole shows.
    pub fn is_gtid(self) -> bool {
        self > Self::TSO
    }
}

impl SourcePosition {
    /// From `UUID:NUMBER`, or `UUID:TAG:NUMBER`.
    pub fn of_gtid(gtid: &str) -> Option<Self> {
        let (server, number) = gtid.rsplit_once(':')?;
        let (uuid, tag) = server.split_once(':').unwrap_or((server, ""));
        let (high, low) = uuid::Uuid::try_parse(uuid).ok()?.as_u64_pair();
        let hash = twox_hash::XxHash64::oneshot(high ^ low.rotate_left(1), tag.as_bytes());
        Some(Series(hash | 1 << 63).at(number.parse().ok()?))
    }

    /// `file` is a name such as `binlog.000007`.
    pub fn of_binlog(file: &str, place: u64) -> Option<Self> {
        let file: u64 = file.rsplit_once('.')?.1.parse().ok()?;
        Some(Series::BINLOG.at(file << 40 | place))
    }

    pub fn time_of_tso(tso: u64) -> Millis {
        (tso >> TSO_COUNTER_BITS) as Millis
    }

    /// An LSN as PostgreSQL writes it.
    pub fn lsn_text(lsn: u64) -> String {
        format!("{:X}/{:X}", lsn >> 32, lsn as u32)
    }
}

impl FromStr for SourcePosition {
    type Err = &'static str;

    /// Reads a position as the source itself writes it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_lsn(text).or_else(|| parse_last_gtid(text)).or_else(|| parse_binlog(text)).or_else(|| parse_tso(text)).ok_or(
            "Give an LSN such as 0/16B3748, a GTID such as UUID:23, a binlog position such as binlog.000007:1690, or \
             TiDB's commit timestamp",
        )
    }
}

fn parse_lsn(text: &str) -> Option<SourcePosition> {
    let (high, low) = text.split_once('/')?;
    let half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(Series::LSN.at(half(high)? << 32 | half(low)?))
}

/// The last of one server's GTIDs, such as `UUID:1-5:7-23`. A tag is allowed only before all the ranges.
fn parse_last_gtid(text: &str) -> Option<SourcePosition> {
    let (uuid, rest) = text.split_once(':')?;
    let last = rest.rsplit([':', '-']).next()?;
    let tags: Vec<&str> =
        rest.split(':').filter(|part| !part.starts_with(|c: char| c.is_ascii_digit())).collect();
    match tags[..] {
        [] => SourcePosition::of_gtid(&format!("{uuid}:{last}")),
        [tag] if rest.starts_with(tag) => SourcePosition::of_gtid(&format!("{uuid}:{tag}:{last}")),
        _ => None,
    }
}

fn parse_binlog(text: &str) -> Option<SourcePosition> {
    let (file, place) = text.rsplit_once(':')?;
    SourcePosition::of_binlog(file, place.parse().ok()?)
}

fn parse_tso(text: &str) -> Option<SourcePosition> {
    Some(Series::TSO.at(text.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn each_source_writes_positions_in_its_own_way() {
        let parse = |text: &str| text.parse::<SourcePosition>().ok();
        assert_eq!(parse("1/16B3748"), Some(Series::LSN.at(0x1_016B_3748)));
        assert_eq!(SourcePosition::lsn_text(0x1_016B_3748), "1/16B3748");
        assert_eq!(parse("binlog.000002:9"), Some(Series::BINLOG.at(2 << 40 | 9)));
        assert_eq!(parse("429918007904436226"), Some(Series::TSO.at(429_918_007_904_436_226)));
        let gtid = SourcePosition::of_gtid(&format!("{SERVER}:23")).unwrap();
        assert!(gtid.series.is_gtid() && gtid.number == 23);
        assert_eq!(parse(&format!("{}:1-5:7-23", SERVER.to_uppercase())), Some(gtid));
        assert_ne!(parse(&format!("{SERVER}:tag:23")).unwrap().series, gtid.series);
        for wrong in ["", "0/", "0/123456789", "server:1", &format!("{SERVER}:1-5:tag:7")] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
