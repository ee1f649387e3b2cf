//! Which of the source tables that a transaction's END record names the group must wait for.
//!
//! A table's topic may not exist yet, and a router may send its changes to any topic. So a table is waited for unless
//! there is evidence that its changes go elsewhere.

use std::collections::BTreeMap;

use super::context::Context;

pub struct Mirrored<'a> {
    leader: &'a str,
    context: &'a Context<'a>,
    /// For each name of a source table, the member that has carried its changes.
    carriers: BTreeMap<String, &'a String>,
}

impl<'a> Mirrored<'a> {
    pub fn new(leader: &'a str, members: &'a [String], context: &'a Context<'a>) -> Self {
        let mut carriers = BTreeMap::new();
        for member in members {
            let tables = context.topics[member].shapes.iter().flat_map(|shape| shape.origin.table_names());
            carriers.extend(tables.map(|table| (table, member)));
        }
        Self { leader, context, carriers }
    }

    /// The member that has carried a table's changes, or else the topic that Debezium gives it by default.
    pub fn topic_of(&self, table: &str) -> String {
        if let Some(&member) = self.carriers.get(table) {
            return member.clone();
        }
        let prefix = self.leader.rsplit_once('.').map_or(self.leader, |(prefix, _)| prefix);
        format!("{prefix}.{table}").replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
    }

    pub fn has(&self, table: &str) -> bool {
        let name = self.topic_of(table);
        if self.context.controller.listed.contains(&name) && !self.carriers.contains_key(table) {
            return self.context.topics.get(&name).is_some_and(|topic| topic.leader() == Some(self.leader));
        }
        // The table's changes may have gone to another topic since a member last carried them. Only the properties'
        // lists of tables can say so.
        let own_name = table.rsplit_once('.').map_or(table, |(_, name)| name);
        self.context.topics[self.leader].settings.table.tables.keeps(&[table.to_owned(), own_name.to_owned()])
    }
}
