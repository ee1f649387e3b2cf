//! Search indexes on a real server. `conda::search` has the tests that need one of their own.

mod basics;
pub mod faults;
mod joins;
mod properties;
mod rebuilds;

use serde_json::{Value, json};

use crate::support::World;
use crate::support::db::Backend;
use crate::support::messages::envelope;
use crate::support::search::{Documents, Search, Server};

pub const JOINED: &str = "search.table=orders
    search.parent.customer.table=customers
    search.parent.customer.on=customer_id
    search.parent.customer.columns=name
    search.children.lines.table=lines
    search.children.lines.on=order_id
    search.children.lines.columns=id,sku";

/// A topic with any tables, and a search index that follows some of them.
pub struct Shop {
    pub search: Search,
    pub world: World,
    pub topic: String,
}

impl Shop {
    pub fn new(backend: Backend, properties: &str) -> Self {
        Self::on(&Server::shared(), backend, properties)
    }

    pub fn on(server: &Server, backend: Backend, properties: &str) -> Self {
        let mut world = World::new(backend);
        let search = Search::describe(&mut world, server, properties);
        Self { topic: world.new_topic(1), world, search }
    }

    pub fn send(&self, lines: impl IntoIterator<Item = String>) {
        self.world.send_lines(&self.topic, 0, None, &lines.into_iter().collect::<Vec<_>>());
    }

    /// Returns once the changes are searchable. A controller must be running.
    #[track_caller]
    pub fn apply(&self, lines: impl IntoIterator<Item = String>) {
        self.send(lines);
        self.world.ok(&["wait", "--timeout", "120"]);
    }

    /// Returns once the changes are in the tables.
    #[track_caller]
    pub fn apply_to_tables(&self, lines: impl IntoIterator<Item = String>) {
        self.send(lines);
        self.world.ok(&["wait", "--no-search", "--timeout", "120"]);
    }
}

pub fn put(table: &str, row: Value) -> String {
    envelope("u", table, row, 0)
}

pub fn delete(table: &str, id: i64) -> String {
    envelope("d", table, json!({"id": id}), 0)
}

pub fn truncate(table: &str) -> String {
    envelope("t", table, Value::Null, 0)
}

/// A row of the table `t`.
pub fn note(id: i64, text: &str) -> String {
    put("t", json!({"id": id, "note": text}))
}

/// The documents of such rows.
pub fn notes(rows: &[(i64, &str)]) -> Documents {
    rows.iter().map(|(id, text)| (id.to_string(), json!({"id": id, "note": text}))).collect()
}
