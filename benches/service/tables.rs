//! The table `orders` as Freshet would make it, for the contenders that do not make their own.

use crate::support::db::Db;

/// The columns of the secondary indexes, where a workload does not say otherwise.
pub const INDEXED: &[&str] = &["customer_id"];
/// What Freshet picks.
pub const ROOM_FOR_UPDATES: u8 = 70;

/// `more` has any further columns, each after a comma. The fill factor is for PostgreSQL.
pub fn create_table(db: &Db, table: &str, more: &str, fill_factor: u8) {
    let (id, total, due, updated_at, storage) = if db.url.starts_with("sqlite:") {
        ("INTEGER", "TEXT", "TEXT", "TEXT", String::new())
    } else {
        ("bigint", "numeric", "date", "timestamp", format!("WITH (fillfactor = {fill_factor})"))
    };
    db.run(&format!(
        "CREATE TABLE {table} (id {id} PRIMARY KEY, seq bigint, customer_id integer, status text, total {total},
         weight double precision, is_gift boolean, note text, due {due}, updated_at {updated_at}{more}) {storage}"
    ));
}

pub fn create_indexes(db: &Db, table: &str, columns: &[&str]) {
    for column in columns {
        db.run(&format!("CREATE INDEX {table}_{column} ON {table} ({column})"));
    }
}

pub fn create_for_peer(db: &Db, table: &str) {
    create_table(db, table, "", ROOM_FOR_UPDATES);
    create_indexes(db, table, INDEXED);
}
