//! What a note knows about each column of a row. This is part of a note's stored format, so fields and variants keep
//! their order.

use serde::{Deserialize, Serialize};

use crate::model::{Key, Value, Version};

/// A cell for each column, and a last one that stands for every column yet to be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(usize, Cell)>", into = "Vec<(usize, Cell)>")]
pub struct Life(pub Vec<Cell>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// The newest change that spoke for this column.
    pub version: Option<Version>,
    pub content: Content,
    /// Set if that change was a key change that left the column out.
    pub inherits: Option<Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Content {
    #[default]
    Unknown,
    /// Whatever the table holds. Large unchanged values are thus neither read nor rewritten.
    Stored,
    Value(Value<'static>),
}

impl Life {
    /// Takes a change's values, in each column that no newer change has spoken for. `value` gives `None` for a column
    /// that the change left out. Such a column stays as it is, unless the row came from the key `moved_from`.
    pub fn offer<'a>(
        &mut self,
        version: Version,
        moved_from: Option<&Key>,
        value: impl Fn(usize) -> Option<Value<'a>>,
    ) {
        for (column, cell) in self.0.iter_mut().enumerate() {
            if !version.supersedes_any(cell.version) {
                continue;
            }
            if let Some(value) = value(column) {
                *cell = Cell::new(version, Content::Value(value.into_owned()));
            } else if let Some(old_key) = moved_from {
                *cell = Cell { inherits: Some(old_key.clone()), ..Cell::new(version, Content::Unknown) };
            }
        }
    }

    /// Puts this content in each column that no newer change has spoken for.
    pub fn offer_all(&mut self, version: Version, content: &Content) {
        for cell in self.0.iter_mut().filter(|cell| version.supersedes_any(cell.version)) {
            *cell = Cell::new(version, content.clone());
        }
    }
}

impl Cell {
    fn new(version: Version, content: Content) -> Self {
        Self { version: Some(version), content, inherits: None }
    }

    pub fn has_value(&self) -> bool {
        !matches!(self.content, Content::Unknown | Content::Value(Value::Null))
    }
}

/// Stored as runs of equal cells, so a delete marker is one run however wide its table.
impl From<Life> for Vec<(usize, Cell)> {
    fn from(life: Life) -> Self {
        life.0.chunk_by(|a, b| a == b).map(|run| (run.len(), run[0].clone())).collect()
    }
}

impl From<Vec<(usize, Cell)>> for Life {
    fn from(runs: Vec<(usize, Cell)>) -> Self {
        Self(runs.into_iter().flat_map(|(length, cell)| std::iter::repeat_n(cell, length)).collect())
    }
}
