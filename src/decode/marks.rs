//! Reads what a message says about the source's transactions, for a topic that is applied in whole ones.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::{ChangeEvent, Content, Provenance};
use super::wire::token::{Fields, Token};
use crate::model::{
    Evidence, Mark, Millis, Op, Series, SnapshotRow, SnapshotStage, SourcePosition, TableCount, TableHash,
    TransactionEnd, TransactionPart,
};

/// Before this version, Debezium numbers a transaction's changes anew after a restart, and may leave some out.
const FIRST_RELIABLE_VERSION: [u32; 3] = [3, 6, 1];
/// How many lists of counts are remembered, and the longest text of one.
const MAX_COUNTS: usize = 256;
const MAX_COUNTS_BYTES: usize = 2048;

#[derive(Default)]
pub struct Marker {
    /// Earlier ENDs' counts, by their JSON. Most applications have only a few kinds of transaction.
    counts: HashMap<String, Arc<[TableCount]>, foldhash::fast::RandomState>,
    /// The two parts of the last table's name, and its hash.
    table: Option<([String; 2], TableHash)>,
    /// The last connector version that was found reliable.
    reliable_version: String,
}

/// What a change's mark needs beside its provenance. The last three are as in [`ChangeEvent`].
pub struct Placed {
    pub table: TableHash,
    pub op: Op,
    pub position: u64,
    pub source_ms: Millis,
}

impl Marker {
    /// `content` is `None` for a tombstone.
    pub fn mark(&mut self, content: Option<&Content<'_>>) -> Mark {
        let mark = match content {
            None => Some(Mark::Tombstone),
            Some(Content::Skipped(_)) => Some(Mark::NoChange),
            Some(Content::Boundary(fields)) if &*fields.text("status") == "BEGIN" => {
                let position = read_id(&fields.text("id")).map(|(_, position)| position);
                position.zip(fields.token("ts_ms").int()).map(|(position, ms)| Mark::Begin(position, ms))
            }
            Some(Content::Boundary(fields)) => self.end(fields).map(|end| Mark::End(end.into())),
            Some(Content::Watermark(tso)) => tso.map(Mark::Watermark),
            Some(Content::Statement(statement)) => Some(match statement.has_tso {
                true => stamped(statement.position, statement.source_ms),
                false => Mark::Unmarked,
            }),
            Some(Content::Change(event)) => Some(self.change(event).unwrap_or(Mark::Unmarked)),
        };
        mark.unwrap_or(Mark::Unreadable)
    }

    fn end(&mut self, fields: &Fields<'_>) -> Option<TransactionEnd> {
        let name = fields.text("id");
        let (id, commit) = read_id(&name)?;
        let counts = match fields.token("data_collections") {
            Token::Json(json) if json.len() <= MAX_COUNTS_BYTES => self.counts_of(json)?,
            other => read_counts(other)?,
        };
        let source_ms = fields.token("ts_ms").int()?;
        Some(TransactionEnd { id, commit, name: Box::from(&*name), source_ms, counts })
    }

    fn counts_of(&mut self, json: &str) -> Option<Arc<[TableCount]>> {
        if let Some(known) = self.counts.get(json) {
            return Some(known.clone());
        }
        if self.counts.len() >= MAX_COUNTS {
            self.counts.clear();
        }
        let counts = read_counts(Token::Json(json))?;
        self.counts.insert(json.to_owned(), counts.clone());
        Some(counts)
    }

    fn change(&mut self, event: &ChangeEvent<'_>) -> Option<Mark> {
        let ChangeEvent { op, position, source_ms, .. } = *event;
        match &event.provenance {
            Some(provenance) => {
                let table = self.table_of(event);
                self.of_envelope(provenance, Placed { table, op, position, source_ms })
            }
            None => event.has_tso.then(|| stamped(position, source_ms)),
        }
    }

