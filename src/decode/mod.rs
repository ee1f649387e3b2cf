//! Debezium JSON into tablets, with no tree in between and no schema parsed twice.

mod cell;
mod connect;
mod debezium;
mod decimal;
mod json;
mod layout;
mod tables;
mod unavailable;

use std::ffi::CStr;
use std::sync::Arc;

use smallvec::SmallVec;

use self::connect::{Schema, Schemas};
use self::debezium::{Envelope, NEW_KEY_HEADER, OLD_KEY_HEADER, ROUTED_KEY_FIELD};
use self::json::{Fields, excerpt};
use self::tables::{Tables, Target};
use crate::config::TableSettings;
use crate::model::{Error, Key, Millis, Op, Record, Result, Shape, Tablet, Version};

/// What a record turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// A change, committed at the source at this time (or 0).
    Change(Millis),
    /// A message that changes no row, by its label in metrics.
    Passed(&'static str),
}

/// A tombstone that names no table or lacks `table.key`. The delete before it has done its work.
const STRAY_TOMBSTONE: Decoded = Decoded::Passed("stray_tombstone");

/// Decodes one topic. A record that fails adds nothing, so the tablets before it stay good.
pub struct Decoder {
    log: u32,
    /// Dates a dump's message that has no time of its own.
    fallback_ms: Millis,
    /// The last change's version.
    previous: Version,
    values: Schemas,
    keys: Schemas,
    /// `table.key`.
    declared_key: Arc<[String]>,
    tables: Tables,
}

type RecordKey<'a> = (Option<Arc<Schema>>, Fields<'a>);

impl Decoder {
    /// `remembered` holds the tables that this topic has filled before.
    pub fn new(topic: &str, log: u32, settings: &TableSettings, remembered: Vec<Shape>, now: Millis) -> Self {
        Self {
            log,
            fallback_ms: now,
            previous: Version::OLDEST,
            values: Schemas::default(),
            keys: Schemas::default(),
            declared_key: settings.key.clone().into(),
            tables: Tables::new(topic, log != Version::LOAD_LOG, settings.clone(), remembered),
        }
    }

    /// Changes waiting to be taken.
    pub fn rows(&self) -> usize {
        self.tables.rows
    }

    pub fn bytes(&self) -> usize {
        self.tables.bytes
    }

    pub fn take(&mut self) -> Vec<Tablet> {
        self.tables.take()
    }

