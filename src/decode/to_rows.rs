//! Turns events into rows of their tables' tablets.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::event::{ChangeEvent, Images, Statement, Style};
use super::format::debezium::{NEW_KEY_HEADER, OLD_KEY_HEADER};
use super::key_fields::{fill_in_key, key_names, may_have_filler, no_key, reduce_to_key};
use super::keys::KeyReader;
use super::outcome::{Decoded, Skip};
use super::table::{DecodedRow, SourceTable, Tables, guards};
use super::versions::Versions;
use super::wire::key::{ROUTED_KEY_FIELD, RecordKey};
use super::wire::token::{Fields, Token};
use super::{document_key, keyless, statements};
use crate::config::Absent;
use crate::model::{Error, ErrorKind, Key, NoHeaders, Op, Record, Result, Suspicion, SuspicionKind, Version};

/// Whether the bare keys of flat rows' records, which name no columns, have been equal to the keys in the rows
/// themselves. If not, a tombstone would miss its row.
#[derive(Clone, Copy, PartialEq)]
pub enum BareKeys {
    Unseen,
    NeverAlike,
    Alike,
    /// Some have and some have not, so most tombstones may be good.
    Mixed,
}

/// Every row of a message is read and checked before the first is added, so an error adds nothing.
pub struct RowMaker {
    pub tables: Tables,
    pub keys: KeyReader,
    pub versions: Versions,
    pub bare_keys: BareKeys,
    /// Whether the last record was a delete, or its tombstone, that may begin a key change which has no headers.
    pub may_be_half: bool,
    /// Whether a row of a Debezium snapshot has been added since the decoder was last asked.
    pub has_snapshot_rows: bool,
}

impl RowMaker {
    pub fn add_event(&mut self, record: &Record<'_>, event: ChangeEvent<'_>) -> Result<Decoded> {
        let is_flat = matches!(event.style, Style::Flat { .. });
        let is_binlog = matches!(event.style, Style::Binlog { .. });
        let declared = self.keys.declared.clone();
        let framed;
        let mut key = if is_binlog {
            RecordKey::default()
        } else {
            framed = self.keys.frame(record);
            self.keys.open(&framed)?
        };
        // Binding the event again shortens its lifetime, so that its rows may borrow from `declared` and `framed`.
        let mut event: ChangeEvent<'_> = event;
        if is_flat {
            key.name_bare(&declared);
            document_key::name_for_row(
                &mut key,
                &event.rows[0].row,
                event.source.borrowed(),
                &mut self.tables,
            )?;
        }
        let is_routed_left_out = self.settle_routed(&event, &mut key);
        let key_names = key_names(&declared, &event, &key)?;
        let key_columns: SmallVec<[&str; 4]> = key_names.iter().map(|name| &**name).collect();
        let source = SourceTable {
            name: event.source.borrowed(),
            schema: event.schema.as_ref(),
            key: &key_columns,
            key_schema: key.schema.as_deref(),
            is_key_nullable: !may_have_filler(&event)
                || key.fields.0.iter().any(|(_, token)| token.is_null()),
            is_flat,
            keeps_absent: self.keeps_absent(&event),
            connector: if let Style::Debezium { connector, .. } = event.style {
                connector
            } else {
                Token::Null
            },
            is_binlog,
            dated_ms: record.timestamp_ms.or(event.place.sent_ms),
        };
        if !self.tables.is_included(source.name) || self.is_copy_of_known_table(&source) {
            return Ok(Decoded::Skipped(Skip::Excluded));
        }
        if matches!(event.style, Style::Flat { is_guess: true }) {
            self.check_guess(&source, &event.rows[0].row)?;
        }
        let position =
            Version::position_of(event.place.position, matches!(event.op, Op::Create | Op::Update));
        let version = self.versions.of_message(record, event.place.sent_ms, position);
        if event.op == Op::Truncate {
            self.tables.truncate(&source, version)?;
            return Ok(Decoded::Truncate);
        }
        if source.key.is_empty() {
            if !self.keeps_keyless(&source) {
                return Err(no_key(&event, &key));
            }
            self.add_keyless(&source, &event, version)?;
            return Ok(Decoded::Change(event.place.source_ms.max(0)));
        }
        let mut only_in_key = Fields::default();
        for Images { row, .. } in &mut event.rows {
            if event.op == Op::Delete {
                reduce_to_key(row, &key_names, &key.fields, is_flat);
            } else {
                only_in_key = fill_in_key(row, &key_names, &key.fields, is_flat);
            }
        }
        let rows = self.read_rows(&source, &event.rows)?;
        if event.op != Op::Delete && !source.keeps_absent {
            guards::check_filtered_columns(self.tables.layout(), &event.rows[0].row, &self.tables.settings)?;
        }
        self.push_rows(record, &event, &rows, &only_in_key, version)?;
        self.has_snapshot_rows |= matches!(event.style, Style::Debezium { is_snapshot: true, .. });
        let layout = self.tables.layout_mut();
        if matches!(event.style, Style::Debezium { lacks_large_values: true, .. }) {
            layout.suspect_nulls(&rows[0]);
        }
        if is_routed_left_out {
            layout.builder.suspect(Suspicion::new(ROUTED_KEY_FIELD, SuspicionKind::ShardsShareKeys));
        }
        if is_flat && key.is_bare() && self.bare_keys != BareKeys::Mixed {
            self.compare_bare_key(&key, &rows[0], version);
        }
        Ok(Decoded::Change(event.place.source_ms.max(0)))
    }

