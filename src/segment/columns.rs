//! What a segment file holds: the table's columns, and Freshet's own. This is a stored format.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use super::errors::unreadable;
use crate::model::temporal::{INFINITY, NEG_INFINITY};
use crate::model::{
    Cells, CellsBuilder, Change, Column, ColumnType, Key, Op, Result, Shape, Shaping, Tablet, TabletBuilder,
    TopicNumber, Value, Version,
};
use crate::policy::archive::manifest::FILE_FORMAT;

/// The key of a [`Heading`] in Parquet's own metadata.
pub const HEADING: &str = "freshet";
pub const TIMESTAMP: &str = "_freshet_timestamp_ms";
pub const BYTES: &str = "_freshet_bytes";
const OPS: [(Op, &str); 6] = [
    (Op::Create, "c"),
    (Op::Update, "u"),
    (Op::Delete, "d"),
    (Op::Truncate, "t"),
    (Op::Evict, "e"),
    (Op::Amend, "a"),
];

/// Freshet's own columns, which follow the table's in each file.
pub static OWN: LazyLock<[Column; 12]> = LazyLock::new(|| {
    use ColumnType::{Bytes, Int64, Text};
    [
        ("_freshet_partition", Int64),
        ("_freshet_offset", Int64),
        ("_freshet_op", Text),
        ("_freshet_row", Int64),
        (TIMESTAMP, Int64),
        ("_freshet_position", Int64),
        ("_freshet_log", Int64),
        // A partial change lists either the columns that it left out or the only ones that it carried. The list is
        // a JSON array of names, so it stays true when the row is merged into a file with other columns.
        ("_freshet_missing", Text),
        ("_freshet_only", Text),
        ("_freshet_link", Bytes),
        // The length of the row's strings, by which a reader plans its memory before it reads them.
        (BYTES, Int64),
        // The tag of the source table, if the change has one. Files of release 0.1 lack this column.
        ("_freshet_source", Int64),
    ]
    .map(|(name, ty)| Column::new(name, ty))
});

/// Positions in [`OWN`].
#[derive(Clone, Copy)]
enum Own {
    Partition,
    Offset,
    Op,
    Row,
    Timestamp,
    Position,
    TopicNumber,
    Missing,
    Only,
    Link,
    Bytes,
    Source,
}

/// Which columns a partial change carried.
#[derive(Clone, Copy, PartialEq)]
pub struct Mask<'a> {
    /// Some columns' names, as a JSON array.
    pub names: &'a str,
    /// Whether `names` are the only columns that the change carried. If not, they are those that it left out.
    pub lists_carried: bool,
}

/// What a file says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    pub format: u32,
    pub table: String,
    pub columns: Vec<Column>,
    /// Empty if the file holds only truncates.
    pub key: Vec<String>,
    #[serde(default, skip_serializing_if = "Shaping::is_plain")]
    pub shaping: Shaping,
}

impl Heading {
    pub fn new(table: &str, shaping: &Shaping) -> Self {
        let format = if shaping.is_plain() { 1 } else { FILE_FORMAT };
        Self {
            format,
            table: table.to_owned(),
            columns: Vec::new(),
            key: Vec::new(),
            shaping: shaping.clone(),
        }
    }

    /// The heading of a file that would hold changes of this shape alone.
    pub fn of(shape: &Shape) -> Self {
        let key = shape.key_names().map(String::from).collect();
        Self { columns: shape.columns.clone(), key, ..Self::new(&shape.table, &shape.shaping) }
    }

    /// Whether one file can hold the changes of both headings, and give them back as they were. It cannot if their
    /// filters or masks differ, if a column of the key has been renamed or is encoded differently, or if a column
    /// has become text.
    fn takes(&self, other: &Self) -> bool {
        let known: HashMap<&str, &ColumnType> =
            self.columns.iter().map(|column| (&*column.name, &column.ty)).collect();
        let widens = |column: &Column| match known.get(&*column.name) {
            Some(ty) if other.key.contains(&column.name) => ty.widen_key(&column.ty).is_some(),
            Some(ty) => ty.widen(&column.ty).is_some(),
            None => true,
        };
        let keys_agree = self.key.is_empty() || other.key.is_empty() || self.key == other.key;
        self.shaping == other.shaping && keys_agree && other.columns.iter().all(widens)
    }

