//! Turns a parsed message into rows of its table's tablet.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::event::{ChangeEvent, Images, Style};
use super::format::debezium::{NEW_KEY_HEADER, OLD_KEY_HEADER};
use super::table::SourceTable;
use super::table::layout::DecodedRow;
use super::wire::key::{KEY_REMEDY, RecordKey};
use super::wire::token::{Fields, Str};
use super::{Decoded, Decoder};
use crate::config::{Absent, Format};
use crate::model::{Error, ErrorKind, Key, Millis, NoHeaders, Op, Record, Result, Version};

/// PostgreSQL's limit for an index.
const MAX_KEY_COLUMNS: usize = 32;

impl Decoder {
    pub(super) fn apply(
        &mut self,
        record: &Record<'_>,
        event: ChangeEvent<'_>,
        key: RecordKey<'_>,
        is_guess: bool,
    ) -> Result<Decoded> {
        let declared = self.declared_key.clone();
        // Rebound, so that all three may borrow from each other.
        let (mut event, mut key): (ChangeEvent<'_>, RecordKey<'_>) = (event, key);
        let is_flat = matches!(event.style, Style::Flat);
        if is_flat {
            key.name_bare(&declared);
        }
        let key_names: SmallVec<[Str<'_>; 4]> = match &event.style {
            _ if !declared.is_empty() => declared.iter().map(|name| name.as_str().into()).collect(),
            Style::Binlog { key, .. } => {
                key.iter().take(MAX_KEY_COLUMNS + 1).map(|name| as_spelled_in(&event.rows, name)).collect()
            }
            Style::Debezium | Style::Flat => key.fields.0.iter().map(|(name, _)| name.clone()).collect(),
        };
        if key_names.len() > MAX_KEY_COLUMNS {
            return Err(Error::bad_record(
                format!("the key has more than {MAX_KEY_COLUMNS} columns"),
                KEY_REMEDY,
            ));
        }
        let target = SourceTable {
            names: event.names.each_ref().map(|name| &**name),
            schema: event.schema.as_ref(),
            key: &key_names.iter().map(|name| &**name).collect::<SmallVec<[&str; 4]>>(),
            key_schema: key.schema.as_deref(),
            is_flat,
            is_flattened: is_flat && self.tables.settings.format != Format::Plain,
            keeps_absent: event.op == Op::Update
                && match self.tables.settings.absent {
                    Absent::Auto => matches!(event.style, Style::Binlog { may_be_minimal: true, .. }),
                    absent => absent == Absent::Unchanged,
                },
        };
        if !self.tables.is_wanted(&target) {
            return Ok(Decoded::Passed("excluded"));
        }
        if is_guess {
            self.check_guess(&target, &event.rows[0].row)?;
        }
        let position = Version::position_of(event.position, matches!(event.op, Op::Create | Op::Update));
        let version = self.version(record, event.sent_ms, position);
        if event.op == Op::Truncate {
            return self.tables.truncate(&target, version).and(Ok(Decoded::Truncate));
        }
        if target.key.is_empty() {
            return Err(key.absence());
        }
        for Images { row, .. } in &mut event.rows {
            complete_key(row, event.op, &key_names, &key.fields, is_flat);
        }
        let rows = self.read_rows(&target, &event.rows)?;
        self.push_rows(record, &event, &rows, version)?;
        Ok(Decoded::Change(event.source_ms.max(0)))
    }

    /// Any JSON object could be a row. Taking a stray one for that would blank a real row.
    fn check_guess(&self, target: &SourceTable<'_>, row: &Fields<'_>) -> Result<()> {
        let (doubt, remedy) = if target.key.is_empty() {
            ("it has no key".into(), "If it is a plain row, set table.key to the columns that identify it")
        } else if let Some(name) = target.key.iter().find(|name| !row.has(name)) {
            (
                format!("it lacks its key's column {name}"),
                "Correct table.key, or if the record's key holds that column, set decode.format=json or avro",
            )
        } else if self.tables.has_carried(false) {
            (
                "the topic's other rows come in envelopes".into(),
                "If it is a plain row, set decode.format=json or avro",
            )
        } else {
            return Ok(());
        };
        let cause =
            format!("it is not Debezium's (no `op`), Canal's or Maxwell's, and as a plain row {doubt}");
        Err(Error::bad_record(cause, remedy))
    }

    /// All the rows in one layout, or none.
    fn read_rows<'a>(
        &mut self,
        target: &SourceTable<'_>,
        images: &[Images<'a>],
    ) -> Result<SmallVec<[DecodedRow<'a>; 1]>> {
        loop {
            let revision = self.tables.revision;
            // A short row of a wide table, or a large exponent, takes far more room than its text.
            let (mut rows, mut room) = (SmallVec::new(), 4 * self.tables.settings.message_bytes.max(1 << 20));
            for Images { row, .. } in images {
                let row = self.tables.read(target, row)?;
                room = room.checked_sub(if images.len() > 1 { row.bytes() } else { 0 }).ok_or_else(|| {
                    Error::bad_record(
                        "its rows take too much room once decoded",
                        "Raise decode.max.message.size, or have the producer send fewer rows at once",
                    )
                })?;
                rows.push(row);
            }
            if images.len() == 1 || revision == self.tables.revision {
                return Ok(rows);
            }
        }
    }

