//! Properties as the typed values that the rest of Freshet uses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::connection::{KafkaSettings, RegistrySettings, StoreSettings};
use super::filter::NameFilter;
use super::layer::Layer;
use super::properties::*;
use super::rules::rule_book;
use super::secret::Secret;
use super::start::StartFrom;
use super::syntax::list;
use super::url::{IndexUrl, StoreUrl};
use crate::model::{Encoding, Error, Millis, Origin, Result};
use crate::policy::jump::JumpRules;
use crate::policy::ledger::partition::SealLimits;
use crate::policy::memory::budget::Budget;
use crate::policy::shaping::RuleBook;

/// What holds for a whole controller. A reload can change only the secrets among these.
#[derive(Clone, Debug)]
pub struct Settings {
    pub kafka: KafkaSettings,
    pub registry: Option<RegistrySettings>,
    pub dead_letter_topic: String,
    pub index_url: IndexUrl,
    pub writers: usize,
    pub writers_per_topic: usize,
    /// How many reader threads there are for each kind of lane.
    pub readers: usize,
    /// `None` if nothing is archived. Adjacent segments then merge in the ledger.
    pub store: Option<StoreSettings>,
    pub spool_bytes: u64,
    pub compaction_interval: Duration,
    pub compaction_columns: usize,
    pub sweep_grace_ms: Millis,
    pub http_listen: Option<String>,
    pub budget: Budget,
    pub control_topic: String,
    pub control_shards: i32,
    pub shutdown_timeout: Duration,
    pub max_backfills: Option<i64>,
    max_collisions: Option<i64>,
}

impl Settings {
    pub fn is_own_topic(&self, topic: &str) -> bool {
        topic == self.control_topic || topic == self.dead_letter_topic
    }

    /// Whether the topic is one of Freshet's own, or one of Kafka's.
    pub fn is_internal_topic(&self, topic: &str) -> bool {
        topic.starts_with("__") || self.is_own_topic(topic)
    }

    pub(super) fn of(layer: &Layer) -> Result<Self> {
        let index_url = IndexUrl::parse(layer.text(&INDEX_URL))
            .map_err(|expected| Error::usage(INDEX_URL.name, expected))?
            .in_schema(layer.text(&INDEX_SCHEMA));
        if let IndexUrl::Postgres(url) = &index_url
            && layer.is_set(&INDEX_PASSWORD)
        {
            url.password.set(Some(Secret(layer.text(&INDEX_PASSWORD).to_owned())));
        }
        let is_sqlite = matches!(index_url, IndexUrl::Sqlite(_));
        let listen = layer.text(&HTTP_LISTEN);
        // A group's id may have characters that a topic's name may not.
        let prefix =
            layer.text(&GROUP).replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        let own_topic =
            |property, suffix| layer.optional(property).map_or(format!("{prefix}.{suffix}"), String::from);
        let store =
            layer.optional(&SEGMENT_STORE).unwrap_or(if is_sqlite { "data/segments" } else { "none" });
        let store = StoreUrl::parse(store).map_err(|expected| Error::usage(SEGMENT_STORE.name, expected))?;
        let budget = Budget::of(layer.number(&MEMORY_LIMIT) as usize);
        let count = |property: &Property| layer.limit(property).map(|count| count.min(64) as usize);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let readers = count(&DECODE_THREADS).unwrap_or(budget.readers(cores));
        Ok(Self {
            index_url,
            writers: if is_sqlite { 1 } else { layer.number(&INDEX_WRITERS).min(64) as usize },
            writers_per_topic: if is_sqlite { 1 } else { count(&INDEX_SPREAD).unwrap_or(readers) },
            readers,
            store: store.map(|url| StoreSettings::of(url, layer)),
            spool_bytes: layer.number(&SPOOL_SIZE) as u64,
            compaction_interval: layer.duration(&COMPACTION_INTERVAL),
            compaction_columns: layer.limit(&COMPACTION_COLUMNS).unwrap_or(i64::MAX) as usize,
            sweep_grace_ms: layer.number(&SWEEP_GRACE),
            http_listen: if listen.eq_ignore_ascii_case("none") { None } else { Some(listen.to_owned()) },
            budget,
            control_topic: own_topic(&CONTROL_TOPIC, "control"),
            dead_letter_topic: own_topic(&DEAD_LETTER_TOPIC, "dead-letters"),
            registry: RegistrySettings::of(layer)?,
            control_shards: layer.number(&CONTROL_SHARDS).min(256) as i32,
            shutdown_timeout: layer.duration(&SHUTDOWN_TIMEOUT),
            max_backfills: layer.limit(&MAX_BACKFILLS),
            max_collisions: layer.limit(&MAX_COLLISIONS),
            kafka: KafkaSettings::of(layer),
        })
    }
}

