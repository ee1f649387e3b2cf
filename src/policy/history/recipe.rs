//! How to make a change of today's shape from one of another: each column, and where its value comes from.

use super::edits::EditKind;
use crate::model::{
    AlterationKind, Column, ColumnType, Effect, Physical, Shape, Suspicion, SuspicionKind, Tablet, Value,
};

#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub outputs: Vec<Output>,
    /// Positions in `outputs`.
    pub key: Vec<usize>,
    pub suspicions: Vec<Suspicion>,
    /// The positions of the change's own columns whose values must be kept nowhere.
    pub erased: Vec<usize>,
    /// The changes must be ignored. See [`EditKind::Rekeyed`].
    pub is_void: bool,
    /// The changes are void, and must not even be archived: their table has been dropped, or a column of their key has.
    pub is_erased: bool,
    /// The change's own columns that a renaming has written over, each with the name that it had.
    displaced: Vec<(String, usize)>,
}

#[derive(Clone, PartialEq)]
pub struct Output {
    pub column: Column,
    /// The first of these that is not NULL gives the value.
    pub inputs: Vec<Input>,
}

#[derive(Clone, PartialEq)]
pub enum Input {
    /// The change's own column at this position.
    Column(usize),
    Constant(ColumnType, Value<'static>),
    /// Another input as this type. A value that cannot be cast is NULL.
    Cast {
        input: Box<Input>,
        to: ColumnType,
    },
}

impl Recipe {
    /// A recipe that leaves the changes as they are.
    pub fn of(shape: &Shape) -> Self {
        let output = |(at, column): (usize, &Column)| Output {
            column: column.clone(),
            inputs: vec![Input::Column(at)],
        };
        Self {
            outputs: shape.columns.iter().enumerate().map(output).collect(),
            key: shape.key.clone(),
            suspicions: Vec::new(),
            erased: Vec::new(),
            is_void: false,
            is_erased: false,
            displaced: Vec::new(),
        }
    }

    /// The shape that the recipe makes of `original`.
    pub fn shape(&self, original: &Shape) -> Shape {
        let fills = original.fills.iter().filter_map(|(own, fill)| {
            let is_from_it = |output: &Output| output.inputs.first() == Some(&Input::Column(*own));
            Some((self.outputs.iter().position(is_from_it)?, fill.clone()))
        });
        Shape {
            table: original.table.clone(),
            origin: original.origin.clone(),
            columns: self.outputs.iter().map(|output| output.column.clone()).collect(),
            key: self.key.clone(),
            fills: fills.collect(),
            ignores_case: original.ignores_case,
            is_archived: original.is_archived,
            shaping: original.shaping.clone(),
            ..Shape::default()
        }
    }

    /// An exact match is preferred, even where case is ignored.
    fn find(&self, name: &str, ignores_case: bool) -> Option<usize> {
        let names = || self.outputs.iter().map(|output| &output.column.name);
        match names().position(|own| own == name) {
            None if ignores_case => names().position(|own| own.eq_ignore_ascii_case(name)),
            exact => exact,
        }
    }

    /// Only MySQL's statements name columns, and its names ignore case.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.find(name, true)
    }

    pub fn alter(&mut self, kind: &AlterationKind, effect: Effect) {
        match kind {
            AlterationKind::Renamed { from, to } => self.rename(from, to, effect),
            AlterationKind::Added { column, ty, fill, is_stated } => {
                let existing = self.find(column, *is_stated);
                let column = existing.map_or(column, |at| &self.outputs[at].column.name);
                if (existing.is_none() || effect == Effect::Replace) && !fill.is_certain {
                    self.suspicions.push(Suspicion::new(column, SuspicionKind::UnknownOlderValues));
                }
                let input = Input::Constant(ty.clone(), fill.value.clone());
                let added = Output { column: Column::new(column, ty.clone()), inputs: vec![input] };
                match existing {
                    Some(at) if self.key.contains(&at) => {}
                    Some(at) if effect == Effect::Replace => self.outputs[at] = added,
                    Some(at) => self.outputs[at].fall_back_on(added),
                    None => self.outputs.push(added),
                }
            }
            AlterationKind::Dropped { .. }
            | AlterationKind::GhostCreated
            | AlterationKind::GhostAltered(_)
            | AlterationKind::GhostSwappedIn => {}
        }
    }

