//! How to make a change of today's shape from one of another: each column, and where its value comes from.

use crate::model::{
    AlterationKind, Column, ColumnType, Effect, Physical, Shape, Suspicion, SuspicionKind, Tablet, Value,
};

#[derive(Clone, PartialEq)]
pub struct Recipe {
    pub outputs: Vec<Output>,
    /// Positions in `outputs`.
    pub key: Vec<usize>,
    pub suspicions: Vec<Suspicion>,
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
}

impl Recipe {
    /// It leaves the changes as they are.
    pub fn of(shape: &Shape) -> Self {
        let output = |(at, column): (usize, &Column)| Output {
            column: column.clone(),
            inputs: vec![Input::Column(at)],
        };
        Self {
            outputs: shape.columns.iter().enumerate().map(output).collect(),
            key: shape.key.clone(),
            suspicions: Vec::new(),
        }
    }

    /// The shape that it makes of `original`.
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
        }
    }

    /// Only MySQL's statements name columns, and its names ignore case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.outputs.iter().position(|output| output.column.name == name);
        exact.or_else(|| self.outputs.iter().position(|output| output.column.name.eq_ignore_ascii_case(name)))
    }

    pub fn alter(&mut self, kind: &AlterationKind, effect: Effect) {
        match kind {
            AlterationKind::Renamed { from, to } => match (self.position(from), self.position(to)) {
                (Some(from), None) => self.outputs[from].column.name.clone_from(to),
                (Some(from), Some(to)) => self.merge(from, to, effect),
                // The changes are from before the renamed column was added, so they have an earlier one of its name.
                (None, Some(to)) if effect == Effect::Replace && !self.key.contains(&to) => self.remove(to),
                (None, _) => {}
            },
            AlterationKind::Added { column, ty, fill, is_stated } => {
                let exact = self.outputs.iter().position(|output| output.column.name == *column);
                let existing = if *is_stated { self.position(column) } else { exact };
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

    /// It must not be of the key.
    pub fn remove(&mut self, removed: usize) {
        self.outputs.remove(removed);
        for at in self.key.iter_mut().filter(|at| **at > removed) {
            *at -= 1;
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
        let columns = &tablet.shape().columns;
        let mut is_carried = false;
        for input in &self.inputs {
            let (ty, value) = match input {
                Input::Column(at) if tablet.is_missing(*at, row) => continue,
                Input::Column(at) => (&columns[*at].ty, tablet.value(*at, row)),
                // A change that speaks only for its own columns leaves this one to an earlier change.
                Input::Constant(..) if !is_carried && tablet.is_missing(columns.len(), row) => continue,
                Input::Constant(..) if !is_carried && self.inputs.len() > 1 => continue,
                Input::Constant(ty, value) => (ty, value.borrowed()),
            };
            if value != Value::Null {
                return Some((ty, value));
            }
            is_carried = true;
        }
        is_carried.then_some((&self.column.ty, Value::Null))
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
