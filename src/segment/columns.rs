//! What a segment file holds: the table's columns, and Freshet's own. This is a stored format.

use std::sync::{Arc, LazyLock};

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use super::unreadable;
use crate::model::temporal::{INFINITY, NEG_INFINITY};
use crate::model::{
    Cells, CellsBuilder, Change, Column, ColumnType, Key, Op, Result, Shape, Tablet, TabletBuilder,
    TopicNumber, Value, Version,
};
use crate::policy::archive::manifest::FORMAT;

/// The key of a [`Heading`] in Parquet's own metadata.
pub const HEADING: &str = "freshet";
pub const TIMESTAMP: &str = "_freshet_timestamp_ms";
pub const BYTES: &str = "_freshet_bytes";
const OPS: [(Op, &str); 4] = [(Op::Create, "c"), (Op::Update, "u"), (Op::Delete, "d"), (Op::Truncate, "t")];

pub static OWN: LazyLock<[Column; 11]> = LazyLock::new(|| {
    use ColumnType::{Bytes, Int64, Text};
    [
        ("_freshet_partition", Int64),
        ("_freshet_offset", Int64),
        ("_freshet_op", Text),
        ("_freshet_row", Int64),
        (TIMESTAMP, Int64),
        ("_freshet_position", Int64),
        ("_freshet_log", Int64),
        // These two name columns, as a JSON array, so that they hold in a file of any width: those that
        // the change left out, or else the only ones that it carried.
        ("_freshet_missing", Text),
        ("_freshet_only", Text),
        ("_freshet_link", Bytes),
        // The length of the row's strings, by which a reader plans its memory before it reads them.
        (BYTES, Int64),
    ]
    .map(|(name, ty)| Column { name: name.into(), ty })
});

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    pub format: u32,
    pub table: String,
    pub columns: Vec<Column>,
    /// Empty if the file holds only truncates.
    pub key: Vec<String>,
}

impl Heading {
    pub fn new(table: &str) -> Self {
        Self { format: FORMAT, table: table.to_owned(), columns: Vec::new(), key: Vec::new() }
    }

    /// The index has taken all of these, so their types widen and their keys agree.
    pub fn absorb(&mut self, columns: &[Column], key: Vec<String>) -> Result<()> {
        for (guess, column) in columns.iter().enumerate() {
            let in_place =
                self.columns.get(guess).is_some_and(|known| known.name == column.name).then_some(guess);
            match in_place.or_else(|| self.position(&column.name)).map(|at| &mut self.columns[at]) {
                None => self.columns.push(column.clone()),
                Some(known) => {
                    let clash = || {
                        unreadable(format!("column {} is both {} and {}", column.name, known.ty, column.ty))
                    };
                    known.ty = known.ty.widen(&column.ty).ok_or_else(clash)?;
                }
            }
        }
        if self.key.is_empty() {
            self.key = key;
        }
        Ok(())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}

/// What a row costs in a tablet of this width, apart from its strings.
pub fn fixed_bytes(columns: usize) -> usize {
    Version::BYTES + 9 + 8 * columns
}

/// Parquet has no infinities, so they are the ends of the range, as DuckDB has them.
pub fn to_stored(time: i64, max: i64) -> i64 {
    time.clamp(-max, max)
}

pub fn from_stored(time: i64, max: i64) -> i64 {
    match time {
        _ if time == max => INFINITY,
        _ if time == -max => NEG_INFINITY,
        finite => finite,
    }
}

/// Freshet's own columns for a tablet's rows.
pub fn own_columns(tablet: &Tablet) -> Vec<ArrayRef> {
    let mut builders = OWN.each_ref().map(|column| CellsBuilder::new(column.ty.physical()));
    let columns = &tablet.shape().columns;
    let mut string_bytes = vec![0; tablet.rows()];
    (0..columns.len()).for_each(|at| tablet.cells(at).add_lengths(&mut string_bytes));
    let mut last_mask: (&[u8], String) = (&[], String::new());
    for (row, string_bytes) in string_bytes.into_iter().enumerate() {
        let (version, is_open) = (tablet.version(row), tablet.is_missing(columns.len(), row));
        if tablet.is_partial(row) && tablet.mask(row) != last_mask.0 {
            let named = columns.iter().enumerate().filter(|(at, _)| tablet.is_missing(*at, row) != is_open);
            let names = serde_json::Value::from_iter(named.map(|(_, column)| column.name.as_str()));
            last_mask = (tablet.mask(row), names.to_string());
        }
        let mask = if tablet.is_partial(row) { last_mask.1.as_str() } else { "" };
        let names = |wanted: bool| if wanted && !mask.is_empty() { mask.into() } else { Value::Null };
        let link = tablet.link(row);
        let values = [
            i64::from(version.partition).into(),
            (version.offset as i64).into(),
            OPS[tablet.op(row) as usize].1.into(),
            i64::from(version.row).into(),
            version.timestamp_ms.into(),
            (version.position as i64).into(),
            i64::from(version.log.0).into(),
            names(!is_open),
            names(is_open),
            link.as_ref().map_or(Value::Null, |link| link.as_bytes().into()),
            ((string_bytes + mask.len()) as i64).into(),
        ];
        builders.iter_mut().zip(&values).for_each(|(builder, value)| _ = builder.push(value));
    }
    builders.iter_mut().map(CellsBuilder::finish).collect()
}

/// Freshet's own columns, as read from a file.
pub struct OwnColumns(pub Vec<Cells>);

impl OwnColumns {
    fn int(&self, column: usize, row: usize) -> i64 {
        self.0[column].value(row).as_int().unwrap_or_default()
    }

