//! Suspects that a column was renamed. Debezium sends no statements with the rows, so that shows only as one name gone
//! and another come, of the same type.

use std::collections::HashSet;

use super::layout::Layout;
use crate::model::{Column, FormerColumns, RESERVED_PREFIX, Shape, Suspicion};

/// For a layout that replaces one of another schema.
pub fn suspect_beside(layout: &mut Layout, replaced: &Layout) {
    let own = layout.listed_columns();
    let other = replaced.listed_columns();
    // Another partition may have brought the later schema first.
    if layout.dated_ms < replaced.dated_ms {
        suspect(layout, &own, &other);
    } else {
        suspect(layout, &other, &own);
    }
}

/// For a decoder's first layout of a source table. The schema before it was read by another decoder, so only the columns
/// of the target are left to compare with.
pub fn suspect_since(layout: &mut Layout, remembered: &[Shape]) {
    let own = layout.shape();
    let is_target = |shape: &&Shape| shape.table == own.table && shape.origin.source == own.origin.source;
    let Some(target) = remembered.iter().find(is_target) else { return };
    let mut later = layout.listed_columns();
    later.retain(|column| !column.is_hidden);
    // A column has not gone if it is excluded, or only the record's key describes it.
    let is_sent_otherwise =
        |name: &String| layout.knows(name) && later.iter().all(|column| column.name != *name);
    let mut earlier = target.columns.clone();
    earlier.retain(|column| !column.name.starts_with(RESERVED_PREFIX) && !is_sent_otherwise(&column.name));
    suspect(layout, &earlier, &later);
}

fn suspect(layout: &mut Layout, earlier: &[Column], later: &[Column]) {
    let gone = only_in(earlier, later, &layout.readers.former);
    for new in only_in(later, earlier, &layout.readers.former) {
        for old in gone.iter().filter(|old| old.ty == new.ty) {
            layout.builder.suspect(Suspicion::of_renaming(&old.name, &new.name));
        }
    }
}

/// Leaves out the columns whose rename or drop the target has followed.
fn only_in<'a>(own: &'a [Column], other: &[Column], former: &FormerColumns) -> Vec<&'a Column> {
    let names: HashSet<String> = other.iter().map(|column| column.name.to_ascii_lowercase()).collect();
    let is_in_other =
        |name: &str| former.names_of(name).any(|name| names.contains(&name.to_ascii_lowercase()));
    own.iter().filter(|column| !is_in_other(&column.name) && !former.is_dropped(&column.name)).collect()
}
