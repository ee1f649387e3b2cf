//! The database's own limit: the same rows, ready in memory, through a guarded upsert on one connection.
//!
//! Transactions are as large as Freshet's largest. They are folded, sorted and encoded before the clock
//! starts, and there is no ledger and no delete marker.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{BufMut, Bytes};
use futures_util::SinkExt;

use crate::support::World;
use crate::support::db::{Backend, Db};
use crate::support::orders::{Change, Order, Orders};

const TRANSACTION: usize = 250_000;
/// As wide as Freshet's.
const VERSION_BYTES: usize = 36;
const COLUMNS: [&str; 9] =
    ["seq", "customer_id", "status", "total", "weight", "is_gift", "note", "due", "updated_at"];

#[derive(Default)]
struct Folded {
    upserts: Vec<Order>,
    deletes: Vec<i64>,
}

/// The values of an order that SQLite stores as text.
struct Texts {
    total: String,
    due: String,
    updated_at: String,
}

/// Creates the table as Freshet would, but with the columns in `more` in place of `_freshet_version`.
pub fn create_table(db: &Db, table: &str, more: &str) {
    let is_sqlite = db.url.starts_with("sqlite:");
    let id = if is_sqlite { "INTEGER" } else { "bigint" };
    let total = if is_sqlite { "TEXT" } else { "numeric" };
    let due = if is_sqlite { "TEXT" } else { "date" };
    let updated_at = if is_sqlite { "TEXT" } else { "timestamp" };
    db.run(&format!(
        "CREATE TABLE {table} (id {id} PRIMARY KEY, seq bigint, customer_id integer, status text, total {total},
         weight double precision, is_gift boolean, note text, due {due}, updated_at {updated_at}{more})"
    ));
    db.run(&format!("CREATE INDEX {table}_customer ON {table} (customer_id)"));
}

/// Returns the seconds that it took.
pub fn run(backend: Backend, orders: &Orders) -> f64 {
    let world = World::without_kafka(backend);
    create_table(&world.db, "orders", ", version bytea");
    let batches: Vec<Folded> = orders.history.chunks(TRANSACTION).map(fold).collect();
    let updates = COLUMNS.map(|name| format!("{name} = excluded.{name}, ")).concat();
    let guard = format!(
        "ON CONFLICT (id) DO UPDATE SET {updates} version = excluded.version WHERE excluded.version > orders.version"
    );
    let seconds = match world.db.url.strip_prefix("sqlite:") {
        Some(path) => sqlite(path, &batches, &guard),
        None => postgres(&world.db.url, &batches, &guard),
    };
    assert!(orders.is_mirrored(&world.db));
    seconds
}

/// Keeps the newest change to each key, in the order of the keys.
fn fold(changes: &[Change]) -> Folded {
    let newest: BTreeMap<i64, &Change> = changes.iter().map(|change| (change.id, change)).collect();
    let mut folded = Folded::default();
    for change in newest.into_values() {
        if change.is_delete {
            folded.deletes.push(change.id);
        } else {
            folded.upserts.push(Order::of(change.id, change.seq));
        }
    }
    folded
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

fn sqlite(path: &str, batches: &[Folded], guard: &str) -> f64 {
    let texts: Vec<Vec<Texts>> =
        batches.iter().map(|batch| batch.upserts.iter().map(texts).collect()).collect();
    let db = rusqlite::Connection::open(path).unwrap();
    let began = Instant::now();
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -262144; PRAGMA wal_autocheckpoint = 16384").unwrap();
    let mut upsert =
        db.prepare(&format!("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) {guard}")).unwrap();
    let mut delete = db.prepare("DELETE FROM orders WHERE id = ?").unwrap();
    for (batch, texts) in batches.iter().zip(&texts) {
        db.execute_batch("BEGIN").unwrap();
        for (order, Texts { total, due, updated_at }) in batch.upserts.iter().zip(texts) {
            let Order { id, seq, customer_id, status, weight, is_gift, note, .. } = order;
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
        for id in &batch.deletes {
            delete.execute([id]).unwrap();
        }
        db.execute_batch("COMMIT").unwrap();
    }
    began.elapsed().as_secs_f64()
}

fn postgres(url: &str, batches: &[Folded], guard: &str) -> f64 {
    let copies: Vec<Bytes> = batches.iter().map(|batch| copy_data(&batch.upserts)).collect();
    let work = async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let began = Instant::now();
        client.batch_execute("SET temp_buffers = '256MB'; CREATE TEMPORARY TABLE staged (LIKE orders) ON COMMIT DELETE ROWS").await?;
        for (batch, data) in batches.iter().zip(&copies) {
            client.batch_execute("BEGIN").await?;
            let mut sink = std::pin::pin!(client.copy_in("COPY staged FROM STDIN (FORMAT binary)").await?);
            for piece in data.chunks(256 << 10) {
                sink.send(data.slice_ref(piece)).await?;
            }
            sink.finish().await?;
            client.batch_execute(&format!("INSERT INTO orders TABLE staged {guard}")).await?;
            client.execute("DELETE FROM orders WHERE id = ANY ($1)", &[&batch.deletes]).await?;
            client.batch_execute("COMMIT").await?;
        }
        Ok::<_, tokio_postgres::Error>(began.elapsed().as_secs_f64())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work).unwrap()
}

fn copy_data(orders: &[Order]) -> Bytes {
    const EPOCH_DAYS: i64 = 10_957;
    let mut data = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for order in orders {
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
        for cell in cells {
            data.put_i32(cell.len() as i32);
            data.put_slice(cell);
        }
    }
    data.put_i16(-1);
    data.into()
}
