//! Turns the configuration of a Debezium or Confluent JDBC sink into Freshet's properties.

use std::collections::BTreeMap;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::properties::*;
use super::syntax::list;
use super::transforms::Transforms;
use crate::model::{Error, Result};

const DEBEZIUM: &str = "io.debezium.connector.jdbc.JdbcSinkConnector";
/// Prefixes of the sink's settings for things that Freshet finds out or decides by itself.
const NOT_NEEDED: [&str; 17] = [
    "tasks.max",
    "batch.size",
    "auto.create",
    "auto.evolve",
    "schema.evolution",
    "use.reduction.buffer",
    "dialect.",
    "key.converter",
    "value.converter",
    "connection.pool.",
    "connection.attempts",
    "max.retries",
    "retry.backoff.ms",
    "flush.",
    "errors.log.",
    "consumer.override.max.",
    "consumer.override.fetch.",
];

/// The lines of Freshet's files. No secret is copied: a line names a variable for it instead.
#[derive(Debug, Default)]
pub struct Translation {
    pub controller: Vec<String>,
    pub topic: Vec<String>,
    /// What the user must do or know, each about one setting.
    pub notes: Vec<String>,
}

struct Translator {
    /// The settings that have not been dealt with.
    rest: BTreeMap<String, String>,
    done: Translation,
}

/// `json` is a connector as Connect's REST API has it, or only its `config`.
pub fn translate(json: &Value) -> Result<Translation> {
    let config = json.get("config").unwrap_or(json).as_object().into_iter().flatten();
    let text =
        |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    let rest =
        config.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.clone(), text(value))).collect();
    let mut translator = Translator { rest, done: Translation::default() };
    let remedy = "Give the JSON from GET /connectors/NAME of a Debezium or Confluent JDBC sink";
    let class = translator.take(&["connector.class"]).filter(|class| class.ends_with("JdbcSinkConnector"));
    let class = class.ok_or_else(|| Error::usage("connector.class is not a JDBC sink", remedy))?;
    let name = translator.take(&["name"]).or(json["name"].as_str().map(String::from));
    translator.topics(&name.ok_or_else(|| Error::usage("the connector has no name", remedy))?)?;
    translator.kafka();
    translator.registry();
    translator.index()?;
    translator.table_name(class == DEBEZIUM);
    translator.rows(class == DEBEZIUM);
    let Translator { rest, mut done } = translator;
    done.notes.extend(rest.keys().map(|key| {
        let is_needless = NOT_NEEDED.iter().any(|prefix| key.starts_with(prefix));
        format!("{key}: {}", if is_needless { "not needed" } else { "no counterpart" })
    }));
    Ok(done)
}

fn line(key: &str, value: &str) -> String {
    format!("{key}={}", value.replace('\\', r"\\")).replace(['\n', '\r'], " ")
}

impl Translator {
    /// Removes a setting under all of its names, and returns the first value unless that is empty.
    fn take(&mut self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .filter_map(|name| self.rest.remove(*name))
            .reduce(|first, _| first)
            .filter(|value| !value.is_empty())
    }

    fn set(&mut self, property: &Property, value: &str) {
        let lines =
            if property.scope == Scope::Topic { &mut self.done.topic } else { &mut self.done.controller };
        lines.push(line(property.name, value));
    }

    fn note(&mut self, note: impl Into<String>) {
        self.done.notes.push(note.into());
    }

    fn topics(&mut self, name: &str) -> Result<()> {
        match (self.take(&["topics"]), self.take(&["topics.regex"])) {
            (Some(names), _) => self.set(&TOPIC_NAME, &names),
            (None, Some(pattern)) => self.set(&TOPIC_PATTERN, &pattern),
            (None, None) => {
                return Err(Error::usage("the connector names no topic", "Add topics or topics.regex"));
            }
        }
        let group = self.take(&["consumer.override.group.id"]).unwrap_or_else(|| format!("connect-{name}"));
        self.set(&START_FROM, &format!("group:{group}"));
        self.set(&GROUP, &format!("freshet-{name}"));
        // The sink has the same names for these.
        for property in [&TOLERANCE, &DEAD_LETTER_TOPIC] {
            if let Some(value) = self.take(&[property.name]) {
                self.set(property, &value);
            }
        }
        Ok(())
    }

    fn kafka(&mut self) {
        match self.take(&["consumer.override.bootstrap.servers"]) {
            Some(brokers) => self.set(&BROKERS, &brokers),
            None => self
                .note(format!("{}: set it, and any security settings, from the worker's own", BROKERS.name)),
        }
    }

