//! The account of a group of topics that are applied in whole transactions. `policy::cut` moves it.

mod progress;
mod reason;
mod standing;
mod truncates;
mod trust;

pub use self::progress::{Progress, Reached};
pub use self::reason::{Reason, reasons};
pub use self::standing::{GroupEntry, Standing, TopicPlace};