    /// Updates [`Self::bare_keys`] for a flat row that has just been added.
    fn compare_bare_key(&mut self, key: &RecordKey<'_>, row: &DecodedRow<'_>, version: Version) {
        let layout = self.tables.layout();
        let is_alike = layout.read_key(&key.fields, &Fields::default()) == Some(layout.key_of(row));
        if !is_alike && self.bare_keys != BareKeys::NeverAlike {
            self.tables.remember_other_keys(version);
        }
        self.bare_keys = match (self.bare_keys, is_alike) {
            (BareKeys::Unseen | BareKeys::Alike, true) => BareKeys::Alike,
            (BareKeys::Unseen | BareKeys::NeverAlike, false) => BareKeys::NeverAlike,
            _ => BareKeys::Mixed,
        };
    }

    fn keeps_keyless(&self, source: &SourceTable<'_>) -> bool {
        self.tables.targets.of(source.name).is_ok_and(|target| self.tables.rules_of(&target).keeps_keyless)
    }

    /// Adds each insert and each delete with its whole row. An update is one of each.
    fn add_keyless(
        &mut self,
        source: &SourceTable<'_>,
        event: &ChangeEvent<'_>,
        first: Version,
    ) -> Result<()> {
        let source = SourceTable { keeps_absent: false, ..*source };
        let (ops, images): (Vec<Op>, Vec<Images<'_>>) =
            keyless::whole_rows(event, &self.tables)?.into_iter().unzip();
        let rows = self.read_rows(&source, &images)?;
        if rows.iter().any(|row| !row.missing.is_empty()) || self.tables.layout().shape().columns.is_empty() {
            return Err(keyless::not_whole());
        }
        guards::check_filtered_columns(self.tables.layout(), &images[0].row, &self.tables.settings)?;
        let first_number = self.tables.layout().first_number(rows.len());
        for (number, (op, row)) in (first_number..).zip(ops.into_iter().zip(&rows)) {
            let position = Version::position_of(event.place.position, op == Op::Create);
            self.tables.push(op, Version { row: number, position, ..first }, row, None);
        }
        Ok(())
    }

    /// Whether an online schema change has made the table, and it would share the target of the table that it copies.
    fn is_copy_of_known_table(&self, source: &SourceTable<'_>) -> bool {
        source.is_binlog
            && statements::helped_table(source.name, &self.tables)
                .is_some_and(|original| self.tables.has_carried(original))
    }

    pub fn add_statement(&mut self, record: &Record<'_>, statement: &Statement<'_>) -> Result<Decoded> {
        let position = Version::position_of(statement.place.position, false);
        let version = self.versions.of_message(record, statement.place.sent_ms, position);
        for tablet in statements::tablets_of(statement, version, &self.tables)? {
            self.tables.add_tablet(tablet);
        }
        Ok(Decoded::Skipped(Skip::SchemaChange))
    }

    /// Makes the topic router's field part of the key wherever source tables may share a target. Returns true if
    /// the field is needed but has to be left out, because the target was made without it.
    fn settle_routed(&mut self, event: &ChangeEvent<'_>, key: &mut RecordKey<'_>) -> bool {
        if key.routed.is_none() {
            return false;
        }
        // Flat rows take their table's name from the topic, which the router has given to them all.
        let may_merge = self.tables.settings.may_merge || matches!(event.style, Style::Flat { .. });
        let is_chosen_here = self.keys.declared.is_empty();
        if is_chosen_here && !may_merge {
            return false;
        }
        if is_chosen_here && self.tables.has_key_without(event.source.borrowed(), ROUTED_KEY_FIELD) {
            return true;
        }
        key.include_routed();
        false
    }

    /// Whether a column that this event leaves out keeps its value, rather than becoming NULL.
    fn keeps_absent(&self, event: &ChangeEvent<'_>) -> bool {
        if event.op != Op::Update {
            return false;
        }
        match self.tables.settings.absent {
            Absent::Auto => matches!(event.style, Style::Binlog { may_be_minimal: true, .. }),
            Absent::Null => false,
            Absent::Unchanged => true,
        }
    }

    /// Any JSON object could be a plain row, and taking a stray message for one would blank a real row. So
    /// the guess stands only if the object holds its own key, and the topic has carried no envelopes.
    fn check_guess(&self, source: &SourceTable<'_>, row: &Fields<'_>) -> Result<()> {
        let refuse = |doubt: &str, remedy: &str| {
            let cause =
                format!("it is not Debezium's (no `op`), Canal's or Maxwell's, and as a plain row {doubt}");
            Err(Error::bad_record(cause, remedy))
        };
        if source.key.is_empty() && !self.keeps_keyless(source) {
            return refuse(
                "it has no key",
                "If it is a plain row, set table.key to the columns that identify it, or table.keyless=keep",
            );
        }
        if let Some(name) = source.key.iter().find(|name| !row.has(name)) {
            return refuse(
                &format!("it lacks its key's column {name}"),
                "Correct table.key, or if the record's key holds that column, set decode.format=json or avro",
            );
        }
        if self.tables.has_envelopes() {
            return refuse(
                "the topic's other rows come in envelopes",
                "If it is a plain row, set decode.format=json or avro",
            );
        }
        Ok(())
    }

    /// Reads all the rows in the table's current layout. A row may widen the layout, and then the rows
    /// before it no longer fit, so all are read again.
    fn read_rows<'a>(
        &mut self,
        source: &SourceTable<'_>,
        images: &[Images<'a>],
    ) -> Result<SmallVec<[DecodedRow<'a>; 1]>> {
        let is_batch = images.len() > 1;
        // A short row of a wide table, or a large exponent, takes far more memory than its text.
        let max_bytes = 4 * self.tables.settings.message_bytes.max(1 << 20);
        loop {
            let layouts_made = self.tables.layouts_made;
            let mut rows = SmallVec::new();
            let mut bytes = 0;
            for Images { row, .. } in images {
                let row = self.tables.read(source, row)?;
                if is_batch {
                    bytes += row.bytes();
                }
                if bytes > max_bytes {
                    return Err(Error::bad_record(
                        "its rows take too much room once decoded",
                        "Raise decode.max.message.size, or have the producer send fewer rows at once",
                    ));
                }
                rows.push(row);
            }
            if !is_batch || layouts_made == self.tables.layouts_made {
                return Ok(rows);
            }
        }
    }

    /// Adds the rows, numbered from `first`. An update that changes the key becomes a delete and a create.
    fn push_rows(
        &mut self,
        record: &Record<'_>,
        event: &ChangeEvent<'_>,
        rows: &[DecodedRow<'_>],
        only_in_key: &Fields<'_>,
        first: Version,
    ) -> Result<()> {
        // Each row may become two changes.
        let mut version = Version { row: self.tables.layout().first_number(2 * rows.len()), ..first };
        for (row, images) in rows.iter().zip(&event.rows) {
            if let Some(old_key) = self.key_before(event, images, only_in_key)
                && let new_key = self.tables.layout().key_of(row)
                && old_key != new_key
            {
                self.tables.delete(&old_key, version, Some(&new_key));
                version.row += 1;
                self.tables.push(Op::Create, version, row, Some(&old_key));
            } else {
                let link = match (&event.style, event.op) {
                    (Style::Binlog { .. }, _) => None,
                    (_, Op::Delete) => self.linked_key(record, NEW_KEY_HEADER)?,
                    // A whole row inherits nothing from an old key.
                    _ if row.missing.is_empty() => None,
                    _ => self.linked_key(record, OLD_KEY_HEADER)?,
                };
                self.may_be_half = event.op == Op::Delete && link.is_none() && event.place.position != 0;
                self.tables.push(event.op, version, row, link.as_ref());
            }
            version.row += 1;
        }
        Ok(())
    }

    /// The key that an update's row had before. `None` where the producer sends a change of key as a delete
    /// and a create by itself, and where the message does not give the old key.
    fn key_before(
        &self,
        event: &ChangeEvent<'_>,
        images: &Images<'_>,
        only_in_key: &Fields<'_>,
    ) -> Option<Key> {
        if event.op != Op::Update {
            return None;
        }
        let unchanged = match event.style {
            Style::Binlog { .. } => &images.row,
            // Debezium splits a change of the source's own key, but knows nothing of `table.key`.
            Style::Debezium { .. } if !self.keys.declared.is_empty() => only_in_key,
            Style::Debezium { .. } | Style::Flat { .. } => return None,
        };
        self.tables.layout().read_key(&images.before.fields()?, unchanged)
    }

    /// The other key of a change of key, which Debezium puts in a header. It lets the create inherit the
    /// columns that it leaves out. A header that cannot be read counts as none, since the change itself is good.
    pub(super) fn linked_key(&mut self, record: &Record<'_>, header: &CStr) -> Result<Option<Key>> {
        let Some(bytes) = record.headers.last(header) else { return Ok(None) };
        let framed = self.keys.frame(&Record { key: Some(bytes), headers: &NoHeaders, ..*record });
        match self.keys.open(&framed) {
            Ok(mut key) => {
                key.include_routed();
                Ok(self.tables.layout().read_key(&key.fields, &Fields::default()))
            }
            Err(error) if error.kind == ErrorKind::BadKey => Ok(None),
            Err(error) => Err(error),
        }
    }
}
