//! Links the halves of key changes that have lost their headers, as they do in a dump.

use std::collections::HashMap;

use super::ids::TopicNumber;
use super::key::Key;
use super::tablet::{Op, Tablet};
use super::version::Version;

/// A record of a table, and the source's own position for it.
#[derive(PartialEq, Eq, Hash)]
struct Place<'a> {
    table: &'a str,
    source_position: u64,
    topic: TopicNumber,
    partition: u32,
    offset: u64,
}

/// A change, by its tablet's position and its row.
type RowAt = (usize, usize);

/// A delete and a partial create that follow each other at one source position are one key change.
pub fn link_halves(tablets: &mut [Tablet]) {
    let creates = unlinked(tablets, |tablet, row| {
        tablet.is_partial(row) && tablet.op(row) == Op::Create && tablet.version(row).source_position() != 0
    });
    if creates.is_empty() {
        return;
    }
    let deletes = unlinked(tablets, |tablet, row| tablet.op(row) == Op::Delete);
    let deletes: HashMap<Place<'_>, RowAt> =
        deletes.into_iter().map(|at| (place_before(tablets, at, 0), at)).collect();
    let key = |(tablet, row): RowAt| tablets[tablet].key(row);
    let mut links: HashMap<usize, HashMap<usize, Key>> = HashMap::new();
    for create in creates {
        // The tombstone may lie between the two.
        for records in [1, 2] {
            if let Some(&delete) = deletes.get(&place_before(tablets, create, records)) {
                links.entry(delete.0).or_default().insert(delete.1, key(create));
                links.entry(create.0).or_default().insert(create.1, key(delete));
            }
        }
    }
    for (position, links) in links {
        tablets[position] = tablets[position].linking(&links);
    }
}

fn unlinked(tablets: &[Tablet], is_wanted: fn(&Tablet, usize) -> bool) -> Vec<RowAt> {
    let mut found = Vec::new();
    for (position, tablet) in tablets.iter().enumerate() {
        let rows = (0..tablet.rows()).filter(|&row| is_wanted(tablet, row) && tablet.link(row).is_none());
        found.extend(rows.map(|row| (position, row)));
    }
    found
}

fn place_before(tablets: &[Tablet], (tablet, row): RowAt, records: u64) -> Place<'_> {
    let version: Version = tablets[tablet].version(row);
    Place {
        table: &tablets[tablet].shape().table,
        source_position: version.source_position(),
        topic: version.log,
        partition: version.partition,
        offset: version.offset.wrapping_sub(records),
    }
}
