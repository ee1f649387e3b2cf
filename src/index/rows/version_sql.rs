//! Conditions on a row's version, for statements that touch many rows at once.

use crate::index::sql::Dialect;
use crate::index::table::VERSION;
use crate::model::{ColumnType, Leeway, Millis, Reach, SourceTag, TopicNumber, Version};

/// The numbers in `substr` are places in [`Version::to_bytes`], counted from 1: the source's position is at 9, the
/// topic and the partition at 17, and the row with its tag at 33.
///
/// Each condition is NULL for a row that Freshet did not write, unless it says otherwise.
pub struct VersionSql(pub &'static dyn Dialect);

impl VersionSql {
    fn bytes(&self, bytes: &[u8]) -> String {
        let ty = ColumnType::Bytes;
        format!("CAST({} AS {})", self.0.literal(&ty, bytes.into()), self.0.sql_type(&ty))
    }

    /// True for a row that Freshet did not write.
    pub fn is_older_than(&self, version: Version) -> String {
        Version::supersedes_sql(&self.bytes(&version.to_bytes()), VERSION)
    }

    fn is_dated_before(&self, ms: Millis) -> String {
        format!("{VERSION} < {}", self.bytes(&ms.to_be_bytes()))
    }

    pub fn is_from(&self, topic: TopicNumber) -> String {
        format!("substr({VERSION}, 17, 4) = {}", self.bytes(&topic.0.to_be_bytes()))
    }

    pub fn is_in_another_partition(&self, version: Version) -> String {
        format!("substr({VERSION}, 17, 8) <> {}", self.bytes(&version.to_bytes()[16..24]))
    }

    /// See [`Version::is_later_at_source`]. `version` must have a position.
    pub fn is_later_at_source(&self, version: Version) -> String {
        format!("substr({VERSION}, 9, 8) > {}", self.bytes(&(version.position | 1).to_be_bytes()))
    }

    pub fn has_source(&self, tag: SourceTag) -> String {
        let [first, last] =
            [tag.0, tag.0 + (SourceTag::MAX_ROWS - 1)].map(|row| self.bytes(&row.to_be_bytes()));
        format!("substr({VERSION}, 33) BETWEEN {first} AND {last}")
    }

    /// True for a row that Freshet did not write.
    pub fn has_no_source(&self) -> String {
        format!(
            "({VERSION} IS NULL OR substr({VERSION}, 33) < {})",
            self.bytes(&SourceTag::MARK.to_be_bytes())
        )
    }

    /// Whether [`Reach::effect`] gives any effect. It is never NULL.
    pub fn is_reached(&self, reach: &Reach) -> String {
        let mut condition = self.is_older_than(reach.at);
        if reach.leeway == Leeway::BeforeAndAfter {
            let is_soon = self.is_dated_before(reach.stragglers_before_ms());
            condition =
                format!("({condition} OR ({} AND {is_soon}))", self.is_in_another_partition(reach.at));
        }
        if let Some(tag) = reach.at.source() {
            condition += &format!(" AND ({} OR {})", self.has_no_source(), self.has_source(tag));
        }
        if let Some(after) = reach.after {
            condition += &format!(" AND NOT {}", self.is_older_than(after));
        }
        format!("({condition})")
    }

    /// For a row that [`Self::is_reached`], whether the alteration replaces its value, and does not just fill a NULL.
    pub fn is_replaced(&self, reach: &Reach) -> String {
        if !reach.may_replace {
            return "(1 = 0)".to_owned();
        }
        if reach.leeway == Leeway::None {
            return format!("(NOT {})", self.is_dated_before(1));
        }
        let is_long_before = self.is_dated_before(reach.sure_before_ms());
        format!("(NOT {} OR {is_long_before})", self.is_in_another_partition(reach.at))
    }
}
