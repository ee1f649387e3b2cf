//! Reads all of a table on both sides, and keeps the keys whose rows were not alike.
//!
//! Each side is read in the order of its own key, by a thread of its own, and only a digest of each row is kept.
//! Where the two orders agree, a row is soon matched with its equal, and both are forgotten. Where they differ, as
//! under different collations, the rows that are still unmatched go to disk and are matched there.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::Scope;

use super::findings::{Findings, RowSummary, Side};
use super::pairing::Pairing;
use super::report::TableReport;
use super::sides::{PAGE_ROWS, Pace, Sides};
use crate::index::Index;
use crate::model::{DELETED_AT, Error, Key, Physical, Result, Value};
use crate::source::Source;

/// What a waiting row takes besides its key, with the slack of a hash table.
const ROW_BYTES: usize = 256;
/// The assumed size of a row with an unresolved value. Connectors leave out only values that are large.
const LARGE_ROW_BYTES: usize = 1 << 16;

/// Each row by its plain key.
type Page = Vec<(Key, RowSummary)>;
type Sender = SyncSender<Result<Page>>;

/// Enters in the report how many rows each side has.
pub fn scan(pairing: &Pairing, sides: &mut Sides<'_>, report: &mut TableReport) -> Result<()> {
    let Sides { index, source, findings, pace, budget, is_repairing } = sides;
    if *is_repairing {
        add_unresolved(pairing, index, findings)?;
    }
    std::thread::scope(|scope| {
        let mut source = Feed::start(scope, |sender| read_source(pairing, source, pace, sender));
        let mut index = Feed::start(scope, |sender| read_index(pairing, index, sender));
        let mut matcher =
            Matcher { pairing, findings, waiting: HashMap::new(), bytes: 0, max_bytes: budget.batch };
        matcher.run(&mut source, &mut index)?;
        report.source_rows = source.rows;
        report.index_rows = index.rows;
        Ok(())
    })
}

/// The pages that one side's thread reads, and how far they have been taken.
struct Feed {
    pages: Receiver<Result<Page>>,
    rows: u64,
    last_key: Option<Key>,
    is_done: bool,
}

impl Feed {
    fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        read: impl FnOnce(&Sender) -> Result<()> + Send + 'scope,
    ) -> Self {
        let (sender, pages) = mpsc::sync_channel(1);
        scope.spawn(move || {
            if let Err(error) = read(&sender) {
                // If nobody listens, the scan has already failed for another reason.
                let _ = sender.send(Err(error));
            }
        });
        Self { pages, rows: 0, last_key: None, is_done: false }
    }
}

/// Makes a candidate of each row that has a value which no change has supplied. The value may be NULL at the source
/// too, so that the rows are alike, but only a repair marks it as resolved.
fn add_unresolved(pairing: &Pairing, index: &mut Index, findings: &Findings) -> Result<()> {
    index.read(|tx| {
        tx.inspect().each_unresolved(&pairing.table.name, &mut |key| {
            let plain = pairing.plain_form(&key);
            // This extra entry for the key makes it a candidate, whatever the digests are.
            let seen = RowSummary { side: Side::Index, digest: 0, key: Some(key), bytes: LARGE_ROW_BYTES };
            findings.add_unmatched(pairing.number, &plain, &seen)
        })
    })
}

fn summarise(pairing: &Pairing, side: Side, row: &[Value<'_>]) -> (Key, RowSummary) {
    let plain = pairing.plain_key(row);
    let key = pairing.key_of(row);
    let length =
        |value: &Value<'_>| value.as_text().map(str::len).or(value.as_bytes().map(<[u8]>::len)).unwrap_or(0);
    let bytes = size_of_val(row) + row.iter().map(length).sum::<usize>();
    let key = if key == plain { None } else { Some(key) };
    (plain, RowSummary { side, digest: pairing.digest(row), key, bytes })
}

/// This fails only if the matcher has stopped, and then the matcher's error is the one that is reported.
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
                    page.push(summarise(pairing, Side::Source, &pairing.row_of(part, values)?));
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
                    page.push(summarise(pairing, Side::Index, &row));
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
    waiting: HashMap<Key, RowSummary>,
    bytes: usize,
    max_bytes: usize,
}

impl Matcher<'_> {
    /// Always takes the next page from the side that is behind, so that few rows wait.
    fn run(&mut self, source: &mut Feed, index: &mut Feed) -> Result<()> {
        // Text sorts by a collation that is unknown here, so for such keys the counts of rows say who is behind.
        let knows_order =
            self.pairing.key_columns().iter().all(|it| it.likeness.ours.physical() != Physical::Text);
        while !source.is_done || !index.is_done {
            let is_index_behind =
                if knows_order { index.last_key < source.last_key } else { index.rows < source.rows };
            let feed = if source.is_done || (is_index_behind && !index.is_done) {
                &mut *index
            } else {
                &mut *source
            };
            let Ok(page) = feed.pages.recv() else {
                feed.is_done = true;
                continue;
            };
            let page = page?;
            feed.rows += page.len() as u64;
            if let Some((key, _)) = page.last() {
                feed.last_key = Some(key.clone());
            }
            for (key, seen) in page {
                self.offer(key, seen)?;
            }
            if self.bytes > self.max_bytes {
                self.spill()?;
            }
        }
        self.spill()
    }

    fn offer(&mut self, plain: Key, seen: RowSummary) -> Result<()> {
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
