//! What a table and its columns were called before they were renamed or dropped.

use super::edits::EditKind;
use super::stored::History;
use crate::model::{AlterationKind, Column, FormerColumns};

impl History {
    /// The present name is among them if the table has been given it back.
    pub fn former_table_names(&self) -> impl Iterator<Item = &str> {
        self.edits.iter().filter_map(|edit| match &edit.kind {
            EditKind::TableRenamed { from } => Some(from.as_str()),
            _ => None,
        })
    }

    pub fn dropped_columns(&self) -> impl Iterator<Item = &str> {
        self.edits.iter().filter_map(|edit| match &edit.kind {
            EditKind::Dropped { column } => Some(column.as_str()),
            _ => None,
        })
    }

    /// `columns` are the table's. A name that has passed to another of them is no longer the first one's.
    pub fn former_columns(&self, columns: &[Column]) -> FormerColumns {
        let names = |column: &Column| {
            let is_free =
                |name: &&str| *name == column.name || columns.iter().all(|other| other.name != *name);
            let names = self.all_names_of(&column.name);
            (names.len() > 1).then(|| names.into_iter().filter(is_free).map(String::from).collect())
        };
        FormerColumns {
            aliases: columns.iter().filter_map(names).collect(),
            dropped: self.dropped_columns().map(String::from).collect(),
        }
    }

    /// The table's name for a column that the source has today. `None` if it has been dropped.
    pub fn present_name<'a>(&'a self, mut name: &'a str) -> Option<&'a str> {
        for edit in self.edits.iter().filter(|edit| edit.until.is_none()) {
            match &edit.kind {
                EditKind::Renamed { from, to } if from == name => name = to,
                EditKind::Dropped { column } if column == name => return None,
                _ => {}
            }
        }
        Some(name)
    }

    /// The names under which changes may bring one of the table's columns: its own, and those that edits took from it.
    pub fn names_of<'a>(&'a self, column: &'a str) -> Vec<&'a str> {
        let mut names = vec![column];
        for edit in self.edits.iter().rev().filter(|edit| edit.until.is_none()) {
            if let EditKind::Renamed { from, to } = &edit.kind
                && names.contains(&to.as_str())
            {
                names.push(from);
            }
        }
        names
    }

    /// What [`Self::names_of`] gives, and then the names that statements took from the column, newest first.
    pub fn all_names_of<'a>(&'a self, column: &'a str) -> Vec<&'a str> {
        let mut names = self.names_of(column);
        for alteration in self.alterations().rev() {
            if let AlterationKind::Renamed { from, to } = &alteration.kind
                && names.contains(&to.as_str())
            {
                names.push(from);
            }
        }
        names
    }

    /// Whether a statement has renamed a column that had this name.
    pub(super) fn has_given_up(&self, name: &str) -> bool {
        self.alterations()
            .any(|known| matches!(&known.kind, AlterationKind::Renamed { from, .. } if from == name))
    }
}
