//! The account of a group of topics that are applied in whole transactions. `policy::cut` moves it.

mod progress;
mod reached;
mod reason;
mod standing;
mod trust;

pub use self::progress::Progress;
pub use self::reached::Reached;
pub use self::reason::{Reason, reasons};
pub use self::standing::{GroupEntry, Standing, TopicPlace};
