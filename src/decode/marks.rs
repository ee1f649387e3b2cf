//! Reads what a message says about the source's transactions, for a topic that is applied in whole transactions.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::{ChangeEvent, Content, LogPlace, Provenance};
use super::wire::token::{Fields, Token};
use crate::model::{
    Evidence, Mark, Op, Series, SnapshotRow, SnapshotStage, SourcePosition, TableCount, TableHash,
    TransactionEnd, TransactionPart,
};

/// Before this version, Debezium numbers a transaction's changes anew after a restart, and may leave some out.
const FIRST_RELIABLE_VERSION: [u32; 3] = [3, 6, 1];
/// How many lists of counts are remembered, and the longest text of one.
const MAX_COUNTS: usize = 256;
const MAX_COUNTS_BYTES: usize = 2048;

#[derive(Default)]
pub struct Marker {
    /// The changes to each table that earlier END messages counted, by their JSON.
    /// Most applications have only a few kinds of transaction.
    counts: HashMap<String, Arc<[TableCount]>, foldhash::fast::RandomState>,
    /// The two parts of the last table's name, and its hash.
    table: Option<([String; 2], TableHash)>,
    /// The last connector version that was found reliable.
    reliable_version: String,
}

impl Marker {
    pub fn mark(&mut self, content: &Content<'_>) -> Mark {
        match content {
            Content::Tombstone => Mark::Tombstone,
            Content::Skipped(_) => Mark::NoChange,
            Content::Boundary(fields) if &*fields.text("status") == "BEGIN" => {
                begin(fields).unwrap_or(Mark::Unreadable)
            }
            Content::Boundary(fields) => {
                self.end(fields).map_or(Mark::Unreadable, |end| Mark::End(end.into()))
            }
            Content::Watermark(tso) => tso.map_or(Mark::Unreadable, Mark::Watermark),
            Content::Statement(statement) => of_tso(statement.place),
            Content::Change(event) => {
                let Some(provenance) = &event.provenance else { return of_tso(event.place) };
                let table = self.table_of(event);
                self.of_envelope(provenance, table, event.op, event.place).unwrap_or(Mark::Unmarked)
            }
        }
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

    /// `None` for a change that does not say which transaction it belongs to.
    #[inline]
    pub fn of_envelope(
        &mut self,
        provenance: &Provenance<'_>,
        table: TableHash,
        op: Op,
        place: LogPlace,
    ) -> Option<Mark> {
        let LogPlace { position, source_ms, .. } = place;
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
            None if is_truncate => {
                let id = truncate_id(provenance)?;
                (id, id, Evidence::Alone)
            }
            None => return None,
        };
        Some(Mark::Change(TransactionPart {
            id,
            commit,
            table,
            evidence,
            position,
            source_ms,
            is_delete: op == Op::Delete,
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

fn begin(fields: &Fields<'_>) -> Option<Mark> {
    let (_, position) = read_id(&fields.text("id"))?;
    Some(Mark::Begin(position, fields.token("ts_ms").int()?))
}

/// MySQL's truncates name no transaction, so each counts as one of its own.
fn truncate_id(provenance: &Provenance<'_>) -> Option<SourcePosition> {
    if let Some(gtid) = provenance.gtid.text() {
        return SourcePosition::of_gtid(&gtid);
    }
    let in_binlog = SourcePosition::of_binlog(&provenance.file.text()?, provenance.pos.int()? as u64)?;
    Some(Series::BINLOG_TRUNCATES.at(in_binlog.number))
}

/// Reads an END's `data_collections`. It leaves out PostgreSQL's logical messages, which are in no table's topic.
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

/// The mark of a message that is not Debezium's. Only TiCDC's name their transaction, by its commit timestamp.
fn of_tso(place: LogPlace) -> Mark {
    if !place.is_tso {
        return Mark::Unmarked;
    }
    let commit = Series::TSO.at(place.position);
    Mark::Change(TransactionPart {
        id: commit,
        commit,
        table: TableHash::of(""),
        evidence: Evidence::Watermarks,
        position: place.position,
        source_ms: place.source_ms,
        // Only Debezium follows a delete with a tombstone.
        is_delete: false,
        is_truncate: false,
        is_excluded: false,
    })
}
