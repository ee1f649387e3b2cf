//! Which changes a table's edits affect, and which changes show that an edit must end.

use super::edits::{Edit, EditKind};
use super::recipe::Recipe;
use super::stored::History;
use crate::model::{ColumnType, Millis, Shape, Tablet, Value, Version};

impl History {
    /// Whether a change of this shape must be ignored. See [`EditKind::Rekeyed`].
    pub fn is_void(&self, shape: &Shape, change: Version) -> bool {
        if change.timestamp_ms < self.expired_ms {
            return true;
        }
        if !self.has_been_rekeyed() {
            return false;
        }
        let mut recipe = Recipe::of(shape);
        for edit in self.edits.iter().filter(|edit| edit.reaches(change)) {
            recipe.edit(&edit.kind, shape, self.ignores_case);
        }
        recipe.is_void
    }

    /// Whether any edit does something to any of these changes.
    pub(super) fn has_edit_for(&self, tablet: &Tablet) -> bool {
        self.edits.iter().any(|edit| {
            let untouched = Recipe::of(tablet.shape());
            let mut recipe = untouched.clone();
            recipe.edit(&edit.kind, tablet.shape(), self.ignores_case);
            recipe != untouched && edit.reaches_any(tablet)
        })
    }

    /// Whether these changes are to a new source table, which has taken the name that this one had before a renaming.
    pub fn is_from_namesake(&self, tablet: &Tablet) -> bool {
        self.edits.iter().any(|edit| {
            let (EditKind::TableRenamed { from }, Some(renamed)) = (&edit.kind, edit.until) else {
                return false;
            };
            let is_later = |change: Version| {
                !change.is_restated() && change.supersedes(&renamed) && !renamed.is_later_at_source(&change)
            };
            *from != tablet.shape().table
                && !tablet.shape().is_archived
                && tablet.shape().origin.table_names().contains(from)
                && tablet.versions().any(is_later)
        })
    }

    /// Enters a column's change of type. If an earlier change of its type would lose values that the new type holds,
    /// that edit is ended. Returns whether any was.
    pub fn retype(&mut self, column: &str, from: &ColumnType, to: &ColumnType, now: Millis) -> bool {
        let names: Vec<String> = self.names_of(column).into_iter().map(String::from).collect();
        let mut old_types = vec![from.clone()];
        for edit in self.edits.iter_mut().filter(|edit| edit.until.is_none()) {
            if let EditKind::Retyped { column, from, to: between } = &edit.kind
                && names.contains(column)
                && !between.holds(to)
            {
                old_types.push(from.clone());
                edit.until = Some(Version { timestamp_ms: now, ..Version::OLDEST });
            }
        }
        for from in old_types.iter().filter(|from| !to.holds(from)) {
            self.edit(
                EditKind::Retyped { column: column.to_owned(), from: from.clone(), to: to.clone() },
                now,
            );
        }
        old_types.len() > 1
    }

    /// The position of the first edit that must end because of these changes, and the change at which it ends.
    ///
    /// A column's edit ends at the first change that would lose a value by it. The source has then given a renamed
    /// column's name to another, or gone back to a retyped column's type. A table's renaming ends at the first change
    /// that the source itself sends under the new name.
    pub fn outlived_edit(&self, tablet: &Tablet) -> Option<(usize, Version)> {
        if self.edits.is_empty() || tablet.shape().is_archived {
            return None;
        }
        let mut recipe = Recipe::of(tablet.shape());
        for (at, edit) in self.edits.iter().enumerate() {
            if matches!(edit.kind, EditKind::TableRenamed { .. })
                && edit.until.is_none()
                && self.has_new_name(tablet)
            {
                return Some((at, tablet.version(0)));
            }
            let before = recipe.clone();
            if edit.reaches_any(tablet) {
                recipe.edit(&edit.kind, tablet.shape(), self.ignores_case);
            }
            if recipe == before {
                continue;
            }
            let losing = (0..tablet.rows()).filter(|&row| loses_value(edit, &before, &recipe, tablet, row));
            let versions = losing.map(|row| tablet.version(row)).filter(|version| edit.reaches(*version));
            if let Some(first) = versions.reduce(|a, b| if a.supersedes(&b) { b } else { a }) {
                return Some((at, first));
            }
        }
        None
    }

    /// Whether the source calls the table what a renaming has newly called it.
    fn has_new_name(&self, tablet: &Tablet) -> bool {
        let Shape { table, origin, .. } = &**tablet.shape();
        origin.table_names().contains(table) && self.former_table_names().all(|former| former != table)
    }

    /// Ends an edit at a change. Returns the columns that it concerned.
    pub fn end_edit(&mut self, at: usize, until: Version) -> Vec<String> {
        self.edits[at].until = Some(until);
        match &self.edits[at].kind {
            EditKind::Renamed { from, to } => vec![from.clone(), to.clone()],
            EditKind::Retyped { column, .. } => vec![column.clone()],
            _ => Vec::new(),
        }
    }
}

fn loses_value(edit: &Edit, before: &Recipe, after: &Recipe, tablet: &Tablet, row: usize) -> bool {
    let has_value = |recipe: &Recipe, name: &str| {
        let value = recipe.position(name).and_then(|at| recipe.outputs[at].value(tablet, row));
        value.is_some_and(|(_, value)| value != Value::Null)
    };
    match &edit.kind {
        EditKind::Renamed { from, to } => {
            // With no schema, a decoder keeps every name that it has seen, so only two values prove two columns.
            let is_listed = |at: usize| !before.outputs[at].column.is_inferred;
            let has_both = after.outputs.len() < before.outputs.len();
            has_both
                && has_value(before, from)
                && (has_value(before, to) || before.position(to).is_some_and(is_listed))
        }
        // An older value that cannot be cast has been corrected at the source since, or was given up by the edit.
        EditKind::Retyped { column, .. } => {
            tablet.version(row).timestamp_ms > edit.made_ms
                && has_value(before, column)
                && !has_value(after, column)
        }
        _ => false,
    }
}