    fn rename(&mut self, from: &str, to: &str, effect: Effect) {
        let replaced = self.position(to).filter(|at| effect == Effect::Replace && !self.key.contains(at));
        if let Some(at) = replaced {
            let own = self.outputs[at].inputs.iter().filter_map(Input::column);
            self.displaced.extend(own.map(|own| (to.to_owned(), own)));
        }
        match (self.position(from), self.position(to)) {
            (Some(from), None) => to.clone_into(&mut self.outputs[from].column.name),
            (Some(from), Some(to)) => self.merge(from, to, effect),
            // The changes are from before the renamed column was added, so they have an earlier one of its name.
            (None, Some(to)) if replaced.is_some() => self.remove(to),
            (None, _) => {}
        }
    }

    /// `shape` is the one that the recipe was made from. `ignores_case` applies to the names of columns.
    pub fn edit(&mut self, kind: &EditKind, shape: &Shape, ignores_case: bool) {
        let find = |name: &str| self.find(name, ignores_case);
        match kind {
            EditKind::TableRenamed { .. } => {}
            // The archive has none of that table's changes, and its files do not say where theirs came from.
            EditKind::TableDropped { origins, .. } => {
                self.is_erased |= !shape.is_archived && origins.contains(&shape.origin);
                self.is_void |= self.is_erased;
            }
            EditKind::Renamed { from, to } => match (find(from), find(to)) {
                (Some(from), Some(to)) if from != to => self.join(from, to),
                (Some(from), _) => self.outputs[from].column.name.clone_from(to),
                (None, _) => {}
            },
            EditKind::Dropped { column } => match find(column) {
                Some(at) if self.key.contains(&at) => self.is_erased |= self.is_void,
                Some(at) => {
                    self.erased.extend(self.outputs[at].inputs.iter().filter_map(Input::column));
                    self.remove(at);
                    self.suspicions.retain(|suspicion| suspicion.column != *column);
                }
                None => {}
            },
            EditKind::Displaced { column } => {
                self.erased
                    .extend(self.displaced.iter().filter(|(name, _)| name == column).map(|(_, at)| at));
            }
            EditKind::Retyped { column, from, to } => {
                let is_old =
                    |at: &usize| !self.key.contains(at) && is_retyped(&self.outputs[*at].column.ty, from, to);
                if let Some(at) = find(column).filter(is_old) {
                    let cast = |input: &Input| Input::Cast { input: Box::new(input.clone()), to: to.clone() };
                    let inputs = self.outputs[at].inputs.iter().map(cast).collect();
                    self.outputs[at] = Output { column: Column::new(column, to.clone()), inputs };
                }
            }
            EditKind::Rekeyed { old_key, .. } => {
                let is_same = |(&at, old): (&usize, &Column)| {
                    find(&old.name) == Some(at)
                        && old.ty.widen_key(&self.outputs[at].column.ty).is_some_and(|ty| ty == old.ty)
                };
                self.is_void |= self.key.len() == old_key.len() && self.key.iter().zip(old_key).all(is_same);
            }
        }
    }

    /// Makes one column of two. A change has a value under only one of the names, and perhaps a default that an
    /// addition has given it under the other.
    fn join(&mut self, from: usize, to: usize) {
        let mut inputs = [self.outputs[from].inputs.clone(), self.outputs[to].inputs.clone()].concat();
        inputs.sort_by_key(|input| input.column().is_none());
        inputs.truncate(inputs.iter().filter_map(Input::column).count() + 1);
        let name = self.outputs[to].column.name.clone();
        self.merge(from, to, Effect::FillNull);
        self.outputs[to - usize::from(from < to)].inputs = inputs;
        self.suspicions.retain(|suspicion| suspicion.column != name);
    }