    pub fn decode(&mut self, record: &Record<'_>) -> Result<Decoded> {
        let value = record.value.filter(|value| !value.is_empty());
        let (schema, envelope) =
            value.map_or(Ok((None, None)), |value| self.values.open::<Envelope<'_>>(value))?;
        let Some(envelope) = envelope else { return self.tombstone(record) };
        let op = match envelope.op.as_deref() {
            Some("c" | "r") => Op::Create,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("t") => Op::Truncate,
            Some("m") => return Ok(Decoded::Passed("logical_message")),
            Some(other) => {
                return Err(Error::bad_record(
                    format!("unknown op {:?}", excerpt(other)),
                    "Send c, r, u, d or t",
                ));
            }
            None => return self.not_a_change(&envelope, value.unwrap_or_default()),
        };
        let no_source = debezium::Source::default();
        let source = envelope.source.as_ref().unwrap_or(&no_source);
        let version = self.version(
            record,
            envelope.ts_ms,
            Version::position_of(source.position(), matches!(op, Op::Create | Op::Update)),
        );
        if op == Op::Truncate {
            self.tables.truncate(source.names(), version)?;
        } else {
            let (key_schema, key) = self.open_key(record.key)?;
            let declared = self.declared_key.clone();
            let key_names: SmallVec<[&str; 4]> = if declared.is_empty() {
                key.names().collect()
            } else {
                declared.iter().map(String::as_str).collect()
            };
            if key_names.is_empty() {
                return Err(Error::bad_record(
                    "the record has no key",
                    "Set table.key to the columns that identify a row",
                ));
            }
            let key_schema = key_schema.as_ref().and_then(|schema| schema.name.as_deref());
            let target =
                Target { names: source.names(), schema: schema.as_ref(), key: &key_names, key_schema };
            match op {
                Op::Delete => self.delete(record, &envelope, &target, &key, version)?,
                _ => self.upsert(record, &envelope, &target, op, version)?,
            }
        }
        Ok(Decoded::Change(source.ts_ms.unwrap_or(0).max(0)))
    }

    fn upsert(
        &mut self,
        record: &Record<'_>,
        envelope: &Envelope<'_>,
        target: &Target<'_>,
        op: Op,
        version: Version,
    ) -> Result<()> {
        let after = envelope.after.as_ref();
        let after = after.ok_or_else(|| {
            Error::bad_record("the change has no `after`", "Have the connector send whole rows")
        })?;
        let row = self.tables.read(target, after)?;
        // Debezium splits a change to its own key in two, but knows nothing of `table.key`.
        if !self.declared_key.is_empty()
            && op == Op::Update
            && let Some(old) = self.tables.layout().read_key(&before(envelope))
            && let new = self.tables.layout().key_of(&row)
            && old != new
        {
            self.tables.delete(&old, version, Some(&new));
            self.tables.push(
                Op::Create,
                Version { row: 1, ..version },
                &row.values,
                &row.missing,
                Some(&old),
            );
            return Ok(());
        }
        let link = if row.missing.is_empty() { None } else { self.link(record, OLD_KEY_HEADER) };
        self.tables.push(op, version, &row.values, &row.missing, link.as_ref());
        Ok(())
    }

    /// Only the key is read: PostgreSQL pads the rest of `before` with filler.
    fn delete(
        &mut self,
        record: &Record<'_>,
        envelope: &Envelope<'_>,
        target: &Target<'_>,
        key: &Fields<'_>,
        version: Version,
    ) -> Result<()> {
        let before = before(envelope);
        let fields = target
            .key
            .iter()
            .filter_map(|name| Some((json::Str((*name).into()), key.get(name).or(before.get(name))?)));
        let fields = Fields(fields.collect());
        let row = self.tables.read(target, &fields)?;
        let link = self.link(record, NEW_KEY_HEADER);
        self.tables.push(Op::Delete, version, &row.values, &[], link.as_ref());
        Ok(())
    }

    fn tombstone(&mut self, record: &Record<'_>) -> Result<Decoded> {
        let (schema, fields) = self.open_key(record.key)?;
        if fields.0.is_empty() || !self.tables.find_by_key(schema.as_ref(), &fields)? {
            return Ok(STRAY_TOMBSTONE);
        }
        let Some(key) = self.tables.layout().read_key(&fields) else { return Ok(STRAY_TOMBSTONE) };
        let link = self.link(record, NEW_KEY_HEADER);
        // With its delete's position, a tombstone sorts as the delete does against other partitions.
        let Version { partition, offset, position, .. } = self.previous;
        let follows = (partition, offset + 1) == (record.partition as u32, record.offset as u64);
        let version = self.version(record, None, if follows { position } else { 0 });
        self.tables.delete(&key, version, link.as_ref());
        Ok(Decoded::Change(0))
    }

    fn not_a_change(&mut self, envelope: &Envelope<'_>, value: &[u8]) -> Result<Decoded> {
        let (_, fields) = self.values.open::<Fields<'_>>(value)?;
        let only = |names: &[&str]| fields.iter().flat_map(Fields::names).all(|name| names.contains(&name));
        if envelope.is_schema_change() && envelope.source.is_some() {
            Ok(Decoded::Passed("schema_change"))
        } else if envelope.is_transaction_boundary()
            && only(&["status", "id", "event_count", "data_collections", "ts_ms"])
        {
            Ok(Decoded::Passed("transaction"))
        } else if envelope.ts_ms.is_some() && only(&["ts_ms", "ts_us", "ts_ns", "source"]) {
            Ok(Decoded::Passed("heartbeat"))
        } else {
            Err(Error::bad_record(
                "not a Debezium change: it has no `op`",
                "Freshet reads Debezium's envelope; take ExtractNewRecordState off the connector, or leave this topic out",
            ))
        }
    }

    /// With `table.key` set, the record's key need not make sense.
    fn open_key<'a>(&mut self, key: Option<&'a [u8]>) -> Result<RecordKey<'a>> {
        match key.filter(|key| !key.is_empty()).map(|key| self.keys.open::<Fields<'_>>(key)) {
            Some(Ok((schema, Some(mut fields)))) => {
                fields.0.retain(|(name, _)| **name != *ROUTED_KEY_FIELD);
                Ok((schema, fields))
            }
            Some(Err(error)) if self.declared_key.is_empty() => {
                Err(Error::bad_record(error.cause, "Set table.key to the columns that identify a row")
                    .at("the key"))
            }
            _ => Ok(RecordKey::default()),
        }
    }

    /// The other half of a key change. Without it, a column that the create left out stays unresolved.
    fn link(&mut self, record: &Record<'_>, header: &CStr) -> Option<Key> {
        let (_, fields) = self.keys.open::<Fields<'_>>(record.headers.last(header)?).ok()?;
        self.tables.layout().read_key(&fields?)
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

fn before<'a>(envelope: &Envelope<'a>) -> Fields<'a> {
    envelope.before.and_then(|before| serde_json::from_str(before.get()).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests;
