//! Keeps another system's copy of the tables up to date. `policy::follow` has the words. What is particular to that
//! system is behind [`Target`].
//!
//! The tables have settled the order of changes, so a follower never sends a change. It takes keys from its outbox,
//! reads their documents as they are now, and sends those whole. So anything may be sent twice, and in any order.
//!
//! | Part | Job |
//! |---|---|
//! | `lease` | Being the one owner, and versions that rise from one owner to the next |
//! | `editions` | Beginning a rebuild when one is needed, and showing it to readers when it is filled |
//! | `intake`, `scan` | Choosing the next *round* of keys, from the outbox and from the table that fills an edition |
//! | `dependants` | Turning a parent's change into those of very many documents, in the background |
//! | `delivery` | Sending one `parcel` of documents while the next is read |
//! | `refusals` | Setting aside the documents that are refused |
//! | `publisher` | Making what has been sent readable, in the background |
//! | `term` | Those together, for as long as this is the owner |
//! | `follower` | Trying again for ever, and saying why |
//! | `goal` | Whether what the tables have is readable |

mod batches;
mod delivery;
mod dependants;
mod editions;
mod follower;
mod goal;
mod intake;
mod lease;
mod parcel;
mod publisher;
mod refusals;
mod round;
mod route;
mod scan;
mod snapshot;
mod target;
mod term;

pub use self::batches::{Batch, Batches};
pub use self::follower::Follower;
pub use self::goal::Goal;
pub use self::lease::Owner;
pub use self::snapshot::read_joined;
pub use self::target::{Arrangement, Outcome, Target};