    pub fn op(&self, row: usize) -> Result<Op> {
        let letter = self.0[2].value(row);
        OPS.iter()
            .find(|(_, own)| letter.as_text() == Some(own))
            .map(|(op, _)| *op)
            .ok_or_else(|| unreadable("an unknown op"))
    }

    pub fn version(&self, row: usize) -> Version {
        Version {
            partition: self.int(0, row) as u32,
            offset: self.int(1, row) as u64,
            row: self.int(3, row) as u32,
            timestamp_ms: self.int(4, row),
            position: self.int(5, row) as u64,
            log: TopicNumber(self.int(6, row) as u32),
        }
    }

    /// For a partial change: whether the names are of the columns that it did carry, and the names.
    pub fn mask(&self, row: usize) -> Option<(bool, &str)> {
        self.0[7].text(row).map(|names| (false, names)).or(self.0[8].text(row).map(|names| (true, names)))
    }

    pub fn link(&self, row: usize) -> Option<Key> {
        self.0[9].value(row).as_bytes().map(Key::from_bytes)
    }

    pub fn string_bytes(&self, row: usize) -> usize {
        self.int(10, row) as usize
    }

    /// A tablet of these rows, whose cells are `columns`. With `is_part`, other tablets hold their other columns.
    pub fn tablet(
        &self,
        rows: std::ops::Range<usize>,
        shape: Arc<Shape>,
        columns: Vec<ArrayRef>,
        is_part: bool,
    ) -> Result<Tablet> {
        let mut builder = TabletBuilder::new(Arc::new(Shape::default()));
        let missing_for = |mask: Option<(bool, &str)>| {
            let (is_open, names) = mask.unwrap_or((false, "[]"));
            let names: std::collections::HashSet<String> = serde_json::from_str(names).map_err(unreadable)?;
            let own =
                (0..shape.columns.len()).filter(|&at| names.contains(&shape.columns[at].name) != is_open);
            Ok(Vec::from_iter(own.chain((is_open || is_part).then_some(shape.columns.len()))))
        };
        let mut last = (None, missing_for(None)?);
        for row in rows {
            if self.mask(row) != last.0 {
                last = (self.mask(row), missing_for(self.mask(row))?);
            }
            let (op, version, link) = (self.op(row)?, self.version(row), self.link(row));
            // A partial create would be taken for half of a key change.
            let op = if is_part && op == Op::Create { Op::Update } else { op };
            builder.push(&Change { op, version, values: &[], missing: &last.1, link: link.as_ref() });
        }
        builder
            .finish()
            .and_then(|marks| marks.with_columns(shape, columns))
            .ok_or_else(|| unreadable("its columns do not fit together"))
    }
}
