//! Turns a tombstone into the delete of its row, or says why it cannot.

use super::format::debezium::NEW_KEY_HEADER;
use super::outcome::{Decoded, Skip};
use super::table::tombstone::{self, Listing};
use super::to_rows::{BareKeys, RowMaker};
use super::wire::key::RecordKey;
use super::wire::token::Fields;
use super::{document_key, keyless};
use crate::config::Format;
use crate::model::{Error, Record, Result, Suspicion, SuspicionKind};

impl RowMaker {
    /// Deletes the row that a record with no value names.
    pub fn add_tombstone(&mut self, record: &Record<'_>) -> Result<Decoded> {
        let is_flat = matches!(self.tables.settings.format, Format::Flattened | Format::Plain)
            || self.tables.has_flat_rows();
        if record.key.is_none() && self.tables.settings.rules.any(|rules| rules.keeps_keyless) {
            // Debezium follows a delete with a tombstone even where there is no key. A flat row has no other delete.
            return if is_flat {
                Err(keyless::not_whole())
            } else {
                Ok(Decoded::Skipped(Skip::StrayTombstone))
            };
        }
        let declared = self.keys.declared.clone();
        let framed = self.keys.frame(record);
        let mut key = self.keys.open(&framed)?;
        let may_be_flat =
            is_flat || (self.tables.settings.format == Format::Auto && !self.tables.has_envelopes());
        if may_be_flat {
            key.name_bare(&declared);
        }
        document_key::name_for_tombstone(&mut key, &self.tables);
        let listing = tombstone::listing(&self.tables, &key, is_flat);
        if listing == Listing::Excluded {
            return Ok(Decoded::Skipped(Skip::Excluded));
        }
        // In a dump, a row with a stray TAB after it reads as the key of a tombstone.
        let has_extra_columns = !declared.is_empty() && key.fields.0.len() > declared.len();
        if has_extra_columns && !self.tables.targets.is_kafka && !self.tables.has_envelopes() {
            return Err(Error::bad_record(
                "a tombstone's key has more columns than table.key",
                "If this is a row, remove the TAB after it",
            ));
        }
        // Where an envelope has deleted the row already, a key that is not understood does no harm.
        if may_be_flat {
            self.check_understood(&key)?;
        }
        key.include_routed();
        let has_table = listing == Listing::Included
            && !key.fields.0.is_empty()
            && tombstone::select_layout(&mut self.tables, &key)?;
        let may_miss = key.is_bare()
            && match self.bare_keys {
                BareKeys::Unseen => self.tables.has_had_other_keys(),
                seen => seen == BareKeys::Mixed,
            };
        if has_table && let Some(key) = self.tables.layout().read_key(&key.fields, &Fields::default()) {
            if may_miss {
                self.tables
                    .layout_mut()
                    .builder
                    .suspect(Suspicion::of_table(SuspicionKind::TombstoneMayMiss));
            }
            let link = self.linked_key(record, NEW_KEY_HEADER)?;
            self.tables.delete(&key, self.versions.of_tombstone(record), link.as_ref());
            return Ok(Decoded::Change(0));
        }
        // Among flat rows the tombstone may be the only delete, so it must not be dropped. An envelope has
        // already deleted its row.
        if is_flat && has_table && key.is_bare() {
            return Err(not_understood("it is not of the type of the table's key"));
        }
        if is_flat {
            return Err(Error::bad_record(
                "the tombstone's key fits no table of the topic, or several",
                "Give each table a topic, and the record's key the columns of table.key",
            ));
        }
        Ok(Decoded::Skipped(Skip::StrayTombstone))
    }

    fn check_understood(&self, key: &RecordKey<'_>) -> Result<()> {
        if let Some(fault) = self.keys.fault(key) {
            return Err(not_understood(&fault));
        }
        if self.bare_keys == BareKeys::NeverAlike && key.is_bare() {
            return Err(not_understood("the rows before this had keys that are not what table.key holds"));
        }
        Ok(())
    }
}

/// The error for a tombstone whose key is not understood, where no other record deletes the row.
fn not_understood(fault: &str) -> Error {
    Error::bad_key(
        format!("{fault}, so the tombstone would delete nothing"),
        "Set decode.key.format to what wrote the keys: string, integer or long for Kafka's StringSerializer, \
         IntegerSerializer or LongSerializer, or struct for Connect's StringConverter. The keys must hold just the \
         columns of table.key. If they hold more or something else, no format helps: have the producer mend them",
    )
}
