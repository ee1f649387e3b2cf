//! Puts changes in the shape that their table has today.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::recipe::{Input, Recipe};
use super::{DOCUMENT_KEY, DOCUMENT_KEY_IN_RECORD, Entry, History};
use crate::model::{
    AlterationKind, Change, Column, ColumnType, Effect, ROW_ID, Reach, Shape, Tablet, TabletBuilder, Value,
};

/// Conforms changes to one table.
pub struct Conformer<'a> {
    history: &'a History,
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    key: &'a [usize],
    /// Whether a value that each database would spell as text in its own way counts as left out.
    leaves_out_respelled: bool,
}

/// Some of a tablet's rows, which the same alterations reach.
struct Group {
    recipe: Recipe,
    rows: Vec<usize>,
}

/// What each alteration does to a change, and whether each edit reaches it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Effects {
    of_alterations: Vec<Option<Effect>>,
    of_edits: Vec<bool>,
    is_expired: bool,
}

impl<'a> Conformer<'a> {
    pub fn new(history: &'a History, columns: Vec<Column>, key: &'a [usize]) -> Self {
        let positions = columns.iter().map(|column| column.name.clone()).zip(0..).collect();
        Self { history, columns, positions, key, leaves_out_respelled: false }
    }

    /// For comparing changes with rows that the database may have converted to text by itself.
    pub fn for_comparison(self) -> Self {
        Self { leaves_out_respelled: true, ..self }
    }

    /// The shapes that the tablet's changes have once they are conformed. The table may have to widen to fit them.
    pub fn shapes(&self, tablet: &Tablet) -> Vec<Arc<Shape>> {
        match self.groups(tablet, 0..tablet.rows()) {
            Some(groups) => {
                let recipes = groups.iter().map(|group| &group.recipe).filter(|recipe| !recipe.is_void);
                recipes.map(|recipe| Arc::new(recipe.shape(tablet.shape()))).collect()
            }
            None => vec![tablet.shape().clone()],
        }
    }

    /// The shape with the table's own names for its columns.
    pub fn renamed(&self, shape: &Shape) -> Shape {
        let mut recipe = Recipe::of(shape);
        self.match_names(&mut recipe);
        recipe.shape(shape)
    }

    /// Whether all of the tablet's changes are in the table's shape as they are.
    pub fn is_current(&self, tablet: &Tablet) -> bool {
        self.groups(tablet, 0..tablet.rows()).is_none()
    }

    pub fn conform_all(&self, tablet: &Tablet) -> Vec<Tablet> {
        if self.is_current(tablet) { vec![tablet.clone()] } else { self.conform(tablet, 0..tablet.rows()) }
    }

    /// These rows of the tablet, conformed.
    pub fn conform(&self, tablet: &Tablet, rows: impl Iterator<Item = usize> + Clone) -> Vec<Tablet> {
        let groups = self
            .groups(tablet, rows.clone())
            .unwrap_or_else(|| vec![Group { recipe: Recipe::of(tablet.shape()), rows: rows.collect() }]);
        groups
            .iter()
            .filter(|group| !group.recipe.is_void)
            .filter_map(|group| self.build(tablet, group))
            .collect()
    }

    /// The changes as they were sent, without the values of dropped columns and the rows of dropped tables. `None` if
    /// they have neither.
    pub fn erased(&self, tablet: &Tablet) -> Option<Vec<Tablet>> {
        let groups = self.groups(tablet, 0..tablet.rows())?;
        let mut columns: Vec<&[usize]> = vec![&[]; tablet.rows()];
        let mut is_kept = vec![true; tablet.rows()];
        for Group { recipe, rows } in &groups {
            for &row in rows {
                columns[row] = &recipe.erased;
                is_kept[row] = !recipe.is_erased;
            }
        }
        let has_value = |row: usize| columns[row].iter().any(|&at| tablet.value(at, row) != Value::Null);
        if (0..tablet.rows()).all(|row| is_kept[row] && !has_value(row)) {
            return None;
        }
        let blanked = tablet.blanking(|at, row| columns[row].contains(&at));
        let mut kept = Vec::new();
        let mut first = 0;
        for run in is_kept.chunk_by(bool::eq) {
            if run[0] {
                kept.push(blanked.slice(first, run.len()));
            }
            first += run.len();
        }
        Some(kept)
    }

    /// The type of the table's column of this name, if it has one.
    fn type_of(&self, name: &str) -> Option<&ColumnType> {
        self.positions.get(name).map(|&at| &self.columns[at].ty)
    }

    fn is_edited(&self, tablet: &Tablet) -> bool {
        let expired_ms = self.history.expired_ms;
        (tablet.shape().is_archived && !self.history.excluded.is_empty())
            || self.history.has_edit_for(tablet)
            || (expired_ms > 0 && tablet.versions().any(|version| version.timestamp_ms < expired_ms))
    }

