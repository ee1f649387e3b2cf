//! Decides what a controller does next. It has no I/O, clock, lock or logging.
//!
//! The threads of `pipeline` tell the [`Scheduler`] what has happened with an [`Event`], and ask it for a
//! [`Job`] or for the lanes to read. Every call is given the time. What the caller must do afterwards, such
//! as waking a thread or logging, is collected as `Effects`. So the same code runs under real threads and
//! in the seeded simulation.
//!
//! One rule keeps it simple: after any change to a topic, everything that follows from the topic's state is
//! worked out again in one place, `Scheduler::refresh`. No event has to remember whom to wake.

mod activity;
mod admission;
mod agenda;
mod batch;
mod caught_up;
mod complete;
mod controller;
mod due;
mod effects;
mod event;
mod group;
mod hand_out;
mod indexes;
mod job;
mod jump;
mod lanes;
mod machine;
mod member;
mod memory;
mod news;
mod now;
mod outage;
mod partition;
mod queue;
mod topic;
mod topic_lanes;
mod view;
mod window;

pub use self::activity::{Activity, JobKind, PEEKERS, Worker};
pub use self::batch::Chunk;
pub use self::controller::{ControllerState, Phase};
pub use self::effects::{Report, Thread};
pub use self::event::{Event, KafkaTopic};
pub use self::job::{
    CutOutcome, CutPart, CutWrite, Detail, Job, JumpCheck, Next, Outcome, Peeked, Task, Write,
};
pub use self::lanes::{LanePlan, LaneRange, ReaderId};
pub use self::machine::Scheduler;
pub use self::now::Now;
pub use self::partition::End;
pub use self::queue::Generation;
pub use self::view::{GroupSample, Position, TopicSample, Unregistered, View, not_drained};
pub use self::window::WindowSample;

#[cfg(test)]
pub use self::{controller::Tuning, lanes::ReaderNews};

#[cfg(test)]
pub mod tests;