/// What holds for one topic. Live overrides and reloads can change it while a controller runs.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub start_from: StartFrom,
    pub transaction_topic: Option<String>,
    pub table: TableSettings,
    /// How many dead letters may be pending. `None` if a bad record stops the topic.
    pub max_dead_letters: Option<i64>,
    pub marker_grace_ms: Millis,
    pub jump: JumpRules,
    /// Records per second.
    pub backfill_rate: Option<i64>,
    pub priority: i64,
    pub seal: SealLimits,
    pub history_ms: Millis,
    /// `None` if the scan window is off.
    pub window: Option<WindowRules>,
    pub sample_interval: Duration,
    pub lag_buffer_ms: Millis,
    pub tablet_rows: usize,
    pub tablet_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowRules {
    /// The window pauses no lane while the topic uses less than this part of its memory, from 0 to 1.
    pub from_usage: f64,
    /// A lane that has not moved for this long no longer makes the others wait.
    pub stale_after: Duration,
}

/// How messages become tables.
#[derive(Clone, Debug, PartialEq)]
pub struct TableSettings {
    /// `table.name`, with its placeholders.
    pub name: String,
    /// Whether several source tables may share one target. They may if the user chose a name that merges them.
    pub may_merge: bool,
    /// The columns of `table.key`. If it is empty, each record names its key's columns.
    pub key: Vec<String>,
    pub rules: RuleBook,
    /// The declared types, by column.
    pub types: BTreeMap<String, Encoding>,
    /// The columns that are declared as `char`.
    pub padded: BTreeSet<String>,
    /// What is stored in place of NULL, by column of the key.
    pub stand_ins: BTreeMap<String, String>,
    /// The placeholder that Debezium sends for a large value that has not changed.
    pub unavailable: String,
    pub format: Format,
    pub key_format: KeyFormat,
    pub absent: Absent,
    pub message_bytes: usize,
    pub tables: NameFilter,
    pub columns: NameFilter,
}

/// JSON and Avro are told apart by the message itself: its first byte, or a header with its schema's id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Auto,
    Debezium,
    Flattened,
    Canal,
    Maxwell,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyFormat {
    /// JSON, Avro, or else text.
    Auto,
    Serialized(Serializer),
}

/// What wrote a key that is neither JSON nor Avro.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serializer {
    String,
    Integer,
    Long,
    /// Connect's StringConverter, given a struct.
    Struct,
}

/// What an update means by leaving a column out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absent {
    Auto,
    Null,
    Unchanged,
}

impl TopicSettings {
    pub(super) fn of(layer: &Layer, controller: &Settings) -> Self {
        Self {
            start_from: layer.text(&START_FROM).parse().unwrap_or(StartFrom::Earliest),
            transaction_topic: layer.optional(&TRANSACTION_TOPIC).map(String::from),
            table: TableSettings::of(layer),
            max_dead_letters: (layer.text(&TOLERANCE) == "all").then(|| layer.number(&MAX_DEAD_LETTERS)),
            marker_grace_ms: layer.number(&MARKER_GRACE),
            jump: JumpRules {
                enabled: layer.flag(&JUMP_ENABLE),
                paused: layer.flag(&JUMP_PAUSE),
                offset_threshold: layer.limit(&OFFSET_THRESHOLD),
                time_threshold_ms: layer.limit(&TIME_THRESHOLD),
                cooldown_ms: layer.number(&COOLDOWN).max(0),
                max_segments: layer.limit(&MAX_SEGMENTS),
                max_backfills: controller.max_backfills,
                max_collisions: controller.max_collisions,
                headroom_ms: layer.limit(&HEADROOM),
            },
            backfill_rate: layer.limit(&BACKFILL_RATE),
            priority: layer.number(&JUMP_PRIORITY),
            seal: SealLimits {
                rows: layer.limit(&FLUSH_ROWS).unwrap_or(i64::MAX) as u64,
                bytes: layer.number(&FLUSH_SIZE) as u64,
                age_ms: layer.number(&FLUSH_TIME),
            },
            history_ms: layer.number(&HISTORY),
            window: WindowRules::of(layer),
            sample_interval: Duration::from_millis(
                layer.number(&SAMPLE_INTERVAL).clamp(50, 86_400_000) as u64
            ),
            lag_buffer_ms: layer.number(&LAG_BUFFER),
            tablet_rows: layer.limit(&TABLET_ROWS).unwrap_or(i64::MAX) as usize,
            // Arrow's offsets have 32 bits.
            tablet_bytes: layer.number(&TABLET_BYTES).min(1 << 30) as usize,
        }
    }

