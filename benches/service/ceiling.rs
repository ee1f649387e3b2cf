//! The database's own limit: the same rows, ready in memory, by the fastest statements that are right for them.
//!
//! It has one connection, and transactions as large as Freshet's largest. They are folded, sorted and encoded before the
//! clock starts. There is no ledger and no delete marker, and secondary indexes are built at the end.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{BufMut, Bytes};
use futures_util::SinkExt;
use itertools::Itertools;

use crate::meter::{Run, server_cpu_seconds};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::orders::{Change, Order, Orders};
use crate::tables::{ROOM_FOR_UPDATES, create_indexes, create_table};
use crate::workload::Workload;

const TRANSACTIONS: usize = 4;
/// As wide as Freshet's.
const VERSION_BYTES: usize = 36;
const COLUMNS: [&str; 9] =
    ["seq", "customer_id", "status", "total", "weight", "is_gift", "due", "updated_at", "version"];

/// What one transaction does to one table.
#[derive(Default)]
struct Folded {
    table: String,
    new: Vec<Row>,
    changed: Vec<Row>,
    deletes: Vec<i64>,
}

struct Row {
    order: Order,
    /// If not, the stored row keeps its own.
    has_note: bool,
}

/// The values of an order that SQLite stores as text.
struct Texts {
    total: String,
    due: String,
    updated_at: String,
}

pub fn run(backend: Backend, workload: &Workload) -> Run {
    let world = World::without_kafka(backend);
    let fill_factor = if workload.has_updates() { ROOM_FOR_UPDATES } else { 100 };
    let mut transactions: Vec<Vec<Folded>> = (0..TRANSACTIONS).map(|_| Vec::new()).collect();
    for orders in workload.tables() {
        create_table(&world.db, &orders.table, ", version bytea", fill_factor);
        let parts = orders.history.chunks(orders.history.len().div_ceil(TRANSACTIONS));
        transactions.iter_mut().zip(parts).for_each(|(folds, changes)| folds.push(fold(orders, changes)));
    }
    let server_before = server_cpu_seconds(&world.db);
    let writing = match world.db.url.strip_prefix("sqlite:") {
        Some(path) => sqlite(path, &transactions),
        None => postgres(&world.db.url, &transactions),
    };
    let began = Instant::now();
    workload.tables().for_each(|orders| create_indexes(&world.db, &orders.table, workload.indexed));
    let seconds = writing + began.elapsed().as_secs_f64();
    let server_cpu_seconds = server_cpu_seconds(&world.db) - server_before;
    workload.check(&world.db);
    Run { seconds, server_cpu_seconds, table_mib: workload.table_mib(&world.db), ..Run::default() }
}

/// Keeps the newest change to each key, in the order of the keys.
fn fold(orders: &Orders, changes: &[Change]) -> Folded {
    let mut by_key: BTreeMap<i64, Vec<&Change>> = BTreeMap::new();
    for change in changes {
        by_key.entry(change.id).or_default().push(change);
    }
    let mut folded = Folded { table: orders.table.clone(), ..Folded::default() };
    for (id, changes) in by_key {
        let newest = changes[changes.len() - 1];
        if newest.op == 'd' {
            folded.deletes.push(id);
            continue;
        }
        let noted = changes.iter().rfind(|change| !change.lacks_note);
        let note = noted.map(|change| orders.order(id, change.seq).note);
        let row = Row {
            has_note: note.is_some(),
            order: Order { note: note.unwrap_or_default(), ..Order::of(id, newest.seq) },
        };
        if changes[0].had_row { folded.changed.push(row) } else { folded.new.push(row) }
    }
    folded
}

/// Sets every column but the key from the row `new`.
fn assignments(table: &str, new: &str) -> String {
    let others = COLUMNS.iter().map(|name| format!("{name} = {new}.{name}")).join(", ");
    format!("{others}, note = coalesce({new}.note, {table}.note)")
}

fn version(order: &Order) -> [u8; VERSION_BYTES] {
    let mut version = [0; VERSION_BYTES];
    version[..8].copy_from_slice(&order.seq.to_be_bytes());
    version
}

fn texts(order: &Order) -> Texts {
    let time = |micros| chrono::DateTime::from_timestamp_micros(micros).unwrap().naive_utc();
    Texts {
        total: format!("{}.{:02}", order.cents / 100, order.cents % 100),
        due: time(order.due_days * 86_400_000_000).date().to_string(),
        updated_at: time(order.updated_micros).to_string(),
    }
}