    /// `None` for a change that does not say which transaction it is of.
    #[inline]
    pub fn of_envelope(&mut self, provenance: &Provenance<'_>, change: Placed) -> Option<Mark> {
        let Placed { table, op, position, source_ms } = change;
        if let Some(stage) = snapshot_stage(provenance.snapshot) {
            return Some(Mark::Snapshot(SnapshotRow { position, stage }));
        }
        let is_truncate = op == Op::Truncate;
        let (id, commit, evidence) = match provenance.transaction_id.text() {
            Some(name) => {
                let (id, own) = read_id(&name)?;
                let commit =
                    if id.series == Series::XID { after_previous(provenance).unwrap_or(own) } else { own };
                let number = provenance.number.int()?.try_into().ok().filter(|number| *number > 0)?;
                let is_reliable = self.is_reliable(provenance.version);
                (id, commit, if is_reliable { Evidence::Numbered(number) } else { Evidence::Renumbered })
            }
            None if is_truncate => match provenance.gtid.text() {
                Some(gtid) => SourcePosition::of_gtid(&gtid).map(|gtid| (gtid, gtid, Evidence::Alone))?,
                None => {
                    let place =
                        SourcePosition::of_binlog(&provenance.file.text()?, provenance.pos.int()? as u64)?;
                    let id = Series::BINLOG_TRUNCATES.at(place.number);
                    (id, id, Evidence::Alone)
                }
            },
            None => return None,
        };
        Some(Mark::Change(TransactionPart {
            id,
            commit,
            table,
            evidence,
            position,
            source_ms,
            is_truncate,
            is_excluded: false,
        }))
    }

    /// An END names a table by its schema, or where the source has none by its database.
    pub fn table_of(&mut self, event: &ChangeEvent<'_>) -> TableHash {
        let source = &event.source;
        let parts =
            [if source.schema.is_empty() { &*source.database } else { &*source.schema }, &*source.table];
        match &self.table {
            Some((known, hash)) if *known == parts => *hash,
            _ => self.table.insert((parts.map(String::from), TableHash::of(&parts.join(".")))).1,
        }
    }

    fn is_reliable(&mut self, version: Token<'_>) -> bool {
        let Some(version) = version.text().filter(|version| !version.is_empty()) else { return false };
        if version != self.reliable_version {
            let numbers = version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
            if numbers.take(3).lt(FIRST_RELIABLE_VERSION) {
                return false;
            }
            self.reliable_version = version.into_owned();
        }
        true
    }
}

/// PostgreSQL's logical messages are counted too, but are in no table's topic.
fn read_counts(list: Token<'_>) -> Option<Arc<[TableCount]>> {
    let mut counts = Vec::new();
    for item in list.items().unwrap_or_default() {
        let item = item.fields()?;
        let name = item.text("data_collection");
        let changes = item.token("event_count").int()?.try_into().ok()?;
        if !name.contains("LogicalDecodingMessage") {
            counts.push(TableCount { table: TableHash::of(&name), name: Arc::from(&*name), changes });
        }
    }
    Some(counts.into())
}

/// The number that a text begins with, and the rest of it.
#[inline]
fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// A transaction's id, and the position that the text gives. PostgreSQL's is `XID:LSN`, where only END's LSN is that
/// of the commit. MySQL's is the GTID, or else `file=NAME,pos=NUMBER`.
fn read_id(text: &str) -> Option<(SourcePosition, SourcePosition)> {
    if let Some((xid, rest)) = leading_number(text)
        && let Some(lsn) = rest.strip_prefix(':')
    {
        return Some((Series::XID.at(xid), Series::LSN.at(lsn.parse().ok()?)));
    }
    let position = match text.strip_prefix("file=").and_then(|rest| rest.rsplit_once(",pos=")) {
        Some((file, place)) => SourcePosition::of_binlog(file, place.parse().ok()?)?,
        None => SourcePosition::of_gtid(text)?,
    };
    Some((position, position))
}

/// PostgreSQL's `sequence` is the text `["PREVIOUS","OWN"]`, where the first is the end of the commit before this
/// change's. It is null in a connector's first transaction.
fn after_previous(provenance: &Provenance<'_>) -> Option<SourcePosition> {
    let (Token::Json(sequence) | Token::Text(sequence)) = provenance.sequence else { return None };
    let start = sequence.bytes().position(|byte| !matches!(byte, b'"' | b'[' | b'\\'))?;
    let (previous, _) = leading_number(&sequence[start..])?;
    Some(Series::LSN.at(previous.saturating_add(1)))
}

fn snapshot_stage(snapshot: Token<'_>) -> Option<SnapshotStage> {
    match &*snapshot.scalar()? {
        "false" => None,
        "last" => Some(SnapshotStage::Last),
        "incremental" => Some(SnapshotStage::Incremental),
        _ => Some(SnapshotStage::Ongoing),
    }
}

/// A change of TiCDC's, whose transaction is known by its commit timestamp.
fn stamped(tso: u64, source_ms: Millis) -> Mark {
    let commit = Series::TSO.at(tso);
    Mark::Change(TransactionPart {
        id: commit,
        commit,
        table: TableHash::of(""),
        evidence: Evidence::Watermarks,
        position: tso,
        source_ms,
        is_truncate: false,
        is_excluded: false,
    })
}