    fn drop_excluded(&self, recipe: &mut Recipe) {
        for at in (0..recipe.outputs.len()).rev() {
            let is_excluded = self.history.excluded.contains(&recipe.outputs[at].column.name);
            if is_excluded && !recipe.key.contains(&at) {
                recipe.remove(at);
            }
        }
    }

    /// `None` if the rows need no change.
    fn groups(&self, tablet: &Tablet, rows: impl Iterator<Item = usize>) -> Option<Vec<Group>> {
        let shape = tablet.shape();
        if shape.columns.is_empty() {
            return None;
        }
        let reaching = self.reaching(tablet);
        if reaching.is_empty() && self.is_named_and_typed_alike(shape) && !self.is_edited(tablet) {
            return None;
        }
        let mut by_effects: BTreeMap<Effects, Vec<usize>> = BTreeMap::new();
        for row in rows {
            let version = tablet.version(row);
            let effect = |(entry, reach): &(&Entry, Reach)| {
                if version.is_restated_since(entry.shown_from) { None } else { reach.effect(version) }
            };
            let effects = Effects {
                of_alterations: reaching.iter().map(effect).collect(),
                of_edits: self.history.edits.iter().map(|edit| edit.reaches(version)).collect(),
                is_expired: version.timestamp_ms < self.history.expired_ms,
            };
            by_effects.entry(effects).or_default().push(row);
        }
        let group = |(effects, rows): (Effects, Vec<usize>)| {
            let mut recipe = Recipe::of(shape);
            for ((entry, _), effect) in reaching.iter().zip(effects.of_alterations) {
                if let Some(effect) = effect {
                    recipe.alter(&entry.alteration.kind, effect);
                }
            }
            for (edit, _) in self.history.edits.iter().zip(effects.of_edits).filter(|(_, reaches)| *reaches) {
                recipe.edit(&edit.kind, shape, self.history.ignores_case);
            }
            recipe.is_void |= effects.is_expired;
            // A decoder leaves excluded columns out by itself.
            if shape.is_archived {
                self.drop_excluded(&mut recipe);
            }
            self.match_names(&mut recipe);
            self.drop_given_up(&mut recipe, tablet, &rows);
            self.match_types(&mut recipe, shape);
            Group { recipe, rows }
        };
        Some(by_effects.into_iter().map(group).collect())
    }

    /// The alterations that would change some of the tablet's rows.
    fn reaching(&self, tablet: &Tablet) -> Vec<(&'a Entry, Reach)> {
        let shape = tablet.shape();
        if self.history.entries.is_empty() {
            return Vec::new();
        }
        let names: HashSet<&str> = shape.columns.iter().map(|column| &*column.name).collect();
        let mut reaching = Vec::new();
        for entry in &self.history.entries {
            let kind = &entry.alteration.kind;
            let Some(&given) = kind.columns().last() else { continue };
            let has_column = names.contains(given);
            // A message that has a required column has its value.
            if has_column && !shape.is_archived && entry.is_from_schema() {
                continue;
            }
            let reach = self.history.reach(entry, has_column);
            let is_renamed = matches!(kind, AlterationKind::Renamed { .. });
            let is_reached = |row: usize| {
                (is_renamed || has_row(tablet, row)) && reach.effect(tablet.version(row)).is_some()
            };
            if (0..tablet.rows()).any(is_reached) {
                reaching.push((entry, reach));
            }
        }
        reaching
    }

    fn is_named_and_typed_alike(&self, shape: &Shape) -> bool {
        let is_alike = |column: &Column| match self.type_of(&column.name) {
            Some(ty) => !needs_converting(&column.ty, ty) && (!shape.is_archived || ty.holds(&column.ty)),
            None => {
                !shape.is_archived && !self.history.ignores_case && !self.history.has_given_up(&column.name)
            }
        };
        let may_respell = (0..shape.key.len()).any(|at| self.history.is_mixed(at))
            || shape.columns.iter().any(|column| {
                self.history
                    .paddings_of(&column.name)
                    .any(|padding| column.fixed_length != Some(padding.length))
            });
        shape.columns.iter().all(is_alike) && !may_respell && !self.misnames_document_key(shape.key_names())
    }