fn sqlite(path: &str, transactions: &[Vec<Folded>]) -> f64 {
    let with_texts = |folded: &'_ Folded| {
        let rows = folded.changed.iter().merge_by(&folded.new, |a, b| a.order.id < b.order.id);
        rows.map(|row| texts(&row.order)).collect_vec()
    };
    let mut all_texts = transactions.iter().flatten().map(with_texts).collect_vec().into_iter();
    let mut used_texts = Vec::new();
    let db = rusqlite::Connection::open(path).unwrap();
    let began = Instant::now();
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -262144; PRAGMA wal_autocheckpoint = 16384").unwrap();
    for folds in transactions {
        db.execute_batch("BEGIN").unwrap();
        for (Folded { table, new, changed, deletes }, texts) in folds.iter().zip(&mut all_texts) {
            let sql = format!(
                "INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (id) DO UPDATE SET {} WHERE excluded.version > {table}.version",
                assignments(table, "excluded")
            );
            let mut upsert = db.prepare(&sql).unwrap();
            let rows = changed.iter().merge_by(new, |a, b| a.order.id < b.order.id);
            for (Row { order, has_note }, Texts { total, due, updated_at }) in rows.zip(&texts) {
                let Order { id, seq, customer_id, status, weight, is_gift, note, .. } = order;
                let note = has_note.then_some(note);
                upsert
                    .execute((
                        id,
                        seq,
                        customer_id,
                        status,
                        total,
                        weight,
                        is_gift,
                        note,
                        due,
                        updated_at,
                        version(order),
                    ))
                    .unwrap();
            }
            let mut delete = db.prepare(&format!("DELETE FROM {table} WHERE id = ?")).unwrap();
            for id in deletes {
                delete.execute([id]).unwrap();
            }
            // Freeing them is no part of the database's work.
            used_texts.push(texts);
        }
        db.execute_batch("COMMIT").unwrap();
    }
    began.elapsed().as_secs_f64()
}

/// New rows go straight into the table, and the others by way of a temporary one.
fn postgres(url: &str, transactions: &[Vec<Folded>]) -> f64 {
    let encode = |folded: &Folded| [copy_data(&folded.new), copy_data(&folded.changed)];
    let copies = transactions.iter().flatten().map(encode).collect_vec();
    let mut copies = copies.iter();
    let work = async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let began = Instant::now();
        client
            .batch_execute("SET temp_buffers = '256MB'; CREATE TEMPORARY TABLE staged (LIKE orders)")
            .await?;
        for folds in transactions {
            client.batch_execute("BEGIN").await?;
            for (Folded { table, deletes, .. }, [new, changed]) in folds.iter().zip(&mut copies) {
                copy(&client, "staged", changed).await?;
                let update = format!(
                    "UPDATE {table} SET {} FROM staged WHERE {table}.id = staged.id AND staged.version > {table}.version",
                    assignments(table, "staged")
                );
                client.batch_execute(&format!("{update}; TRUNCATE staged")).await?;
                copy(&client, table, new).await?;
                client.execute(&format!("DELETE FROM {table} WHERE id = ANY ($1)"), &[deletes]).await?;
            }
            client.batch_execute("COMMIT").await?;
        }
        Ok::<_, tokio_postgres::Error>(began.elapsed().as_secs_f64())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work).unwrap()
}

async fn copy(
    client: &tokio_postgres::Client,
    table: &str,
    data: &Bytes,
) -> Result<u64, tokio_postgres::Error> {
    let mut sink = std::pin::pin!(client.copy_in(&format!("COPY {table} FROM STDIN (FORMAT binary)")).await?);
    for piece in data.chunks(256 << 10) {
        sink.send(data.slice_ref(piece)).await?;
    }
    sink.finish().await
}

fn copy_data(rows: &[Row]) -> Bytes {
    const EPOCH_DAYS: i64 = 10_957;
    const NOTE: usize = 7;
    let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for Row { order, has_note } in rows {
        let whole = order.cents / 100;
        let cents = order.cents % 100;
        // A binary numeric is its number of digits, its weight, sign and scale, and digits of base 10,000.
        let total =
            [3, 1, 0, 2, whole / 10_000, whole % 10_000, cents * 100].map(|word| (word as i16).to_be_bytes());
        let cells: [&[u8]; 11] = [
            &order.id.to_be_bytes(),
            &order.seq.to_be_bytes(),
            &(order.customer_id as i32).to_be_bytes(),
            order.status.as_bytes(),
            total.as_flattened(),
            &order.weight.to_be_bytes(),
            &[order.is_gift.into()],
            order.note.as_bytes(),
            &((order.due_days - EPOCH_DAYS) as i32).to_be_bytes(),
            &(order.updated_micros - EPOCH_DAYS * 86_400_000_000).to_be_bytes(),
            &version(order),
        ];
        data.put_i16(cells.len() as i16);
        for (at, cell) in cells.into_iter().enumerate() {
            if at == NOTE && !has_note {
                data.put_i32(-1);
            } else {
                data.put_i32(cell.len() as i32);
                data.put_slice(cell);
            }
        }
    }
    data.put_i16(-1);
    data.into()
}
