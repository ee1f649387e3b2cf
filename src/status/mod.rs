//! The status report: what `freshet status` prints, `/status` serves and the sampler measures.

mod attention;
mod group;
mod report;
mod search;

pub use self::attention::{Attention, Summary};
pub use self::group::GroupStatus;
pub use self::report::{
    Clock, LOST_REMEDY, MemoryStatus, PartitionStatus, Status, SuspectColumn, TableStatus, TopicMemory,
    TopicStatus,
};
pub use self::search::SearchStatus;
