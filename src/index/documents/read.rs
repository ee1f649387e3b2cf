//! Puts documents together from the rows of one snapshot.

use std::ops::ControlFlow;

use itertools::Itertools;

use super::join::{Embedded, Join};
use super::keys::carry;
use crate::index::rows::Lookup;
use crate::index::sql::{Connection, Row};
use crate::model::{Key, Result, Value};
use crate::policy::follow::Relation;

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub key: Key,
    /// `None` if the root table has no such row, so that the document is to be deleted.
    pub contents: Option<Contents>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    /// One for each of [`Join::fields`].
    pub values: Row,
    /// For each of [`Join::embedded`], its rows in the order of their keys. A parent has one at most.
    pub embedded: Vec<Vec<Row>>,
}

/// How many more bytes may be read.
struct Room(usize);

impl Room {
    fn take(&mut self, values: &[Value<'_>]) -> ControlFlow<()> {
        let length = |value: &Value<'_>| value.as_text().map(str::len).or(value.as_bytes().map(<[u8]>::len));
        let bytes = size_of_val(values) + values.iter().filter_map(length).sum::<usize>();
        let Some(left) = self.0.checked_sub(bytes) else { return ControlFlow::Break(()) };
        self.0 = left;
        ControlFlow::Continue(())
    }
}

pub fn read(
    db: &mut dyn Connection,
    join: &Join,
    keys: &[Key],
    max_bytes: usize,
) -> Result<Option<Vec<Document>>> {
    let mut room = Room(max_bytes);
    let root = join.root();
    let parents = join.embedded().iter().filter(|embedded| embedded.relation == Relation::Parent);
    let links = parents.flat_map(|parent| &parent.on);
    let read = join.root.held.iter().chain(links).copied().unique().collect_vec();
    let mut rows: Vec<Option<Row>> = vec![None; keys.len()];
    let flow = Lookup { table: root, by: &root.key, read: &read, limit: None }.each(
        db,
        keys,
        &mut |at, values| room.take(rows[at].insert(values)),
    )?;
    if flow.is_break() {
        return Ok(None);
    }

    let mut embedded_rows = Vec::new();
    for embedded in join.embedded() {
        let link_of = |(key, row): (&Key, &Option<Row>)| {
            let table = embedded.table()?;
            let row = row.as_ref()?;
            let on = &embedded.on[..];
            let value_at = |at: &usize| Some(row[read.iter().position(|own| own == at)?].clone());
            match embedded.relation {
                Relation::Parent => carry(on.iter().filter_map(value_at), (root, on), (table, &table.key)),
                Relation::Children => carry(key.values(), (root, &root.key), (table, on)),
            }
        };
        let links = keys.iter().zip(&rows).map(link_of).collect();
        let Some(found) = read_embedded(db, embedded, links, &mut room)? else { return Ok(None) };
        embedded_rows.push(found.into_iter());
    }

    let documents = keys.iter().zip(rows).map(|(key, row)| {
        let embedded = embedded_rows.iter_mut().filter_map(Iterator::next).collect();
        let contents = row.map(|mut values| {
            values.truncate(join.root.held.len());
            Contents { values, embedded }
        });
        Document { key: key.clone(), contents }
    });
    Ok(Some(documents.collect()))
}

/// The rows for each link. `None` if there is no room for them.
fn read_embedded(
    db: &mut dyn Connection,
    embedded: &Embedded,
    links: Vec<Option<Key>>,
    room: &mut Room,
) -> Result<Option<Vec<Vec<Row>>>> {
    let mut found: Vec<Vec<(Key, Row)>> = vec![Vec::new(); links.len()];
    if let Some(side) = &embedded.side {
        let table = &side.table;
        let (documents, sought): (Vec<usize>, Vec<Key>) =
            links.into_iter().enumerate().filter_map(|(at, link)| Some((at, link?))).unzip();
        let read = side.held.iter().chain(&table.key).copied().unique().collect_vec();
        let key_cells = table.key.iter().filter_map(|at| read.iter().position(|own| own == at)).collect_vec();
        let by = if embedded.relation == Relation::Parent { &table.key[..] } else { &embedded.on[..] };
        let flow =
            Lookup { table, by, read: &read, limit: None }.each(db, &sought, &mut |at, mut values| {
                room.take(&values)?;
                let key = Key::of(key_cells.iter().map(|&cell| values[cell].borrowed()));
                values.truncate(side.held.len());
                found[documents[at]].push((key, values));
                ControlFlow::Continue(())
            })?;
        if flow.is_break() {
            return Ok(None);
        }
    }
    let in_order = |rows: Vec<(Key, Row)>| {
        rows.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, row)| row).collect()
    };
    Ok(Some(found.into_iter().map(in_order).collect()))
}
