//! The rules by which another system follows the tables. Nothing here knows what kind of system that is.
//!
//! | Word | Meaning |
//! |---|---|
//! | follower | What keeps one such system's copy up to date. One controller at a time runs it |
//! | document | A row of the *root* table, with the parent rows and child rows that are *embedded* in it |
//! | watch | A mark on a table, which makes every write to it tell a follower's outbox |
//! | outbox | The keys whose documents readers cannot yet see as they are in the tables |
//! | edition | One copy of all the documents. A rebuild fills a new one, and then shows that to readers |

mod layout;
mod outbox;
mod rebuild;
mod spec;
mod state;

pub use self::layout::{Layout, LayoutChange};
pub use self::outbox::{Entry, MAX_ENTRY_KEYS, Micros, Queue, Watch, choose, share_of_newest};
pub use self::rebuild::{Findings, Rebuild};
pub use self::spec::{DocumentSpec, Embedding, FollowerSettings, Part, Relation, link_index_name};
pub use self::state::{Edition, FollowerEntry, FollowerState, SetAside, Trouble};
