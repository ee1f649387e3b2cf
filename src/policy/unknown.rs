//! Fields that a newer release has added to a stored entry.

use serde::{Deserialize, Serialize};

/// An entry is read, changed and written back whole. With this flattened into it, the fields that this
/// release does not know are written back too.
///
/// Each kind of entry that is rewritten has one, and so do the larger structs inside it. Small values such as
/// a `Notice`, a `Stamp` or a `Segment` have none, so they must never gain a field. Release 0.1 has none at
/// all: state that must outlast a run beside it belongs in a new table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UnknownFields(serde_json::Map<String, serde_json::Value>);
