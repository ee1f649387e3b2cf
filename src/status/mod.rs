//! The status report: what `freshet status` prints, `/status` serves and the sampler measures.

mod attention;
mod group;
mod report;
mod search;
mod table;
mod topic;

pub use self::attention::{Attention, Summary};
pub use self::group::GroupStatus;
pub use self::report::{MemoryStatus, Status, TopicMemory};
pub use self::search::SearchStatus;
pub use self::table::{SuspectColumn, TableStatus};
pub use self::topic::{Clock, LOST_REMEDY, PartitionStatus, TopicStatus};
