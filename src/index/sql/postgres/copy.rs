//! Binary COPY, into a temporary table or straight into a user's.

use std::pin::pin;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::SinkExt;
use itertools::{Itertools, izip};

use super::client::Client;
use super::direct::Form;
use super::wire::{self, wire_type};
use crate::index::sql::connection::{Bulk, Row};
use crate::index::table::{Table, VERSION};
use crate::model::{Result, Value};

/// COPY is sent in pieces of this size, so that encoding overlaps with the server's work.
const COPY_PIECE_BYTES: usize = 128 << 10;

/// Runs a bulk statement over rows that are first copied to a temporary table.
pub fn run_bulk(client: &Client, sql: &str, bulk: &Bulk<'_>) -> Result<Vec<Row>> {
    let types = bulk.parameters.iter().map(|parameter| wire_type(&parameter.ty));
    let columns = types.enumerate().map(|(at, ty)| format!("c{at} {}", ty.name())).join(", ");
    // A transaction keeps a lock on each table that it has made, so a long one must reuse them.
    let table = format!("_freshet_rows_{:x}", twox_hash::XxHash64::oneshot(0, columns.as_bytes()));
    client.script(&format!(
        "CREATE TEMPORARY TABLE IF NOT EXISTS {table} ({columns}) ON COMMIT DROP; TRUNCATE {table}"
    ))?;
    send(client, &table, bulk, |piece, cells| {
        wire::put_copy_row(piece, &bulk.parameters, cells);
        Some(())
    })?;
    let sql = format!("WITH _freshet_rows AS (TABLE {table}) {sql}");
    client.wait_for_rows(client.inner.query_typed(&sql, &[]))
}

/// Returns false if `put_row` gives up, which leaves the transaction failed.
fn send(
    client: &Client,
    target: &str,
    bulk: &Bulk<'_>,
    put_row: impl Fn(&mut BytesMut, &[Value<'_>]) -> Option<()>,
) -> Result<bool> {
    let sql = format!("COPY {target} FROM STDIN (FORMAT binary)");
    client.wait(async {
        let mut sink = pin!(client.inner.copy_in::<_, Bytes>(&sql).await?);
        let mut piece = BytesMut::from(wire::COPY_HEADER);
        let mut rows = bulk.by_row();
        while let Some(cells) = rows.next_row() {
            if put_row(&mut piece, cells).is_none() {
                return Ok(false);
            }
            if piece.len() >= COPY_PIECE_BYTES {
                sink.send(piece.split().freeze()).await?;
                piece.reserve(COPY_PIECE_BYTES + 4096);
            }
        }
        piece.extend_from_slice(wire::COPY_TRAILER);
        sink.send(piece.freeze()).await?;
        sink.finish().await?;
        Ok(true)
    })
}

/// Copies rows straight into their table. If the server refuses that for any reason, nothing is written, and the
/// upsert will find out whether the reason matters.
pub fn into_table(client: &Client, table: &Table, bulk: &Bulk<'_>) -> Result<bool> {
    let columns = format!("{}, {VERSION}", table.column_list(0..table.columns.len()));
    // The transaction has locked the table, so its types stay as they are found.
    let select = format!("SELECT {columns} FROM {}", table.quoted());
    let found = client.wait(client.inner.prepare(&select))?;
    let types = bulk.parameters.iter().zip(found.columns());
    let forms = types.map(|(parameter, column)| Form::of(&parameter.ty, column.type_()));
    let Some(forms) = forms.collect::<Option<Vec<Form>>>() else { return Ok(false) };

    client.script("SAVEPOINT guess")?;
    let copied = send(client, &format!("{} ({columns})", table.quoted()), bulk, |piece, cells| {
        piece.put_i16(forms.len() as i16);
        izip!(&forms, &bulk.parameters, cells)
            .try_for_each(|(form, parameter, cell)| form.put(piece, parameter, cell.borrowed()))
    });
    let is_done = copied == Ok(true);
    client.script(if is_done { "RELEASE guess" } else { "ROLLBACK TO guess; RELEASE guess" })?;
    Ok(is_done)
}
