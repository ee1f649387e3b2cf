//! Which of the tables that an END names are the group's to wait for.
//!
//! A table's topic may not exist yet, and a router may send its changes to any topic. So a table is waited for unless
//! there is evidence that its changes go elsewhere.

use std::collections::BTreeMap;

use super::context::Context;

pub struct Mirrored<'a> {
    leader: &'a str,
    context: &'a Context<'a>,
    /// The members that have filled tables, by each name of their source tables.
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
        let member = self.context.topics.get(&name).and_then(|topic| topic.member.as_ref());
        let is_members = member.is_some_and(|member| member.leader == self.leader);
        if self.context.controller.listed.contains(&name) && !self.carriers.contains_key(table) {
            return is_members;
        }
        // Its changes may have gone elsewhere since it was last carried, and then only the lists can say so.
        let own_name = table.rsplit_once('.').map_or(table, |(_, name)| name);
        self.context.topics[self.leader].settings.table.tables.keeps(&[table.to_owned(), own_name.to_owned()])
    }
}
