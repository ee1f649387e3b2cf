//! A reader that checks the promise that no row steps back.

use std::collections::BTreeMap;

use super::db::Db;

/// Remembers what earlier reads saw of a table whose `seq` column rises with each change.
pub struct Watch {
    table: String,
    /// For each id that has been seen, the lowest `seq` that it may show from now on.
    floors: BTreeMap<String, i64>,
    last_read: BTreeMap<String, i64>,
}

impl Watch {
    pub fn new(table: &str) -> Self {
        Self { table: table.to_owned(), floors: BTreeMap::new(), last_read: BTreeMap::new() }
    }

    /// Reads the table. A row may not be older than before, nor come back as it was before its delete.
    pub fn check(&mut self, db: &Db) {
        let mut rows = BTreeMap::new();
        for row in db.rows(&format!("SELECT id, seq FROM {}", self.table)) {
            let (id, seq) = row.split_once('|').unwrap();
            let seq: i64 = seq.parse().unwrap();
            let floor = self.floors.insert(id.to_owned(), seq).unwrap_or(0);
            assert!(seq >= floor, "{} row {id} has seq {seq}, and should have {floor} or more", self.table);
            rows.insert(id.to_owned(), seq);
        }
        for (id, seq) in &self.last_read {
            if !rows.contains_key(id) {
                self.floors.insert(id.clone(), seq + 1);
            }
        }
        self.last_read = rows;
    }
}