    /// Adds the columns of a heading that this one [takes](Self::takes), and widens those that both have.
    pub fn absorb(&mut self, other: &Self) -> Result<()> {
        for (at, column) in other.columns.iter().enumerate() {
            let is_in_place = self.columns.get(at).is_some_and(|known| known.name == column.name);
            let position = if is_in_place { Some(at) } else { self.position(&column.name) };
            let Some(position) = position else {
                self.columns.push(column.clone());
                continue;
            };
            let known = &mut self.columns[position];
            known.ty = known.ty.widen(&column.ty).ok_or_else(|| {
                unreadable(format!("column {} is both {} and {}", column.name, known.ty, column.ty))
            })?;
        }
        if self.key.is_empty() {
            self.key.clone_from(&other.key);
        }
        Ok(())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn key_positions(&self) -> impl Iterator<Item = usize> {
        self.key.iter().filter_map(|name| self.position(name))
    }
}

/// Adds `new` to the first of a table's headings that takes it, or to a new one. Returns that heading's position.
pub fn place(headings: &mut Vec<Heading>, new: &Heading) -> Result<usize> {
    let at = headings.iter().position(|heading| heading.takes(new)).unwrap_or_else(|| {
        headings.push(Heading::new(&new.table, &new.shaping));
        headings.len() - 1
    });
    headings[at].absorb(new)?;
    Ok(at)
}

/// What a row costs in a tablet of this width, apart from its strings.
pub fn fixed_bytes(columns: usize) -> usize {
    Change::FIXED_BYTES + 8 * columns
}

/// Parquet has no infinite dates or times, so they are stored as `max` and `-max`, which DuckDB reads as infinite.
pub fn to_stored(time: i64, max: i64) -> i64 {
    time.clamp(-max, max)
}

/// The reverse of [`to_stored`].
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
    for at in 0..columns.len() {
        tablet.cells(at).add_lengths(&mut string_bytes);
    }
    // Rows in a run nearly always leave out the same columns, so the last list of names is kept.
    let mut last_mask: &[u8] = &[];
    let mut last_names = String::new();
    for (row, string_bytes) in string_bytes.into_iter().enumerate() {
        let version = tablet.version(row);
        let lists_carried = tablet.is_missing(columns.len(), row);
        if tablet.is_partial(row) && tablet.mask(row) != last_mask {
            let named =
                columns.iter().enumerate().filter(|(at, _)| tablet.is_missing(*at, row) != lists_carried);
            let names = named.map(|(_, column)| column.name.as_str()).collect::<serde_json::Value>();
            last_mask = tablet.mask(row);
            last_names = names.to_string();
        }
        let mask = if tablet.is_partial(row) { last_names.as_str() } else { "" };
        let names = |wanted: bool| if wanted && !mask.is_empty() { mask.into() } else { Value::Null };
        let link = tablet.link(row);
        let tag = version.source().map(|tag| tag.0);
        let values = [
            i64::from(version.partition).into(),
            version.place().1.into(),
            OPS[tablet.op(row) as usize].1.into(),
            i64::from(version.row - tag.unwrap_or(0)).into(),
            version.timestamp_ms.into(),
            (version.position as i64).into(),
            i64::from(version.log.0).into(),
            names(!lists_carried),
            names(lists_carried),
            link.as_ref().map_or(Value::Null, |link| link.as_bytes().into()),
            ((string_bytes + mask.len()) as i64).into(),
            tag.map_or(Value::Null, |tag| i64::from(tag).into()),
        ];
        for (builder, value) in builders.iter_mut().zip(&values) {
            builder.push(value);
        }
    }
    builders.iter_mut().map(CellsBuilder::finish).collect()
}

