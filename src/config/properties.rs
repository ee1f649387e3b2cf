//! Every property, declared once. `docs/properties.md` is tested against this list.

use super::kind::Kind::{self, *};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Controller,
    Topic,
    /// Of one search index.
    Search,
}

#[derive(Debug)]
pub struct Property {
    /// A `*` stands for a name that the user chooses.
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub scope: Scope,
    pub kind: Kind,
    /// Empty if there is none, or if it depends on other properties.
    pub default: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "read by the test of the reference page"))]
    pub meaning: &'static str,
}

impl Property {
    /// What `key` has in place of the `*`.
    pub fn wildcard<'a>(&self, key: &'a str) -> Option<&'a str> {
        let (before, after) = self.name.split_once('*')?;
        key.strip_prefix(before)?.strip_suffix(after).filter(|name| !name.is_empty())
    }

    /// The key that has `name` in place of the `*`.
    pub(super) fn key_for(&self, name: &str) -> String {
        self.name.replace('*', name)
    }

    /// Whether the key is its name or alias, or matches its wildcard.
    pub fn is_named_by(&self, key: &str) -> bool {
        self.name == key || self.alias == Some(key) || self.wildcard(key).is_some()
    }

    pub fn find(key: &str) -> Option<&'static Self> {
        let for_all = for_one_table(key).map(|(_, key)| key);
        ALL.iter().copied().find(|property| property.is_named_by(for_all.as_deref().unwrap_or(key)))
    }

    /// The real key that a mistyped one most resembles.
    pub fn nearest(key: &str) -> &'static str {
        let key = key.to_lowercase();
        let key = key
            .strip_prefix("tables.")
            .and_then(|rest| rest.split_once('.'))
            .map_or(key.clone(), |(_, rest)| format!("table.{rest}"));
        let likeness = |name: &&str| {
            let name = name.to_lowercase();
            // People leave a long prefix out more often than they mistype it.
            strsim::normalized_damerau_levenshtein(&key, &name) + f64::from(name.ends_with(&key))
        };
        let names = ALL.iter().flat_map(|property| [property.name].into_iter().chain(property.alias));
        names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
    }
}

/// For a key such as `tables.orders.filter`: the table, and the key that says the same of every table.
pub fn for_one_table(key: &str) -> Option<(&str, String)> {
    let rest = key.strip_prefix("tables.")?;
    // A table's name may have dots of its own.
    let mut splits = rest.match_indices('.').map(|(at, _)| (&rest[..at], format!("table{}", &rest[at..])));
    splits
        .find(|(table, key)| !table.is_empty() && PER_TABLE.iter().any(|property| property.is_named_by(key)))
}

static PER_TABLE: [&Property; 9] = [
    &TABLE_INDEX,
    &FILTER,
    &RENAME,
    &MASK,
    &DELETES,
    &JOURNAL,
    &JOURNAL_RETENTION,
    &KEYLESS,
    &SQLITE_DECIMALS,
];

macro_rules! declare {
    ($($scope:ident { $($id:ident $name:literal $(or $alias:literal)?, $kind:expr, $default:literal, $meaning:literal;)* })*) => {
        $($(pub static $id: Property = Property {
            name: $name,
            alias: [$(Some($alias),)? None][0],
            scope: Scope::$scope,
            kind: $kind,
            default: $default,
            meaning: $meaning,
        };)*)*
        pub static ALL: &[&Property] = &[$($(&$id,)*)*];
    };
}

/// Zero or less switches these off.
const LIMIT: Kind = Number { min: i64::MIN };
const SECONDS: Kind = Time { unit_ms: 1000, min: i64::MIN };
const PERIOD: Kind = Time { unit_ms: 1, min: 1 };

const FORMATS: &[&str] = &[
    "auto",
    "debezium-json",
    "debezium-avro",
    "debezium-flattened",
    "canal-json",
    "ticdc-canal-json",
    "maxwell-json",
    "json",
    "avro",
];