    /// Whole transactions need each partition to be applied in order, which a jump gives up.
    pub fn check_may_be_grouped(&self) -> Result<()> {
        if !self.jump.enabled {
            return Ok(());
        }
        Err(Error::conflict(
            "a topic has either jumping or whole transactions",
            format!("Set {}=false, or unset {}", JUMP_ENABLE.name, TRANSACTION_TOPIC.name),
        ))
    }
}

impl WindowRules {
    fn of(layer: &Layer) -> Option<Self> {
        if !layer.flag(&WINDOW_ENABLE) {
            return None;
        }
        Some(Self {
            from_usage: layer.number(&WINDOW_USAGE) as f64 / 100.0,
            stale_after: layer.duration(&WINDOW_STALE),
        })
    }
}

impl TableSettings {
    /// Whether the lists of columns let in this column of a source table that has filled a table.
    pub fn keeps_column(&self, origin: &Origin, column: &str) -> bool {
        let tables = origin.table_names().into_iter().chain([self.name.clone()]);
        let names: Vec<String> =
            tables.map(|table| format!("{table}.{column}")).chain([column.to_owned()]).collect();
        self.columns.keeps(&names)
    }

    /// Whether the lists of tables still let in a source table that has filled a table.
    pub fn keeps_table(&self, origin: &Origin) -> bool {
        // Flat rows that name no table are known by their topic.
        let names = origin.table_names();
        names.is_empty() || self.tables.keeps(&names)
    }

    fn of(layer: &Layer) -> Self {
        let types = || layer.family(&COLUMN_TYPE);
        let padded = types().filter(|(_, ty)| ty.to_lowercase().starts_with("char"));
        Self {
            name: layer.text(&TABLE_NAME).to_owned(),
            may_merge: layer.is_set(&TABLE_NAME) && !keeps_apart(layer.text(&TABLE_NAME)),
            key: list(layer.text(&TABLE_KEY)),
            rules: rule_book(layer),
            types: types().filter_map(|(column, ty)| Some((column.into(), ty.parse().ok()?))).collect(),
            padded: padded.map(|(column, _)| column.into()).collect(),
            stand_ins: layer.family(&STAND_IN).map(|(column, value)| (column.into(), value.into())).collect(),
            unavailable: layer.text(&UNAVAILABLE).to_owned(),
            format: match layer.text(&FORMAT) {
                "debezium-json" | "debezium-avro" => Format::Debezium,
                "debezium-flattened" => Format::Flattened,
                "canal-json" | "ticdc-canal-json" => Format::Canal,
                "maxwell-json" => Format::Maxwell,
                "json" | "avro" => Format::Plain,
                _ => Format::Auto,
            },
            key_format: match layer.text(&KEY_FORMAT) {
                "string" => KeyFormat::Serialized(Serializer::String),
                "integer" => KeyFormat::Serialized(Serializer::Integer),
                "long" => KeyFormat::Serialized(Serializer::Long),
                "struct" => KeyFormat::Serialized(Serializer::Struct),
                _ => KeyFormat::Auto,
            },
            absent: match layer.text(&ABSENT) {
                "null" => Absent::Null,
                "unchanged" => Absent::Unchanged,
                _ => Absent::Auto,
            },
            message_bytes: layer.number(&MESSAGE_SIZE).min(512 << 20) as usize,
            tables: NameFilter::new(layer.text(&TABLE_INCLUDE), layer.text(&TABLE_EXCLUDE)),
            columns: NameFilter::new(layer.text(&COLUMN_INCLUDE), layer.text(&COLUMN_EXCLUDE)),
        }
    }
}

/// Whether a `table.name` is plainly meant to give each source table a target of its own.
fn keeps_apart(name: &str) -> bool {
    name.contains("{table}") && name.matches('{').count() > 1
}