/// Freshet's own columns, as read from a file.
pub struct OwnColumns(pub Vec<Cells>);

impl OwnColumns {
    fn cells(&self, column: Own) -> &Cells {
        &self.0[column as usize]
    }

    /// Zero for NULL, and in a column that the file lacks.
    fn int(&self, column: Own, row: usize) -> i64 {
        self.0.get(column as usize).and_then(|cells| cells.value(row).as_int()).unwrap_or_default()
    }

    pub fn op(&self, row: usize) -> Result<Op> {
        let stored = self.cells(Own::Op).text(row);
        match OPS.iter().find(|(_, letter)| stored == Some(letter)) {
            Some((op, _)) => Ok(*op),
            None => Err(unreadable("an unknown op")),
        }
    }

    pub fn version(&self, row: usize) -> Version {
        Version {
            partition: self.int(Own::Partition, row) as u32,
            offset: self.int(Own::Offset, row) as u64,
            row: (self.int(Own::Row, row) | self.int(Own::Source, row)) as u32,
            timestamp_ms: self.int(Own::Timestamp, row),
            position: self.int(Own::Position, row) as u64,
            log: TopicNumber(self.int(Own::TopicNumber, row) as u32),
        }
    }

    /// `None` if the change carried every column.
    pub fn mask(&self, row: usize) -> Option<Mask<'_>> {
        if let Some(names) = self.cells(Own::Missing).text(row) {
            return Some(Mask { names, lists_carried: false });
        }
        Some(Mask { names: self.cells(Own::Only).text(row)?, lists_carried: true })
    }

    pub fn link(&self, row: usize) -> Option<Key> {
        self.cells(Own::Link).value(row).as_bytes().map(Key::from_bytes)
    }

    pub fn string_bytes(&self, row: usize) -> usize {
        self.int(Own::Bytes, row) as usize
    }

    /// A tablet of these rows, whose cells are `columns`. With `is_part`, other tablets hold the rows' other
    /// columns, so this one marks those as left out.
    pub fn tablet(
        &self,
        rows: Range<usize>,
        shape: Arc<Shape>,
        columns: Vec<ArrayRef>,
        is_part: bool,
    ) -> Result<Tablet> {
        let mut builder = TabletBuilder::new(Arc::new(Shape::default()));
        let mut mask = None;
        let mut missing = missing_columns(&shape, mask, is_part)?;
        for row in rows {
            if self.mask(row) != mask {
                mask = self.mask(row);
                missing = missing_columns(&shape, mask, is_part)?;
            }
            let op = match self.op(row)? {
                // The write path would take a partial create for half of a key change.
                Op::Create if is_part => Op::Update,
                op => op,
            };
            let link = self.link(row);
            builder.push(&Change {
                op,
                version: self.version(row),
                values: &[],
                missing: &missing,
                link: link.as_ref(),
            });
        }
        builder
            .finish()
            .and_then(|changes| changes.with_columns(shape, columns))
            .ok_or_else(|| unreadable("its columns do not fit together"))
    }
}

/// Turns a mask's column names into the positions that [`Change::missing`] takes.
fn missing_columns(shape: &Shape, mask: Option<Mask<'_>>, is_part: bool) -> Result<Vec<usize>> {
    let Mask { names, lists_carried } = mask.unwrap_or(Mask { names: "[]", lists_carried: false });
    let names: HashSet<String> = serde_json::from_str(names).map_err(unreadable)?;
    let is_missing = |at: &usize| names.contains(&shape.columns[*at].name) != lists_carried;
    let mut missing: Vec<usize> = (0..shape.columns.len()).filter(is_missing).collect();
    if lists_carried || is_part {
        missing.push(shape.columns.len());
    }
    Ok(missing)
}