declare! {
    Controller {
        BROKERS "stream.kafka.broker.list", Text, "localhost:9092", "Kafka's bootstrap servers, comma-separated.";
        GROUP "stream.kafka.group.id", Text, "freshet", "The consumer group through which controllers share partitions.";
        CLIENT_PROPERTY "stream.kafka.consumer.prop.*", Secret, "", "Passed to librdkafka. Security settings reach every client.";
        MSK_REGION "stream.kafka.msk.iam.region", Region, "", "Signs in to [Amazon MSK](hosted.md#amazon-msk) in this region with IAM.";
        REGISTRY_URL "schema.registry.url", Secret, "", "A [schema registry](formats.md#schema-registries), with Confluent's API or Apicurio's. Several nodes, comma-separated, are tried in turn.";
        REGISTRY_USER "schema.registry.basic.auth.user.info", Secret, "", "`USER:PASSWORD` for the registry.";
        REGISTRY_TOKEN "schema.registry.bearer.auth.token", Secret, "", "A bearer token for the registry.";
        REGISTRY_CA "schema.registry.ssl.ca.location", Text, "", "A PEM file of the authorities to trust, in place of the system's.";
        REGISTRY_CERTIFICATE "schema.registry.ssl.certificate.location", Text, "", "A PEM file with Freshet's own certificate, if the registry asks for one.";
        REGISTRY_KEY "schema.registry.ssl.key.location", Text, "", "A PEM file with that certificate's key, in PKCS #8.";
        DEAD_LETTER_TOPIC "errors.deadletterqueue.topic.name", Kind::Topic, "", "Where bad records go under `errors.tolerance=all`. Defaults to `<group id>.dead-letters`.";
        INDEX_URL "index.url", Url, "sqlite:data/freshet.db", "The index: `sqlite:PATH` or `postgres://...`.";
        INDEX_PASSWORD "index.password", Secret, "", "PostgreSQL's password, in place of any in the URL. It needs no percent-encoding.";
        INDEX_SCHEMA "index.schema", Text, "", "The PostgreSQL schema for the tables and the ledger. It must exist. Defaults to the user's current one.";
        INDEX_WRITERS "index.writers", Number { min: 1 }, "4", "Topics written at once, each on a PostgreSQL connection. SQLite has one writer.";
        INDEX_SPREAD "index.writers.per.topic", LIMIT, "0", "PostgreSQL connections over which one topic's large batch is spread, by partition. 0 or less is as many as `decode.threads`.";
        DECODE_THREADS "decode.threads", LIMIT, "0", "Threads that fetch and decode for head lanes, and as many again for backfill. 0 or less is one for each two cores and 128 MiB of `memory.limit`, up to 8.";
        SEARCH_URL "search.url", Secret, "", "OpenSearch or Elasticsearch, for [search indexes](search.md). Several nodes, comma-separated, are tried in turn.";
        SEARCH_USER "search.user", Text, "", "The user for basic authentication there.";
        SEARCH_PASSWORD "search.password", Secret, "", "That user's password.";
        SEARCH_API_KEY "search.api.key", Secret, "", "An API key, in its encoded form, in place of a user.";
        SEARCH_CA "search.ssl.ca.location", Text, "", "A PEM file of the authorities to trust there, in place of the system's.";
        SEARCH_REQUESTS "search.requests", Number { min: 1 }, "2", "Bulk requests that each search index sends at once.";
        SEARCH_REQUEST_SIZE "search.request.size", Size { min: 1 }, "5MiB", "The largest bulk request, unless it has only one document. One that the server finds too large is split.";
        SEARCH_TIMEOUT "search.request.timeout", PERIOD, "1m", "How long to wait for an answer.";
        SEARCH_LATE "search.late.request.time", PERIOD, "5m", "How long a request that got no answer [may still take effect](search.md#the-exception-to-no-step-back).";
        SEGMENT_STORE "segment.store", Store, "", "Where [segments](archive.md) are archived: a folder, `s3://BUCKET/PREFIX` or `none`. Defaults to `data/segments` with SQLite and `none` with PostgreSQL.";
        S3_PROPERTY "segment.store.s3.*", Secret, "", "Such as `endpoint`, `region`, `access_key_id` and `secret_access_key`. The usual `AWS_*` variables work too.";
        SPOOL_SIZE "segment.spool.size", Size { min: 0 }, "4GiB", "Room in `TMPDIR` for segments that are not archived yet. Those that do not fit are read from Kafka again.";
        COMPACTION_INTERVAL "segment.compaction.interval", PERIOD, "5m", "Time between compactions, and before the first.";
        COMPACTION_COLUMNS "segment.compaction.columns", LIMIT, "10", "Columns that a compaction holds at once. 0 or less is all of them.";
        SWEEP_GRACE "segment.sweep.grace", PERIOD, "1h", "How long a replaced or orphaned file stays, for readers that still use it.";
        HTTP_LISTEN "http.listen", Address, "127.0.0.1:9464", "Where the status page and metrics are served, or `none`.";
        MEMORY_LIMIT "memory.limit", Size { min: 16 << 20 }, "256MiB", "The [budget](memory.md) for prefetch, tablets, SQLite's cache, archiving and compaction.";
        CONTROL_TOPIC "control.topic", Kind::Topic, "", "The topic that carries commands. Defaults to `<group id>.control`.";
        CONTROL_SHARDS "control.shards", Number { min: 1 }, "8", "Partitions of the control topic, when Freshet creates it.";
        SHUTDOWN_TIMEOUT "shutdown.timeout", PERIOD, "10s", "How long a stop may spend draining. What is left is read again at the next start.";
        MAX_BACKFILLS "controller.realtime.offsetAutoReset.maxConcurrentBackfillsPerController", LIMIT, "4", "Topics that may backfill at once in one controller. 0 or less is no cap.";
        MAX_COLLISIONS "controller.realtime.offsetAutoReset.maxBackfillCollisionsBeforeAutoPause", LIMIT, "3", "Collisions on one partition at which its topic stops jumping. 0 or less is off.";
    }
    Topic {
        TOPIC_NAME "stream.kafka.topic.name", Topics, "", "The topic, or several, comma-separated.";
        TOPIC_PATTERN "stream.kafka.topic.pattern", Pattern, "", "A regular expression that whole topic names must match.";
        START_FROM "stream.kafka.start.from" or "auto.offset.reset", Start, "earliest", "Where a topic that is not in the ledger starts: `earliest`, `latest`, [`group:NAME`](moving.md) or `timestamp:TIME`, with a date, an RFC 3339 time or milliseconds.";
        TRANSACTION_TOPIC "stream.kafka.transaction.topic", Kind::Topic, "", "Debezium's transaction topic. The topics that name the same one are applied together, in [whole transactions](transactions.md).";
        FORMAT "decode.format", OneOf(FORMATS), "auto", "The messages' [format](formats.md).";
        KEY_FORMAT "decode.key.format", OneOf(&["auto", "string", "integer", "long", "struct"]), "auto", "[What wrote the records' keys](formats.md#keys): `string`, `integer`, `long` or `struct`. `auto` reads JSON, Avro and text.";
        ABSENT "decode.absent.columns", OneOf(&["auto", "null", "unchanged"]), "auto", "What an update means by leaving a column out: `null` or `unchanged`. `auto` is `unchanged` for Canal and Maxwell, and otherwise `null`.";
        MESSAGE_SIZE "decode.max.message.size", Size { min: 1 }, "64MiB", "A larger message is a bad record. More than 512 MiB counts as that.";
        TOLERANCE "errors.tolerance", OneOf(&["none", "all"]), "none", "With `none` a bad record stops its topic. With `all` it goes to the dead-letter topic.";
        MAX_DEAD_LETTERS "errors.deadletterqueue.max.pending", Number { min: 1 }, "1000", "The topic stops rather than have more dead letters pending than this in one controller's partitions.";
        TABLE_INCLUDE "table.include.list", Patterns, "", "Only these source tables are kept: regular expressions, comma-separated, for `table` or `schema.table`.";
        TABLE_EXCLUDE "table.exclude.list", Patterns, "", "These source tables are left out.";
        COLUMN_INCLUDE "column.include.list", Patterns, "", "Only the key and these columns are kept: regular expressions for `column`, `table.column` or `schema.table.column`.";
        COLUMN_EXCLUDE "column.exclude.list", Patterns, "", "These columns reach neither the index nor the archive.";
        UNAVAILABLE "decode.unavailable.value", Text, "__debezium_unavailable_value", "The connector's `unavailable.value.placeholder`, with any `hex:` before it.";
        TABLE_NAME "table.name", TableName, "{table}", "The target table. `{table}`, `{schema}`, `{database}` and `{topic}` are filled in, and `{topic_}` with underscores for dots. Setting it lets source tables share a target, unless it joins `{table}` with another placeholder.";
        TABLE_KEY "table.key", Columns, "", "The key's columns, comma-separated. Taken from the record's key if unset.";
        KEYLESS "table.keyless", OneOf(&["stop", "keep"]), "stop", "`keep` mirrors a [table that has no key](shaping.md#tables-with-no-key), duplicates included.";
        TABLE_INDEX "table.index.*", Index, "", "A [secondary index](shaping.md#secondary-indexes), built on each of the topic's tables that has its columns.";
        FILTER "table.filter", Filter, "", "Only the rows that match this [SQL condition](shaping.md#filters) on the source's columns are kept.";
        RENAME "table.column.*.rename", ColumnName, "", "The column's name in the index.";
        MASK "table.column.*.mask", Mask, "", "The column's [mask](shaping.md#masks): `null`, `redact`, `hash`, `last(N)` or `none`.";
        MASK_SECRET "table.mask.secret", MaskSecret, "", "The key of `hash`, of 16 characters or more. It cannot be set live.";
        DELETES "table.deletes", OneOf(&["hard", "soft"]), "hard", "`soft` [keeps a deleted row](shaping.md#soft-deletes), and sets its `_freshet_deleted_at`.";
        JOURNAL "table.history", Flag, "false", "Also keeps [every change](shaping.md#history) as a row of `TABLE_history`.";
        JOURNAL_RETENTION "table.history.retention", Time { unit_ms: 1, min: i64::MIN }, "0", "How long `TABLE_history` keeps a change. 0 or less is for ever.";
        SQLITE_DECIMALS "table.sqlite.decimals", OneOf(&["text", "number"]), "text", "How SQLite holds a new column of [decimals](shaping.md#queries-that-agree-with-the-source).";
        COLUMN_TYPE "table.column.*.type", ColumnType, "", "A column's [type](formats.md#types), where the messages give none or another is wanted.";
        STAND_IN "table.column.*.if.null", Text, "", "What is stored in place of NULL in a column of the key.";
        MARKER_GRACE "table.delete.marker.grace", PERIOD, "1h", "How long a delete marker is kept once every partition is complete past it.";
        JUMP_ENABLE "realtime.segment.offsetAutoReset.enable", Flag, "false", "Lets a head lane that is behind jump to the end.";
        JUMP_PAUSE "realtime.segment.offsetAutoReset.pause", Flag, "false", "Refuses jumps. The topic is still read, in order.";
        OFFSET_THRESHOLD "realtime.segment.offsetAutoReset.offsetThreshold", LIMIT, "-1", "Jump when more offsets behind than this. 0 or less is off.";
        TIME_THRESHOLD "realtime.segment.offsetAutoReset.timeThresholdSeconds", SECONDS, "-1", "Jump when the oldest unread record is older than this. 0 or less is off.";
        MAX_SEGMENTS "realtime.segment.offsetAutoReset.maxSegmentsBeforeBackfillSkip", LIMIT, "-1", "Refuse jumps once the topic has this many segments. 0 or less is off.";
        COOLDOWN "realtime.segment.offsetAutoReset.cooldownSeconds", SECONDS, "60", "After a jump, the partition neither jumps nor collides for this long.";
        HEADROOM "realtime.segment.offsetAutoReset.retentionHeadroomSeconds", SECONDS, "600", "Refuse a jump unless the gap outlives both this and twice the expected backfill. 0 or less is off.";
        BACKFILL_RATE "realtime.segment.offsetAutoReset.maxBackfillRecordsPerSecond", LIMIT, "-1", "Caps the topic's backfill in each controller. 0 or less is no cap.";
        JUMP_PRIORITY "realtime.segment.offsetAutoReset.priority", LIMIT, "0", "When more topics want to jump than the cap allows, the highest goes first. A backfill that has begun is not interrupted.";
        FLUSH_ROWS "realtime.segment.flush.threshold.rows", LIMIT, "500000", "Seal a segment at this many records. 0 or less is no cap.";
        FLUSH_SIZE "realtime.segment.flush.threshold.segment.size", Size { min: 1 }, "64MiB", "Seal a segment at this many bytes of decoded changes.";
        FLUSH_TIME "realtime.segment.flush.threshold.time", PERIOD, "15m", "Seal a segment at this age.";
        HISTORY "segment.history", Time { unit_ms: 1, min: 0 }, "7d", "How long the archive keeps every change. Beyond that it keeps what a rebuild needs.";
        WINDOW_ENABLE "scan.window.enable", Flag, "true", "Lets the [scan window](memory.md#the-scan-window) hold head lanes that are ahead of the others.";
        WINDOW_USAGE "scan.window.from.usage.percent", Number { min: 0 }, "55", "The window applies while the topic uses this much of its share of memory. 0 is always.";
        WINDOW_STALE "scan.window.stale.time", PERIOD, "10s", "A lane that is behind but has not moved for this long no longer holds the others.";
        SAMPLE_INTERVAL "index.lag.sample.interval.ms" or "phoenix.index.cdc.consumer.lag.sample.interval.ms", Time { unit_ms: 1, min: i64::MIN }, "1000", "Time between samples of lag. Less than 50 counts as 50.";
        LAG_BUFFER "index.lag.timestamp.buffer.ms", Time { unit_ms: 1, min: 0 }, "1000", "How long a record may take from its timestamp to the broker. An idle topic's lag is at least this.";
        TABLET_ROWS "tablet.row.size" or "pipe_data_structure_tablet_row_size", LIMIT, "8192", "Rows in a tablet. 0 or less is no cap.";
        TABLET_BYTES "tablet.size.bytes" or "pipe_data_structure_tablet_size_in_bytes", Size { min: 1 }, "16MiB", "Bytes in a tablet. One oversized row still gets through.";
    }
    Search {
        SEARCH_TABLE "search.table", Text, "", "The table. Each of its rows becomes a document.";
        SEARCH_COLUMNS "search.columns", Columns, "", "Only these of its columns are in a document, comma-separated. Defaults to all.";
        PARENT_TABLE "search.parent.*.table", Text, "", "A table of which each document [embeds](search.md#joined-documents) one row, as the field `NAME`.";
        PARENT_ON "search.parent.*.on", Columns, "", "The columns of `search.table` that hold that row's key.";
        PARENT_COLUMNS "search.parent.*.columns", Columns, "", "Only these of the parent's columns are embedded.";
        CHILDREN_TABLE "search.children.*.table", Text, "", "A table of which each document embeds a list of rows, as the field `NAME`.";
        CHILDREN_ON "search.children.*.on", Columns, "", "The columns of that table that hold the key of `search.table`.";
        CHILDREN_COLUMNS "search.children.*.columns", Columns, "", "Only these of the children's columns are embedded.";
        SEARCH_MAPPING "search.mapping.file", Text, "", "A JSON file with [settings and mappings](search.md#mappings) of your own. A relative path starts at the properties file's folder.";
        SEARCH_REFRESH "search.refresh.interval", Time { unit_ms: 1, min: 0 }, "500ms", "The least time between two refreshes, which make documents searchable. It is four times as long while only a backlog is being sent.";
        OUTBOX_KEYS "search.outbox.max.keys", Number { min: 1000 }, "10000000", "When the outbox has about this many keys, it stops growing, and the search index is rebuilt.";
    }
}
