//! Compares the mirror with the source, by SQL on both.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::db::Db;
use crate::support::search::Search;

/// For each table, a query on the index and the query on the source that must give the same rows.
const TABLES: [[&str; 2]; 5] = [
    [
        "SELECT id, name, email, balance, revision FROM customers",
        "SELECT id, name, '****' || right(email, 4), balance, revision FROM customers",
    ],
    [
        "SELECT id, customer_id, total, revision, note, CAST(_freshet_deleted_at IS NOT NULL AS INT) FROM orders",
        "SELECT *, 0 FROM orders UNION ALL SELECT *, 1 FROM truth.deleted_orders",
    ],
    ["SELECT id, order_id, amount FROM lines", "SELECT * FROM lines"],
    ["SELECT id, region, pages FROM visits", "SELECT * FROM visits WHERE region = 'eu'"],
    ["SELECT id, amount, label FROM stock", "SELECT * FROM stock"],
];
const HISTORY: [&str; 2] = [
    "SELECT id, revision, _freshet_operation FROM customers_history",
    "SELECT id, revision, operation FROM truth.customer_changes",
];
/// What [`describe`] must make of each document.
const DOCUMENTS: &str = "
    SELECT o.id, o.total, o.revision, o.is_deleted::text, c.name,
           coalesce((SELECT string_agg(l.id || ':' || l.amount, ' ' ORDER BY l.id) FROM lines l WHERE l.order_id = o.id), '')
    FROM (SELECT *, false AS is_deleted FROM orders UNION ALL SELECT *, true FROM truth.deleted_orders) o
    JOIN customers c ON c.id = o.customer_id";

/// How many rows and documents are equal, or the first difference. The history must have the rows of `resent` once more.
pub fn compare(index: &Db, search: &Search, source: &Db, resent: &[String]) -> Result<u64, String> {
    let [own, theirs] = HISTORY;
    let mut equal = compare_rows(own, index.try_rows(own)?, [&source.rows(theirs), resent].concat())?;
    for [own, theirs] in TABLES {
        equal += compare_rows(own, index.try_rows(own)?, source.rows(theirs))?;
    }
    let documents = search.try_find(&json!({"match_all": {}})).ok_or("the search has failed")?;
    Ok(equal
        + compare_rows("the documents", documents.values().map(describe).collect(), source.rows(DOCUMENTS))?)
}

fn compare_rows(what: &str, found: Vec<String>, expected: Vec<String>) -> Result<u64, String> {
    let [found_times, expected_times] = [&found, &expected].map(|rows| rows.iter().counts());
    match found.iter().chain(&expected).find(|row| found_times.get(row) != expected_times.get(row)) {
        None => Ok(found.len() as u64),
        Some(row) => Err(format!(
            "{what}: {} rows for {}; it has `{row:.100}` {} times for {}",
            found.len(),
            expected.len(),
            found_times.get(row).unwrap_or(&0),
            expected_times.get(row).unwrap_or(&0)
        )),
    }
}

fn describe(order: &Value) -> String {
    let lines = order["lines"].as_array().into_iter().flatten();
    format!(
        "{}|{}|{}|{}|{}|{}",
        order["id"],
        order["total"],
        order["revision"],
        !order["_freshet_deleted_at"].is_null(),
        order["customer"]["name"].as_str().unwrap_or_default(),
        lines.map(|line| format!("{}:{}", line["id"], line["amount"])).join(" ")
    )
}