    /// The output at `from` goes, and gives its values to the one at `to`.
    pub fn merge(&mut self, from: usize, to: usize, effect: Effect) {
        let mut moved = self.outputs[from].clone();
        moved.column.name.clone_from(&self.outputs[to].column.name);
        if effect == Effect::Replace {
            self.outputs[to] = moved;
        } else {
            self.outputs[to].fall_back_on(moved);
        }
        for at in self.key.iter_mut().filter(|at| **at == from) {
            *at = to;
        }
        self.remove(from);
    }

    /// The output must not be part of the key.
    pub fn remove(&mut self, removed: usize) {
        self.outputs.remove(removed);
        for at in self.key.iter_mut().filter(|at| **at > removed) {
            *at -= 1;
        }
    }
}

/// Whether a change whose column has the type `own` is from before that column was retyped.
fn is_retyped(own: &ColumnType, from: &ColumnType, to: &ColumnType) -> bool {
    let takes = |ty: &ColumnType| ty.widen(own).as_ref() == Some(ty);
    // A column of text may have had values of any type, but the new type's own are left as they are.
    !takes(to) && (takes(from) || (from.holds(own) && to.widen(own).is_none()))
}

impl Input {
    /// The position of the change's own column that it reads, if it reads one.
    pub fn column(&self) -> Option<usize> {
        match self {
            Self::Column(at) => Some(*at),
            Self::Constant(..) => None,
            Self::Cast { input, .. } => input.column(),
        }
    }

    fn value<'a>(&'a self, tablet: &'a Tablet, row: usize) -> (&'a ColumnType, Value<'a>) {
        match self {
            Self::Column(at) => (&tablet.shape().columns[*at].ty, tablet.value(*at, row)),
            Self::Constant(ty, value) => (ty, value.borrowed()),
            Self::Cast { input, to } => {
                let (from, value) = input.value(tablet, row);
                (to, to.cast(from, value).unwrap_or(Value::Null))
            }
        }
    }
}

impl Output {
    fn fall_back_on(&mut self, other: Self) {
        self.column.ty = self.column.ty.join(&other.column.ty).unwrap_or(ColumnType::Text);
        self.inputs.extend(other.inputs);
    }

    /// The value in one of a tablet's rows, and the type that it had there. `None` if the change left it out.
    pub fn value<'a>(&'a self, tablet: &'a Tablet, row: usize) -> Option<(&'a ColumnType, Value<'a>)> {
        // Some changes leave out every column that their shape lacks. In all others, such a column is NULL.
        let names_its_columns = tablet.is_missing(tablet.shape().columns.len(), row);
        let mut is_carried = false;
        let mut is_left_out = false;
        for input in &self.inputs {
            match input.column() {
                Some(at) if tablet.is_missing(at, row) => {
                    is_left_out |= !names_its_columns;
                    continue;
                }
                // An earlier change has the value.
                None if is_left_out || (!is_carried && (names_its_columns || self.inputs.len() > 1)) => {
                    continue;
                }
                _ => {}
            }
            let (ty, value) = input.value(tablet, row);
            if value != Value::Null {
                return Some((ty, value));
            }
            is_carried = true;
        }
        (is_carried && !is_left_out).then_some((&self.column.ty, Value::Null))
    }

    /// A value of the type `from` as one of this column's. An archive's file may have widened it for the sake of
    /// another column that once had its name, and that is undone.
    pub fn typed<'a>(&self, from: &ColumnType, value: Value<'a>) -> Value<'a> {
        let ty = &self.column.ty;
        match (ty.physical(), value) {
            (_, value) if ty == from => value,
            (_, value) if ty.holds(from) => ty.converted(from, value),
            (Physical::Int, Value::Float(float)) => Value::Int(float as i64),
            (Physical::Int, Value::Text(text)) => text.parse().map_or(Value::Null, Value::Int),
            (Physical::Float, Value::Text(text)) => text.parse().map_or(Value::Null, Value::Float),
            (_, value) => value,
        }
    }
}