    fn push_rows(
        &mut self,
        record: &Record<'_>,
        event: &ChangeEvent<'_>,
        rows: &[DecodedRow<'_>],
        first: Version,
    ) -> Result<()> {
        let mut versions = (0..).map(|row| Version { row, ..first });
        let mut next = || versions.next().unwrap_or(first);
        for (row, images) in rows.iter().zip(&event.rows) {
            if let Some(old) =
                self.key_before(event, images).filter(|old| *old != self.tables.layout().key_of(row))
            {
                self.tables.delete(&old, next(), Some(&self.tables.layout().key_of(row)));
                self.tables.push(Op::Create, next(), row, Some(&old));
                continue;
            }
            let link = match (&event.style, event.op) {
                (Style::Binlog { .. }, _) => None,
                (_, Op::Delete) => self.link(record, NEW_KEY_HEADER)?,
                _ if row.missing.is_empty() => None,
                _ => self.link(record, OLD_KEY_HEADER)?,
            };
            self.tables.push(event.op, next(), row, link.as_ref());
        }
        Ok(())
    }

    /// The key that an update's row had, where the producer would not have split a change of it in two.
    fn key_before(&self, event: &ChangeEvent<'_>, images: &Images<'_>) -> Option<Key> {
        let unchanged = match event.style {
            _ if event.op != Op::Update => return None,
            Style::Binlog { .. } => &images.row,
            // Debezium knows nothing of `table.key`.
            Style::Debezium if !self.declared_key.is_empty() => &Fields::default(),
            Style::Debezium | Style::Flat => return None,
        };
        self.tables.layout().read_key(&images.before.fields()?, unchanged)
    }

    pub(super) fn tombstone(&mut self, record: &Record<'_>, key: RecordKey<'_>) -> Result<Decoded> {
        let declared = self.declared_key.clone();
        let mut key: RecordKey<'_> = key;
        let is_flat = matches!(self.tables.settings.format, Format::Flattened | Format::Plain)
            || self.tables.has_carried(true);
        if is_flat || !self.tables.has_carried(false) {
            key.name_bare(&declared);
        }
        let is_wanted = self.tables.is_tombstone_wanted(&key, is_flat);
        if is_wanted == Some(false) {
            return Ok(Decoded::Passed("excluded"));
        }
        let is_a_row =
            !declared.is_empty() && key.fields.0.len() > declared.len() && !self.tables.has_carried(false);
        if is_a_row && self.log == Version::LOAD_LOG {
            return Err(Error::bad_record(
                "a tombstone's key has more columns than table.key",
                "If this is a row, remove the TAB after it",
            ));
        }
        let has_table = is_wanted.is_some() && !key.fields.0.is_empty() && self.tables.find_by_key(&key)?;
        let Some(key) =
            has_table.then(|| self.tables.layout().read_key(&key.fields, &Fields::default())).flatten()
        else {
            // After an envelope's delete it has nothing left to do. Among bare rows it is the only delete.
            let cause = "the tombstone's key fits no table of the topic, or several";
            let remedy = "Give each table a topic, and the record's key the columns of table.key";
            return if is_flat {
                Err(Error::bad_record(cause, remedy))
            } else {
                Ok(Decoded::Passed("stray_tombstone"))
            };
        };
        let link = self.link(record, NEW_KEY_HEADER)?;
        // With its delete's position, a tombstone sorts as the delete does against other partitions.
        let Version { partition, offset, position, .. } = self.previous;
        let follows = (partition, offset + 1) == (record.partition as u32, record.offset as u64);
        let version = self.version(record, None, if follows { position } else { 0 });
        self.tables.delete(&key, version, link.as_ref());
        Ok(Decoded::Change(0))
    }

    /// The other half of a key change. Without it, a column that the create left out stays unresolved.
    fn link(&mut self, record: &Record<'_>, header: &CStr) -> Result<Option<Key>> {
        let Some(other) = record.headers.last(header) else { return Ok(None) };
        let read = |decoder: &mut Self, key: RecordKey<'_>| {
            Ok(decoder.tables.layout().read_key(&key.fields, &Fields::default()))
        };
        match self.with_key(&Record { key: Some(other), headers: &NoHeaders, ..*record }, read) {
            Err(error) if error.kind == ErrorKind::BadRecord => Ok(None),
            result => result,
        }
    }

    fn version(&mut self, record: &Record<'_>, sent_ms: Option<Millis>, position: u64) -> Version {
        self.fallback_ms = sent_ms.unwrap_or(self.fallback_ms);
        self.previous = Version {
            timestamp_ms: record.timestamp_ms.unwrap_or(self.fallback_ms).max(0),
            position,
            log: self.log,
            partition: record.partition as u32,
            offset: record.offset as u64,
            row: 0,
        };
        self.previous
    }
}

/// MySQL's names of columns ignore case, and Maxwell lowers those of the key.
fn as_spelled_in<'a>(rows: &[Images<'a>], name: &Str<'a>) -> Str<'a> {
    let mut fields = rows.iter().take(1).flat_map(|images| &images.row.0);
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map_or(name, |(field, _)| field).clone()
}

/// Of a delete only the key is read, since PostgreSQL pads the rest with filler. A bare row may leave
/// its key's columns to the record's key.
fn complete_key<'a>(row: &mut Fields<'a>, op: Op, names: &[Str<'a>], key: &Fields<'a>, is_flat: bool) {
    if op == Op::Delete {
        let sources = if is_flat { [&*row, key] } else { [key, &*row] };
        let token = |name: &str| sources.iter().find_map(|fields| fields.get(name));
        row.0 = names.iter().filter_map(|name| Some((name.clone(), token(name)?))).collect();
    } else if is_flat {
        let absent = Vec::from_iter(names.iter().filter(|name| !row.has(name)));
        row.0.extend(absent.into_iter().filter_map(|name| Some((name.clone(), key.get(name)?))));
    }
}
