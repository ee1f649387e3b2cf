//! Finds the source tables that a table's origins name.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;

use super::pairing::Part;
use crate::model::Origin;
use crate::policy::archive::manifest::TableManifest;
use crate::source::{Description, SourceTable};

/// One table's origins, sorted by whether the source has the table that each names.
pub struct Sources<'a> {
    pub table: &'a TableManifest,
    /// Two origins may name one source table.
    pub found: Vec<(&'a Origin, &'a SourceTable)>,
    /// The origins that belong to this source, but name no table that this user can see there.
    pub unseen: Vec<&'a Origin>,
    /// Whether some origin is of another database.
    has_foreign: bool,
}

/// Debezium begins the name of each of a connector's topics with one prefix.
pub fn connector_of(topic: &str) -> &str {
    topic.split('.').next().unwrap_or_default()
}

impl<'a> Sources<'a> {
    pub fn of_each(tables: &'a [TableManifest], source: &'a Description) -> Vec<Self> {
        let by_name = source.tables.iter().into_group_map_by(|table| table.name.as_str());
        let keyed = tables.iter().filter(|table| !table.key.is_empty() && !table.is_journal());
        let mut all: Vec<Self> = keyed.map(|table| Self::by_name(table, &by_name)).collect();
        let found = all.iter().flat_map(|it| &it.found);
        let connectors: BTreeSet<&str> = found.map(|(origin, _)| connector_of(&origin.topic)).collect();
        let databases: BTreeSet<&str> = source.tables.iter().map(|table| &*table.database).collect();
        let is_foreign = |origin: &Origin| {
            if origin.is_flat {
                origin.topic.contains('.') && !connectors.contains(connector_of(&origin.topic))
            } else {
                databases.iter().all(|name| !format!(".{}", origin.source).contains(&format!(".{name}.")))
            }
        };
        for sources in &mut all {
            sources.has_foreign = sources.unseen.extract_if(.., |origin| is_foreign(origin)).count() > 0;
        }
        all
    }

    fn by_name(table: &'a TableManifest, by_name: &HashMap<&str, Vec<&'a SourceTable>>) -> Self {
        let mut sources = Self { table, found: Vec::new(), unseen: Vec::new(), has_foreign: false };
        for origin in table.origins.iter().filter(|origin| origin.has_rows()) {
            let text = if origin.is_flat && origin.table_names().is_empty() {
                &origin.topic
            } else {
                &origin.source
            };
            // A table's name may have dots of its own.
            let endings = text.match_indices(['.', ' ']).map(|(at, _)| &text[at + 1..]);
            let named =
                endings.filter_map(|name| by_name.get(name)).flatten().filter(|it| it.is_named_by(origin));
            let before = sources.found.len();
            sources.found.extend(named.map(|found| (origin, *found)));
            if sources.found.len() == before {
                sources.unseen.push(origin);
            }
        }
        // If the source has renamed the table and an operator has done the same, the old name is not missing.
        if sources.found.iter().any(|(_, found)| found.name == table.name) {
            sources.unseen.retain(|origin| !has_former_name(table, origin));
        }
        sources
    }

    pub fn parts(&self) -> Vec<Part> {
        // If both a topic and a dump have brought a source table, the topic's origin is kept, so that a repair follows
        // the topic's rules.
        let distinct = self
            .found
            .iter()
            .sorted_by_key(|(origin, _)| origin.topic.is_empty())
            .unique_by(|(_, found)| found.path());
        distinct
            .map(|&(origin, found)| Part {
                source: found.clone(),
                origin: origin.clone(),
                columns: Vec::new(),
                filter: None,
            })
            .collect()
    }

    /// False if some of the table's rows may be from another database, or from another server's of the same name.
    pub fn are_all_here(&self) -> bool {
        // Where the messages do not name their server, each topic may be another's.
        let server =
            |(origin, found): &(&'a Origin, &SourceTable)| match origin.source.strip_suffix(&found.path()) {
                Some(server) if !origin.is_flat && !server.is_empty() => server,
                _ => origin.topic.as_str(),
            };
        let by_table = self
            .found
            .iter()
            .filter(|it| !server(it).is_empty())
            .into_group_map_by(|(_, found)| found.path());
        let named = self.found.iter().map(|(origin, _)| *origin).chain(self.unseen.iter().copied());
        !self.has_foreign
            && by_table.values().all(|origins| origins.iter().map(|it| server(it)).all_equal())
            && named
                .filter(|origin| !origin.is_flat)
                .map(|origin| origin.source.split('.').next())
                .all_equal()
    }

    /// Whether this table has been renamed, and the source has a table under both its new name and an old one.
    pub fn has_namesake(&self) -> bool {
        self.found.iter().any(|(_, found)| found.name == self.table.name)
            && self
                .found
                .iter()
                .any(|(origin, found)| found.name != self.table.name && has_former_name(self.table, origin))
    }
}

fn has_former_name(table: &TableManifest, origin: &Origin) -> bool {
    table.history.former_table_names().any(|former| origin.table_names().iter().any(|name| name == former))
}
