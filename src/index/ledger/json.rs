//! Entries as the JSON in which they are stored.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::index::sql::Row;
use crate::model::{Error, Result, Value};

pub fn to_json(entry: &impl Serialize) -> Value<'static> {
    serde_json::to_string(entry).expect("the maps in an entry have only strings and numbers for keys").into()
}

pub fn from_json<T: DeserializeOwned>(cell: &Value<'_>) -> Result<T> {
    serde_json::from_str(cell.as_text().unwrap_or_default()).map_err(unreadable)
}

/// Reads the first cell of each row.
pub fn all_from_json<T: DeserializeOwned>(rows: &[Row]) -> Result<Vec<T>> {
    rows.iter().map(|row| from_json(&row[0])).collect()
}

/// An unreadable entry is not reported as damage. That would also stop the topic for a newer release, which may be
/// able to read the entry.
pub fn unreadable(why: impl fmt::Display) -> Error {
    Error::conflict(
        format!("the ledger has an entry that this release cannot read: {why}"),
        "If a newer release of Freshet has used this index, run that release. If not, restore the index from a backup",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::index::table::Table;
    use crate::policy::archive::manifest::Archived;
    use crate::policy::ledger::dead_letter::LetterEntry;
    use crate::policy::ledger::partition::PartitionLedger;
    use crate::policy::ledger::topic::TopicLedger;

    /// Adds a field to the object at each of the `places`, and checks that all of them are written back.
    fn assert_kept<T: Serialize + DeserializeOwned>(mut stored: Json, places: &[&str]) {
        let added = json!({"list": [1, "two", null], "big": u64::MAX});
        for place in places {
            stored.pointer_mut(place).unwrap()["added"] = added.clone();
        }
        let entry: T = from_json(&stored.to_string().into()).unwrap();
        let rewritten: Json = from_json(&to_json(&entry)).unwrap();
        for place in places {
            assert_eq!(rewritten.pointer(place).unwrap()["added"], added, "{place} in {rewritten}");
        }
    }

    #[test]
    fn fields_of_a_newer_release_survive_a_rewrite() {
        assert_kept::<TopicLedger>(
            json!({"log": 2, "split": {"first_child": 1, "parent_ends": [5]}, "cursor": {"next": {"0": 3}}}),
            &["", "/split", "/cursor"],
        );
        assert_kept::<PartitionLedger>(json!({"epoch": 3, "gaps": [{"next": 4}]}), &["", "/gaps/0"]);
        assert_kept::<Archived>(json!({"log": 2, "files": [{"rows": 1}]}), &["", "/files/0"]);
        assert_kept::<Table>(
            json!({
                "columns": [{"name": "a", "sql_name": "a", "ty": "text", "sql_type": "text", "is_adopted": false}],
                "indexes": {"by_a": {"sql_name": "t_by_a_idx", "columns": ["a"]}},
            }),
            &["", "/columns/0", "/indexes/by_a"],
        );
        assert_kept::<LetterEntry>(
            json!({
                "partition": 0, "offset": 1, "timestamp_ms": 2, "cause": "", "remedy": "", "fate": "pending",
                "copy": {"topic": "dead", "partition": 0, "offset": 0},
            }),
            &[""],
        );
    }

    #[test]
    fn a_value_that_this_release_does_not_know_points_to_a_newer_one() {
        let error = from_json::<TopicLedger>(&r#"{"listing": "mirrored"}"#.into()).unwrap_err();
        assert!(error.cause.contains("mirrored") && error.remedy.contains("newer release"), "{error}");
    }
}
