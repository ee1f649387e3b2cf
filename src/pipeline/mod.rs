//! A controller's threads, and all of their I/O. What they do next is decided by the `scheduler`, which they
//! reach through [`Shared`]. `docs/architecture.md` lists them.

mod background;
mod bell;
mod cluster;
mod lag_history;
mod read;
mod reports;
mod shared;
mod spools;
mod threads;
mod write;

pub use self::shared::Shared;
pub use self::threads::Pipeline;
#[cfg(test)]
pub use self::{
    read::topic_lanes::TopicLanes,
    write::{Log, Writer},
};