    fn registry(&mut self) {
        if let Some(url) =
            self.take(&["value.converter.schema.registry.url", "key.converter.schema.registry.url"])
        {
            if url.contains('@') {
                self.set(&REGISTRY_URL, "${SCHEMA_REGISTRY_URL}");
                self.note("schema.registry.url: put it in SCHEMA_REGISTRY_URL");
            } else {
                self.set(&REGISTRY_URL, &url);
            }
        }
        if self
            .take(&["value.converter.basic.auth.user.info", "key.converter.basic.auth.user.info"])
            .is_some()
        {
            self.set(&REGISTRY_USER, "${SCHEMA_REGISTRY_USER_INFO}");
            self.note("basic.auth.user.info: put it in SCHEMA_REGISTRY_USER_INFO");
        }
        if self
            .rest
            .get("value.converter")
            .is_some_and(|class| class.contains("Protobuf") || class.contains("JsonSchema"))
        {
            self.take(&["value.converter"]);
            self.note("value.converter: no counterpart; Freshet reads plain JSON and Avro");
        }
    }

    fn index(&mut self) -> Result<()> {
        let url = self.take(&["connection.url"]).unwrap_or_default();
        let url = match (url.strip_prefix("jdbc:postgresql://"), url.strip_prefix("jdbc:sqlite:")) {
            (Some(rest), _) => self.postgres(rest),
            (_, Some(path)) => format!("sqlite:{path}"),
            _ => {
                return Err(Error::usage(
                    "connection.url is not for PostgreSQL or SQLite",
                    "Freshet writes to those two; spell the URL out if it is a reference",
                ));
            }
        };
        self.set(&INDEX_URL, &url);
        Ok(())
    }

