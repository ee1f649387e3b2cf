//! Whether an edition can take today's documents, or a new one must be made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What an edition was made for. The texts are only ever compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Describes the root's key, from which each document has its name.
    pub key: String,
    /// Describes the columns that join the tables.
    pub links: String,
    /// By its path, the kind of value that each field holds.
    pub fields: BTreeMap<String, String>,
    /// See [`FollowerSettings::definition`](super::FollowerSettings::definition).
    pub definition: String,
    /// The tables and columns that the properties name, and that are not there.
    pub absent: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayoutChange {
    None,
    /// There are new fields, which are empty in every document so far.
    Grown,
    /// The documents are the same, but are to be kept in another way.
    Redefined,
    /// Documents that were sent are now wrong.
    Broken,
}

impl Layout {
    /// A table or column that has gone, or is now misspelt, if documents would also lose a field. One that has only yet to
    /// come takes nothing away.
    pub fn lost_in<'a>(&self, new: &'a Self) -> Option<&'a String> {
        let loses_field = self.fields.keys().any(|path| !new.fields.contains_key(path));
        new.absent.iter().find(|absent| loses_field && !self.absent.contains(absent))
    }

    pub fn change_to(&self, new: &Self) -> LayoutChange {
        let keeps_fields = self.fields.iter().all(|(path, kind)| new.fields.get(path) == Some(kind));
        if self.key != new.key || self.links != new.links || !keeps_fields {
            LayoutChange::Broken
        } else if self.definition != new.definition {
            LayoutChange::Redefined
        } else if self.fields.len() < new.fields.len() {
            LayoutChange::Grown
        } else {
            LayoutChange::None
        }
    }
}
