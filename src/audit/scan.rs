//! Reads all of a table on both sides, and keeps the keys whose rows were not alike.
//!
//! Each side is read in the order of its own key, by a thread of its own, and only a digest of each row is kept.
//! Where the two orders agree, a row soon meets its like and both are forgotten. Where collations or tables differ,
//! the rows that have not met yet go to disk, and meet there.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, Receiver, SyncSender};

use super::findings::{Findings, Side, Sighting};
use super::pairing::Pairing;
use super::request::Pace;
use crate::index::Index;
use crate::model::{DELETED_AT, Error, Key, Physical, Result, Value};
use crate::policy::memory::budget::Budget;
use crate::source::Source;

const PAGE_ROWS: usize = 5000;
/// What a waiting row takes besides its key, with the slack of a hash table.
const ROW_BYTES: usize = 256;
/// A guess for a row that has a value which its changes leave out.
const LARGE_ROW_BYTES: usize = 1 << 16;

/// Each row by its plain key.
type Page = Vec<(Key, Sighting)>;
type Sender = SyncSender<Result<Page>>;

/// Returns how many rows the source has, and how many the index has.
pub fn scan(
    pairing: &Pairing,
    index: &mut Index,
    source: &mut Source,
    findings: &Findings,
    pace: &mut Pace<'_>,
    budget: Budget,
) -> Result<[u64; 2]> {
    if pace.is_repairing() {
        add_unresolved(pairing, index, findings)?;
    }
    let (from_source, source_pages) = mpsc::sync_channel(1);
    let (from_index, index_pages) = mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            read_source(pairing, source, pace, &from_source).map_err(|it| from_source.send(Err(it))).ok()
        });
        scope.spawn(move || {
            read_index(pairing, index, &from_index).map_err(|it| from_index.send(Err(it))).ok()
        });
        let mut matcher =
            Matcher { pairing, findings, waiting: HashMap::new(), bytes: 0, max_bytes: budget.batch };
        matcher.run([source_pages, index_pages])
    })
}

/// A value that no change has supplied may be NULL at the source too. Only a repair settles that.
fn add_unresolved(pairing: &Pairing, index: &mut Index, findings: &Findings) -> Result<()> {
    index.read(|tx| {
        tx.inspect().each_unresolved(&pairing.table.name, &mut |key| {
            let plain = pairing.plain_key(&key.values().collect::<Vec<_>>());
            // One sighting too many makes the key a candidate, whatever its digest.
            let seen = Sighting { side: Side::Index, digest: 0, key: Some(key), bytes: LARGE_ROW_BYTES };
            findings.add_unmatched(pairing.number, &plain, &seen)
        })
    })
}

fn sight(pairing: &Pairing, side: Side, row: &[Value<'_>]) -> (Key, Sighting) {
    let plain = pairing.plain_key(row);
    let key = Key::of(row[..pairing.table.key.len()].iter().map(Value::borrowed));
    let length =
        |value: &Value<'_>| value.as_text().map(str::len).or(value.as_bytes().map(<[u8]>::len)).unwrap_or(0);
    let bytes = size_of_val(row) + row.iter().map(length).sum::<usize>();
    let key = if key == plain { None } else { Some(key) };
    (plain, Sighting { side, digest: pairing.digest(row), key, bytes })
}

/// It fails only once nobody listens.
fn send(sender: &Sender, page: Page) -> Result<()> {
    sender.send(Ok(page)).map_err(|_| Error::unexplained("the comparison has failed"))
}

fn read_source(pairing: &Pairing, source: &mut Source, pace: &mut Pace<'_>, sender: &Sender) -> Result<()> {
    for part in &pairing.parts {
        let mut after = None;
        loop {
            let rows = pace.page_rows(PAGE_ROWS);
            let mut read = 0;
            let mut page = Vec::with_capacity(rows);
            after = source.page(pairing.reading(part), after.as_ref(), rows, &mut |values| {
                if values[..pairing.table.key.len()].contains(&Value::Null) {
                    return Err(Error::conflict(
                        format!(
                            "a row of {} has NULL, or a zero date, in a column of the table's key",
                            part.source
                        ),
                        "Correct that row, or give the table another key with `freshet table rekey`",
                    ));
                }
                read += 1;
                if pairing.keeps(part, &values) {
                    page.push(sight(pairing, Side::Source, &pairing.row_of(part, values)?));
                }
                Ok(())
            })?;
            send(sender, page)?;
            pace.has_read(read);
            if after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

fn read_index(pairing: &Pairing, index: &mut Index, sender: &Sender) -> Result<()> {
    let compared = pairing.columns.iter().map(|column| column.name.as_str());
    let names: Vec<&str> = compared.chain(pairing.deleted_at().map(|_| DELETED_AT)).collect();
    let mut after = None;
    loop {
        let mut page = Vec::with_capacity(PAGE_ROWS);
        after = index.read(|tx| {
            tx.inspect().page(&pairing.table.name, &names, after.as_deref(), PAGE_ROWS, &mut |mut row| {
                if row.drain(pairing.columns.len()..).all(|deleted_at| deleted_at == Value::Null) {
                    page.push(sight(pairing, Side::Index, &row));
                }
                Ok(())
            })
        })?;
        send(sender, page)?;
        if after.is_none() {
            return Ok(());
        }
    }
}

struct Matcher<'a> {
    pairing: &'a Pairing,
    findings: &'a Findings,
    waiting: HashMap<Key, Sighting>,
    bytes: usize,
    max_bytes: usize,
}

impl Matcher<'_> {
    fn run(&mut self, pages: [Receiver<Result<Page>>; 2]) -> Result<[u64; 2]> {
        // Only text has an order that this cannot know.
        let knows_order =
            self.pairing.key_columns().iter().all(|it| it.likeness.ours.physical() != Physical::Text);
        let mut rows = [0, 0];
        let mut last_keys: [Option<Key>; 2] = [None, None];
        let mut is_done = [false, false];
        while is_done != [true, true] {
            let is_index_behind = if knows_order { last_keys[1] < last_keys[0] } else { rows[1] < rows[0] };
            let side = usize::from(is_done[0] || (is_index_behind && !is_done[1]));
            let Ok(page) = pages[side].recv() else {
                is_done[side] = true;
                continue;
            };
            let page = page?;
            rows[side] += page.len() as u64;
            last_keys[side] = page.last().map(|(key, _)| key.clone()).or(last_keys[side].take());
            for (key, seen) in page {
                self.offer(key, seen)?;
            }
            if self.bytes > self.max_bytes {
                self.spill()?;
            }
        }
        self.spill().map(|()| rows)
    }

    fn offer(&mut self, plain: Key, seen: Sighting) -> Result<()> {
        let bytes = ROW_BYTES + 2 * plain.as_bytes().len();
        match self.waiting.entry(plain) {
            Entry::Vacant(place) => {
                place.insert(seen);
                self.bytes += bytes;
            }
            Entry::Occupied(place) => {
                let (plain, other) = place.remove_entry();
                self.bytes -= bytes;
                // If the keys are spelled differently, the index may have another row that is spelled alike.
                if other.side == seen.side || other.digest != seen.digest || other.key != seen.key {
                    self.findings.add_unmatched(self.pairing.number, &plain, &other)?;
                    self.findings.add_unmatched(self.pairing.number, &plain, &seen)?;
                }
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.bytes = 0;
        self.waiting
            .drain()
            .try_for_each(|(plain, seen)| self.findings.add_unmatched(self.pairing.number, &plain, &seen))
    }
}
