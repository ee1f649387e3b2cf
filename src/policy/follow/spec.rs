//! What a document is made of, as the properties say.

use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use super::outbox::Watch;

/// All that a follower needs to know, whatever it feeds.
#[derive(Clone, Debug, PartialEq)]
pub struct FollowerSettings {
    pub name: String,
    pub documents: DocumentSpec,
    /// A hash of everything that decides what an edition holds. When it changes, a new edition is made.
    pub definition: String,
    pub max_outbox_keys: i64,
    /// The least time between two requests to make what was sent readable.
    pub publish_interval: Duration,
    /// How long a request whose answer never came may still take effect.
    pub late_request_time: Duration,
    /// For the documents that are in memory at once.
    pub batch_bytes: usize,
    /// A larger document is set aside.
    pub document_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DocumentSpec {
    pub root: Part,
    pub embeddings: Vec<Embedding>,
}

/// A table, and which of its columns a document holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub table: String,
    /// `None` for all of them, including any that come later.
    pub columns: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Embedding {
    /// The field that it fills.
    pub name: String,
    pub relation: Relation,
    pub part: Part,
    /// The columns that hold the other side's key, in that key's order.
    pub on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Relation {
    /// The root's columns hold the key of one row.
    Parent,
    /// Any number of rows have columns that hold the root's key.
    Children,
}

impl DocumentSpec {
    /// The root table's, and then the others, each once.
    pub fn table_names(&self) -> Vec<String> {
        let parts = [&self.root].into_iter().chain(self.embeddings.iter().map(|embedding| &embedding.part));
        parts.map(|part| part.table.clone()).unique().collect()
    }

    /// For each embedding, the table and the columns by which its rows are looked up, or their dependants are.
    pub fn links(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.embeddings.iter().map(|embedding| match embedding.relation {
            Relation::Parent => (self.root.table.as_str(), &embedding.on[..]),
            Relation::Children => (embedding.part.table.as_str(), &embedding.on[..]),
        })
    }

    /// The watches that a table must have. It has several if it is in a document more than once.
    pub fn watches_of(&self, follower: &str, table: &str) -> Vec<Watch> {
        let watch = |role: &str, link: &[String], columns: Option<Vec<String>>| Watch {
            follower: follower.to_owned(),
            role: role.to_owned(),
            link: link.to_vec(),
            columns,
        };
        let mut watches = Vec::new();
        if self.root.table == table {
            // A row that gets another parent has changed, whether or not its document shows the link.
            let parents = self.embeddings.iter().filter(|embedding| embedding.relation == Relation::Parent);
            let links = parents.flat_map(|parent| &parent.on);
            let columns = self.root.columns.as_ref().map(|held| held.iter().chain(links).cloned().collect());
            watches.push(watch(Watch::ROOT, &[], columns));
        }
        for embedding in self.embeddings.iter().filter(|embedding| embedding.part.table == table) {
            let link = if embedding.relation == Relation::Children { &embedding.on[..] } else { &[] };
            watches.push(watch(&embedding.name, link, embedding.part.columns.clone()));
        }
        watches
    }
}

/// The `NAME` of the `table.index.NAME` that a join on these columns implies.
pub fn link_index_name(on: &[String]) -> String {
    format!("join_{}", on.join("_"))
}
