//! Properties as the typed values that the rest of Freshet uses.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::kind::list;
use super::layer::{Layer, Place};
use super::properties::*;
use crate::model::{Encoding, Error, Millis, Result};
use crate::policy::jump::JumpRules;
use crate::policy::ledger::SealLimits;

#[derive(Clone, Debug)]
pub struct Settings {
    pub kafka: KafkaSettings,
    pub index_url: IndexUrl,
    pub writers: usize,
    /// With no segment store, adjacent segments merge.
    pub merge_segments: bool,
    /// The store that the user named, if it is not `none`.
    pub segment_store: Option<String>,
    pub http_listen: Option<String>,
    pub memory_limit: usize,
    pub control_topic: String,
    pub control_shards: i32,
    pub shutdown_timeout: Duration,
    pub max_backfills: Option<i64>,
    max_collisions: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct KafkaSettings {
    pub brokers: String,
    pub group: String,
    /// librdkafka's own properties.
    pub passed: Vec<(String, Secret, Place)>,
}

/// Text that `Debug` does not print.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum IndexUrl {
    Sqlite(PathBuf),
    Postgres(Secret),
}

impl IndexUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = "sqlite:PATH or postgres://USER:PASSWORD@HOST:PORT/DATABASE";
        match text.split_once(':') {
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("a file's path after sqlite:".into()),
                path => Ok(Self::Sqlite(path.into())),
            },
            // After an unencoded '@', the rest of a password would be taken for the host, and shown.
            Some(("postgres" | "postgresql", rest))
                if rest.matches('@').count() < 2 && text.parse::<tokio_postgres::Config>().is_ok() =>
            {
                Ok(Self::Postgres(Secret(text.to_owned())))
            }
            _ => Err(format!("{expected}, with special characters percent-encoded")),
        }
    }
}

impl Settings {
    pub(super) fn of(layer: &Layer) -> Result<Self> {
        let index_url = IndexUrl::parse(layer.text(&INDEX_URL))
            .map_err(|expected| Error::usage(INDEX_URL.name, expected))?;
        let is_sqlite = matches!(index_url, IndexUrl::Sqlite(_));
        let group = layer.text(&GROUP).to_owned();
        let unless_none = |text: &str| (!text.eq_ignore_ascii_case("none")).then(|| text.to_owned());
        let passed = layer.family(&CLIENT_PROPERTY);
        Ok(Self {
            index_url,
            writers: if is_sqlite { 1 } else { layer.number(&INDEX_WRITERS).min(64) as usize },
            merge_segments: unless_none(layer.text(&SEGMENT_STORE))
                .is_none_or(|store| store.is_empty() && !is_sqlite),
            segment_store: unless_none(layer.text(&SEGMENT_STORE)).filter(|store| !store.is_empty()),
            http_listen: unless_none(layer.text(&HTTP_LISTEN)),
            memory_limit: layer.number(&MEMORY_LIMIT) as usize,
            control_topic: match layer.text(&CONTROL_TOPIC) {
                "" => {
                    group.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
                        + ".control"
                }
                topic => topic.to_owned(),
            },
            control_shards: layer.number(&CONTROL_SHARDS).min(256) as i32,
            shutdown_timeout: Duration::from_millis(layer.number(&SHUTDOWN_TIMEOUT) as u64),
            max_backfills: layer.limit(&MAX_BACKFILLS),
            max_collisions: layer.limit(&MAX_COLLISIONS),
            kafka: KafkaSettings {
                brokers: list(layer.text(&BROKERS)).join(","),
                group,
                passed: passed
                    .map(|(key, value, place)| (key.into(), Secret(value.into()), place.clone()))
                    .collect(),
            },
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub start_from: StartFrom,
    pub table: TableSettings,
    pub marker_grace_ms: Millis,
    pub jump: JumpRules,
    /// Records per second.
    pub backfill_rate: Option<i64>,
    pub seal: SealLimits,
    pub sample_interval: Duration,
    pub lag_buffer_ms: Millis,
    pub tablet_rows: usize,
    pub tablet_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartFrom {
    Earliest,
    Latest,
}

/// How messages become tables.
#[derive(Clone, Debug, PartialEq)]
pub struct TableSettings {
    pub name: String,
    /// The user chose the name, and so any sharing of a target that follows from it.
    pub may_merge: bool,
    /// Empty to take it from the record's key.
    pub key: Vec<String>,
    pub indexes: BTreeMap<String, Vec<String>>,
    pub types: BTreeMap<String, Encoding>,
    pub unavailable: String,
}

impl TopicSettings {
    pub(super) fn of(layer: &Layer, controller: &Settings) -> Self {
        let types =
            layer.family(&COLUMN_TYPE).filter_map(|(name, ty, _)| Some((name.into(), ty.parse().ok()?)));
        Self {
            start_from: if layer.text(&START_FROM) == "latest" {
                StartFrom::Latest
            } else {
                StartFrom::Earliest
            },
            table: TableSettings {
                name: layer.text(&TABLE_NAME).to_owned(),
                may_merge: layer.is_set(&TABLE_NAME) && !keeps_apart(layer.text(&TABLE_NAME)),
                key: list(layer.text(&TABLE_KEY)),
                indexes: layer
                    .family(&TABLE_INDEX)
                    .map(|(name, columns, _)| (name.into(), list(columns)))
                    .collect(),
                types: types.collect(),
                unavailable: layer.text(&UNAVAILABLE).to_owned(),
            },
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
            seal: SealLimits {
                rows: layer.limit(&FLUSH_ROWS).unwrap_or(i64::MAX) as u64,
                bytes: layer.number(&FLUSH_SIZE) as u64,
                age_ms: layer.number(&FLUSH_TIME),
            },
            sample_interval: Duration::from_millis(
                layer.number(&SAMPLE_INTERVAL).clamp(50, 86_400_000) as u64
            ),
            lag_buffer_ms: layer.number(&LAG_BUFFER),
            tablet_rows: layer.limit(&TABLET_ROWS).unwrap_or(i64::MAX) as usize,
            // Arrow's offsets have 32 bits.
            tablet_bytes: layer.number(&TABLET_BYTES).min(1 << 30) as usize,
        }
    }
}

/// Whether a `table.name` is plainly meant to give each source table a target of its own.
fn keeps_apart(name: &str) -> bool {
    name.contains("{table}") && name.matches('{').count() > 1
}
