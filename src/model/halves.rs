//! A change of key comes in two *halves*, a delete and a create, whose headers name each other's key. This links the
//! halves that have lost their headers, as they do in a dump.

use std::collections::HashMap;

use super::ids::TopicNumber;
use super::key::Key;
use super::tablet::{Op, Tablet};

/// A record of a table, and the source's own position for it.
#[derive(PartialEq, Eq, Hash)]
struct Place<'a> {
    table: &'a str,
    source_position: u64,
    topic: TopicNumber,
    partition: u32,
    offset: u64,
}

/// A change that may be one half of a key change.
struct Half<'a> {
    tablet: &'a Tablet,
    /// The tablet's position among all.
    position: usize,
    row: usize,
}

/// A delete and a partial create that follow each other at one source position are one key change.
pub fn link_halves(tablets: &mut [Tablet]) {
    let creates = unlinked(tablets, |tablet, row| {
        tablet.is_partial(row) && tablet.op(row) == Op::Create && tablet.version(row).source_position() != 0
    });
    if creates.is_empty() {
        return;
    }
    let deletes = unlinked(tablets, |tablet, row| tablet.op(row) == Op::Delete);
    let deletes: HashMap<Place<'_>, Half<'_>> =
        deletes.into_iter().map(|delete| (delete.place_before(0), delete)).collect();
    let mut links: HashMap<usize, HashMap<usize, Key>> = HashMap::new();
    for create in creates {
        // The tombstone may lie between the two.
        for records in [1, 2] {
            if let Some(delete) = deletes.get(&create.place_before(records)) {
                links.entry(delete.position).or_default().insert(delete.row, create.tablet.key(create.row));
                links.entry(create.position).or_default().insert(create.row, delete.tablet.key(delete.row));
            }
        }
    }
    for (position, links) in links {
        tablets[position] = tablets[position].linking(&links);
    }
}

fn unlinked(tablets: &[Tablet], is_wanted: fn(&Tablet, usize) -> bool) -> Vec<Half<'_>> {
    let mut found = Vec::new();
    for (position, tablet) in tablets.iter().enumerate() {
        let rows = (0..tablet.rows()).filter(|&row| is_wanted(tablet, row) && tablet.link(row).is_none());
        found.extend(rows.map(|row| Half { tablet, position, row }));
    }
    found
}

impl<'a> Half<'a> {
    fn place_before(&self, records: u64) -> Place<'a> {
        let version = self.tablet.version(self.row);
        Place {
            table: &self.tablet.shape().table,
            source_position: version.source_position(),
            topic: version.log,
            partition: version.partition,
            offset: version.offset.wrapping_sub(records),
        }
    }
}
