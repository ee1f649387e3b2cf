//! Finds the whole rows that a change to a table with no key takes away and adds.

use super::event::{ChangeEvent, Images, Style};
use super::table::Tables;
use super::wire::token::{Fields, Token};
use crate::model::{Error, Op, Result};

/// The rows that the event takes away, with [`Op::Delete`], and those that it adds, with [`Op::Create`].
pub fn whole_rows<'a>(event: &ChangeEvent<'a>, tables: &Tables) -> Result<Vec<(Op, Images<'a>)>> {
    let mut rows = Vec::new();
    let mut add = |op: Op, row: Fields<'a>| rows.push((op, Images { row, before: Token::Null }));
    for Images { row, before } in &event.rows {
        match (event.op, &event.style) {
            (Op::Delete, _) if row.0.is_empty() => return Err(not_whole()),
            (Op::Update, Style::Flat { .. }) if row.has("__op") => return Err(not_whole()),
            (Op::Delete, _) => add(Op::Delete, row.clone()),
            // A plain row is parsed as an update only because it names no operation.
            (Op::Create, _) | (_, Style::Flat { .. }) => add(Op::Create, row.clone()),
            (_, Style::Binlog { .. }) => {
                let changed = before.fields().ok_or_else(not_whole)?;
                let old =
                    row.0.iter().map(|(name, token)| (name.clone(), changed.get(name).unwrap_or(*token)));
                add(Op::Delete, Fields(old.collect()));
                add(Op::Create, row.clone());
            }
            (_, Style::Debezium { .. }) => {
                let old = before.fields().filter(|old| old.0.len() >= row.0.len()).ok_or_else(not_whole)?;
                let mut new = row.clone();
                for (name, token) in new.0.iter_mut().filter(|(_, token)| tables.unavailable.is(*token)) {
                    *token = old.get(name).unwrap_or(*token);
                }
                add(Op::Delete, old);
                add(Op::Create, new);
            }
        }
    }
    Ok(rows)
}

pub fn not_whole() -> Error {
    Error::bad_record(
        "the table has no key, and the change does not have its whole row as it was before",
        "Set REPLICA IDENTITY FULL on the source table, or binlog_row_image=FULL on MySQL, and send envelopes rather \
         than flattened rows. Set errors.tolerance=all to set this record aside",
    )
}
