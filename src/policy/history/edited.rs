//! What a table's edits say about shapes, and where changes show that an edit has had its time.

use super::edits::{Edit, EditKind};
use super::recipe::Recipe;
use super::stored::History;
use crate::model::{Shape, Tablet, Value, Version};

impl History {
    /// What the chosen edits make of a shape.
    pub(super) fn edited(&self, shape: &Shape, is_chosen: impl Fn(&Edit) -> bool) -> Recipe {
        let mut recipe = Recipe::of(shape);
        for edit in self.edits.iter().filter(|edit| is_chosen(edit)) {
            recipe.edit(&edit.kind, self.ignores_case);
        }
        recipe
    }

    /// Whether a change of this shape has no say in the table. See [`EditKind::Rekeyed`].
    pub fn is_void(&self, shape: &Shape, change: Version) -> bool {
        self.has_been_rekeyed() && self.edited(shape, |edit| edit.reaches(change)).is_void
    }

    /// The first edit that would lose a value of these changes, with the first change that has one. The source has
    /// then given a renamed column's name to another, or gone back to a retyped column's type.
    pub fn outlived_edit(&self, tablet: &Tablet) -> Option<(usize, Version)> {
        if self.edits.is_empty() || tablet.shape().is_archived {
            return None;
        }
        let mut recipe = Recipe::of(tablet.shape());
        for (at, edit) in self.edits.iter().enumerate() {
            let before = recipe.clone();
            if (0..tablet.rows()).any(|row| edit.reaches(tablet.version(row))) {
                recipe.edit(&edit.kind, self.ignores_case);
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