    /// A tombstone calls a MongoDB document's key `id`, and cannot tell by itself that the table has it as `_id`.
    fn misnames_document_key<'n>(&self, key: impl Iterator<Item = &'n str>) -> bool {
        key.eq([DOCUMENT_KEY_IN_RECORD])
            && self.key.iter().map(|&at| &*self.columns[at].name).eq([DOCUMENT_KEY])
    }

    fn match_names(&self, recipe: &mut Recipe) {
        if let [only] = &mut recipe.outputs[..]
            && recipe.key.len() == 1
            && self.misnames_document_key(std::iter::once(&*only.column.name))
        {
            only.column.name = DOCUMENT_KEY.to_owned();
        }
        if self.history.ignores_case {
            self.match_case(recipe);
        }
    }

    /// Spells names as the table does, and merges the columns that differ only in case.
    fn match_case(&self, recipe: &mut Recipe) {
        for output in
            recipe.outputs.iter_mut().filter(|output| !self.positions.contains_key(&output.column.name))
        {
            let name = &mut output.column.name;
            if let Some(own) = self.columns.iter().find(|own| own.name.eq_ignore_ascii_case(name)) {
                name.clone_from(&own.name);
            }
        }
        for at in (0..recipe.outputs.len()).rev() {
            let name = &recipe.outputs[at].column.name;
            let is_same = |other: &str| {
                other == name || (!self.positions.contains_key(name) && other.eq_ignore_ascii_case(name))
            };
            if let Some(first) = recipe.outputs[..at].iter().position(|other| is_same(&other.column.name)) {
                recipe.merge(at, first, Effect::FillNull);
            }
        }
    }

    /// Removes the columns that the table lacks and that are empty in these rows, if the tablet is archived or the
    /// name was given up. An archive's file, or a decoder with no schema, still lists a renamed column's old name for the rows from after the renaming.
    fn drop_given_up(&self, recipe: &mut Recipe, tablet: &Tablet, rows: &[usize]) {
        for at in (0..recipe.outputs.len()).rev() {
            let output = &recipe.outputs[at];
            let name = &output.column.name;
            let is_empty =
                |&row: &usize| output.value(tablet, row).is_none_or(|(_, value)| value == Value::Null);
            if !self.positions.contains_key(name)
                && (tablet.shape().is_archived || self.history.has_given_up(name))
                && !recipe.key.contains(&at)
                && rows.iter().all(is_empty)
            {
                recipe.remove(at);
            }
        }
    }

    fn match_types(&self, recipe: &mut Recipe, shape: &Shape) {
        for (at, output) in recipe.outputs.iter_mut().enumerate() {
            let Some(own) = self.type_of(&output.column.name) else {
                continue;
            };
            let ty = &output.column.ty;
            let was_widened_in_file =
                shape.is_archived && !own.holds(ty) && ty.is_number() && own.is_number();
            if recipe.key.contains(&at) || !(was_widened_in_file || needs_converting(ty, own)) {
                continue;
            }
            output.column = Column::new(&output.column.name, own.clone());
        }
    }

    /// `None` if the group has no rows.
    fn build(&self, tablet: &Tablet, Group { recipe, rows }: &Group) -> Option<Tablet> {
        let original = tablet.shape();
        let key_names: Vec<&str> = original.key_names().collect();
        let mut builder = TabletBuilder::new(Arc::new(recipe.shape(original)));
        for &row in rows {
            let version = tablet.version(row);
            let mut values = Vec::with_capacity(recipe.outputs.len());
            let mut missing = Vec::new();
            for (at, output) in recipe.outputs.iter().enumerate() {
                let is_comparable = |from: &ColumnType| {
                    !self.leaves_out_respelled
                        || output.column.ty != ColumnType::Text
                        || from.has_one_spelling()
                };
                let Some((from, value)) = output.value(tablet, row).filter(|(from, _)| is_comparable(from))
                else {
                    values.push(Value::Null);
                    missing.push(at);
                    continue;
                };
                let own = output.inputs.first().and_then(Input::column);
                let name = own.map_or(&output.column.name, |own| &original.columns[own].name);
                let in_key = recipe.key.iter().position(|key| *key == at);
                values.push(output.typed(from, self.history.respelled(value, name, in_key, version)));
            }
            if tablet.is_missing(original.columns.len(), row) {
                missing.push(values.len());
            }
            let link = tablet.link(row).map(|link| self.history.respelled_key(&link, &key_names, version));
            builder.push(&Change {
                op: tablet.op(row),
                version,
                values: &values,
                missing: &missing,
                link: link.as_ref(),
            });
        }
        // What the archive holds was suspected when it was first written, and may have been acknowledged since.
        let has_values = !original.is_archived && rows.iter().any(|&row| has_row(tablet, row));
        let raised = if has_values { &recipe.suspicions[..] } else { &[] };
        Some(builder.finish()?.suspecting(raised.iter().chain(tablet.suspicions()).cloned()))
    }
}

/// Whether a change has values beyond its key. Where there is no key, a delete has its whole row.
fn has_row(tablet: &Tablet, row: usize) -> bool {
    !tablet.op(row).is_removal() || tablet.shape().key_names().eq([ROW_ID])
}

/// Whether a column of the type `to` holds these values only once they are converted. The write path itself
/// widens them as far as [`ColumnType::widen`] goes.
fn needs_converting(from: &ColumnType, to: &ColumnType) -> bool {
    from != to && to.widen(from).is_none() && to.holds(from)
}