    /// Turns a JDBC URL, less its scheme, into libpq's form.
    fn postgres(&mut self, url: &str) -> String {
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let mut user = self.take(&["connection.username", "connection.user"]);
        let mut kept = Vec::new();
        let mut has_password = self.take(&["connection.password"]).is_some();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or((pair, "")) {
                ("user", name) => user = user.or(Some(percent_decode_str(name).decode_utf8_lossy().into())),
                ("password", _) => has_password = true,
                ("currentSchema", schema) => self.set(&INDEX_SCHEMA, schema),
                ("ssl", "true") if !query.contains("sslmode=") => kept.push("sslmode=verify-full"),
                ("sslmode" | "sslrootcert" | "sslcert" | "sslkey", _) => kept.push(pair),
                (key, _) => self.note(format!("{key} in connection.url: no counterpart")),
            }
        }
        if has_password {
            self.note("connection.password: put it, percent-encoded, in INDEX_PASSWORD");
        }
        format!(
            "postgres://{}{}@{}{}{}",
            utf8_percent_encode(&user.unwrap_or_default(), NON_ALPHANUMERIC),
            if has_password { ":${INDEX_PASSWORD}" } else { "" },
            place.rsplit('@').next().unwrap_or_default(),
            if kept.is_empty() { "" } else { "?" },
            kept.join("&"),
        )
    }

    fn table_name(&mut self, is_debezium: bool) {
        let mut format =
            self.take(&["collection.name.format", "table.name.format"]).unwrap_or("${topic}".into());
        let named = self.done.topic.iter().find_map(|line| line.strip_prefix("stream.kafka.topic.name="));
        let transforms = Transforms::take(&mut self.rest, named.map(list).unwrap_or_default());
        if let Some(routed) = &transforms.routed {
            format = format.replace("${topic}", routed);
        }
        for (key, value) in &transforms.properties {
            self.done.topic.push(line(key, value));
        }
        self.done.notes.extend(transforms.notes);
        // Debezium's sink turns a topic's dots into underscores.
        let topic = if is_debezium { "{topic_}" } else { "{topic}" };
        let fields = [
            ("topic", topic),
            ("source.table", "{table}"),
            ("source.schema", "{schema}"),
            ("source.db", "{database}"),
        ];
        for (theirs, ours) in fields {
            format = format.replace(&format!("${{{theirs}}}"), ours);
        }
        match format.rsplit_once('.') {
            Some((schema, table)) if !schema.contains('{') => {
                self.done.controller.retain(|line| !line.starts_with(INDEX_SCHEMA.name));
                self.set(&INDEX_SCHEMA, schema.rsplit('.').next().unwrap_or(schema));
                self.set(&TABLE_NAME, table);
            }
            _ => self.set(&TABLE_NAME, &format),
        }
        let has_dots = |line: &String| {
            line.starts_with("stream.kafka.topic.")
                && line.split_once('=').is_some_and(|(_, topics)| topics.contains('.'))
        };
        if format.contains("}.") || (format.contains("{topic}") && self.done.topic.iter().any(has_dots)) {
            self.note("table.name: the sink took what comes before a dot for a schema, and Freshet does not; set index.schema and table.name={table}");
        }
    }

    /// Translates the key and the column lists, and notes where Freshet applies changes unlike the sink.
    fn rows(&mut self, is_debezium: bool) {
        if is_debezium {
            self.note_unless(&["truncate.enabled"], &["true"], "Freshet always applies truncates");
        }
        if let Some(key) = self.take(&["primary.key.fields", "pk.fields"]) {
            self.set(&TABLE_KEY, &key);
        }
        self.column_list(["field.include.list", "fields.whitelist"], &COLUMN_INCLUDE);
        self.column_list(["field.exclude.list", "fields.blacklist"], &COLUMN_EXCLUDE);
        let key_mode_names = ["primary.key.mode", "pk.mode"];
        let key_mode = key_mode_names.iter().find_map(|name| self.rest.get(*name));
        if key_mode.is_none_or(|mode| ["none", "kafka"].contains(&mode.to_lowercase().as_str())) {
            self.set(&KEYLESS, "keep");
        }
        self.note_unless(&["insert.mode"], &["upsert"], "Freshet always upserts");
        self.note_unless(&["delete.enabled"], &["true"], "Freshet always applies deletes");
        self.note_unless(
            &key_mode_names,
            &["record_key", "record_value"],
            "Freshet uses the source's key wherever there is one",
        );
    }

    fn column_list(&mut self, names: [&str; 2], property: &Property) {
        let Some(fields) = self.take(&names) else { return };
        if fields.contains(':') {
            self.note(format!("{}: set {} in a file for each topic", names[0], property.name));
            return;
        }
        // A transform may have begun the list.
        let start = format!("{}=", property.name);
        if property.name == COLUMN_INCLUDE.name && self.done.topic.iter().any(|line| line.starts_with(&start))
        {
            self.note(format!(
                "{}: a transform lists columns too; keep in {} only those that both let through",
                names.join(" or "),
                property.name
            ));
            return;
        }
        let begun = self.done.topic.extract_if(.., |line| line.starts_with(&start)).next();
        let mut whole =
            line(property.name, &list(&fields).iter().map(|field| regex::escape(field)).join(","));
        if let Some(begun) = begun {
            whole += &format!(",{}", &begun[start.len()..]);
        }
        self.done.topic.push(whole);
    }

    /// Takes a setting, and notes the `difference` unless its value is among `alike`, with which the sink acts as Freshet
    /// does. An absent setting is noted too, since the sink's default differs from Freshet.
    fn note_unless(&mut self, names: &[&str], alike: &[&str], difference: &str) {
        if !self.take(names).is_some_and(|value| alike.contains(&value.to_lowercase().as_str())) {
            self.note(format!("{}: no counterpart; {difference}", names.join(" or ")));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_encoded_user_is_kept_and_two_lists_of_wanted_columns_are_not_added_up() {
        let done = translate(&json!({
            "name": "shop",
            "connector.class": "io.confluent.connect.jdbc.JdbcSinkConnector",
            "topics": "orders",
            "connection.url": "jdbc:postgresql://db/app?user=a%40b",
            "transforms": "keep",
            "transforms.keep.type": "org.apache.kafka.connect.transforms.ReplaceField$Value",
            "transforms.keep.include": "a,b",
            "fields.whitelist": "a,c",
        }))
        .unwrap();
        assert!(
            done.controller.contains(&"index.url=postgres://a%40b@db/app".into()),
            "{:?}",
            done.controller
        );
        assert!(done.topic.contains(&"column.include.list=a,b".into()), "{:?}", done.topic);
        assert!(done.notes.iter().any(|note| note.contains("only those that both let through")));
    }

    #[test]
    fn a_confluent_sink_is_translated_without_its_secrets() {
        let done = translate(&json!({"name": "shop", "config": {
            "connector.class": "io.confluent.connect.jdbc.JdbcSinkConnector", "topics.regex": r"shop\..*", "tasks.max": 4,
            "connection.url": "jdbc:postgresql://db/app?ssl=true&password=hush&tcpKeepAlive=true", "connection.user": "a@b",
            "table.name.format": "mirror.${topic}", "pk.mode": "record_key", "pk.fields": "id", "insert.mode": "UPSERT",
            "transforms": "mask", "transforms.mask.type": "InsertField", "transforms.mask.static.value": "hush", "table.types": "VIEW",
        }}))
        .unwrap();
        assert_eq!(
            done.controller.join(" "),
            "stream.kafka.group.id=freshet-shop index.url=postgres://a%40b:${INDEX_PASSWORD}@db/app?sslmode=verify-full index.schema=mirror"
        );
        assert_eq!(
            done.topic.join(" "),
            r"stream.kafka.topic.pattern=shop\\..* stream.kafka.start.from=group:connect-shop table.name={topic} table.key=id"
        );
        let lacking = done.notes.iter().filter_map(|note| Some(note.split_once(": no counterpart")?.0));
        assert_eq!(
            lacking.collect::<Vec<_>>(),
            ["tcpKeepAlive in connection.url", "transforms.mask", "delete.enabled", "table.types"]
        );
        assert!(done.notes.iter().any(|note| note.contains("before a dot")));
        assert!(!format!("{done:?}").contains("hush"));
        assert!(translate(&json!([1])).is_err());
    }
}
