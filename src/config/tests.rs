use std::collections::BTreeMap;
use std::fmt::Write;

use super::properties::{ALL, Scope};
use super::*;
use crate::model::Result;

fn load(files: &[(&str, &[u8])], arguments: &[&str]) -> Result<Config> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("topics")).unwrap();
    for (name, bytes) in files {
        std::fs::write(dir.path().join(name), bytes).unwrap();
    }
    Config::load(Some(dir.path()), &arguments.iter().map(|argument| argument.to_string()).collect::<Vec<_>>())
}

fn refusal(text: &str) -> String {
    load(&[("freshet.properties", text.as_bytes())], &[]).unwrap_err().to_string()
}

#[test]
fn every_default_is_a_valid_value() {
    for property in ALL.iter().filter(|property| !property.default.is_empty()) {
        assert!(property.kind.parse(property.default).is_ok(), "{}", property.name);
    }
}

#[test]
fn files_are_read_as_editors_save_them() {
    let text = "\u{feff}# note\r\n  stream.kafka.topic.name = a, \\\r\n  b \r\nrealtime.segment.offsetAutoReset.enable: TRUE\u{a0}\r\n\
                memory.limit=\"64 MiB\"\r\npipe_data_structure_tablet_row_size=2\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let config = load(&[("freshet.properties", bytes)], &[]).unwrap();
        let topic = config.topic("a", &BTreeMap::new());
        assert_eq!(config.named_topics(), ["a", "b"]);
        assert_eq!(
            (topic.jump.enabled, topic.tablet_rows, config.settings.budget.limit),
            (true, 2, 64 << 20)
        );
    }
}

#[test]
fn an_argument_beats_the_own_file_which_beats_a_pattern_which_beats_the_defaults() {
    let files: [(&str, &[u8]); 3] = [
        (
            "freshet.properties",
            b"table.index.a=main\ntable.index.b=main\ntable.index.c=main\ntable.index.d=main",
        ),
        ("topics/a.properties", b"stream.kafka.topic.name=shop.orders\ntable.index.c=own\ntable.index.d=own"),
        (
            "topics/b.properties",
            b"stream.kafka.topic.pattern=shop\\..*\ntable.index.b=pattern\ntable.index.c=pattern",
        ),
    ];
    let config = load(&files, &["table.index.d=argument"]).unwrap();
    let indexes = config.topic("shop.orders", &BTreeMap::new()).table.rules.common.indexes.clone();
    assert_eq!(
        indexes.into_values().flat_map(|index| index.items).collect::<Vec<_>>(),
        ["main", "pattern", "own", "argument"]
    );
    assert_eq!(["shop.x", "shopx", "my.shop.x"].map(|topic| config.selects(topic)), [true, false, false]);
}

#[test]
fn a_mistake_names_its_place_and_its_remedy() {
    for (text, expected) in [
        (
            "\nmemory.limt=1GiB",
            "freshet.properties:2: unknown property memory.limt. Did you mean memory.limit?",
        ),
        ("offsetThreshold=5", "Did you mean realtime.segment.offsetAutoReset.offsetThreshold?"),
        ("realtime.segment.offsetAutoReset.enable=ture", "cannot be \"ture\". Give true or false"),
        ("table.key=a\ntable.key=b", "freshet.properties:1. Keep one"),
        ("table.key=id # the key", "a comment after its value"),
        ("table.filter=a = ", "Give a SQL condition (Expected: an expression"),
        ("table.filter=lower(a) = 'x'", "a filter cannot have lower(\"a\") there"),
        ("tables.t.column.a.mask=last(0)", "Give null, redact, hash"),
        ("tables.t.column.a.mask=hash", "freshet.properties:1: tables.t.column.a.mask=hash needs a secret"),
        ("tables.t.filtr=a", "Did you mean table.filter?"),
        ("table.column.a.rename=_freshet_version", "does not begin with _freshet"),
        ("table.name={tabel}", "{table}, {schema}"),
        ("stream.kafka.topic.pattern=a)|(b", "regular expression"),
        ("index.url=${FRESHET_SURELY_UNSET}", "FRESHET_SURELY_UNSET is not set"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn secrets_stay_out_of_errors_and_debug_output() {
    for text in [
        "index.url=mysql://me:hunter2@db",
        "index.url=postgres://me:a@hunter2@db",
        "index.url=postgres://me:hunter2@db:port",
        "hunter2",
        "table.mask.secret=hunter2",
        "password hunter2=",
    ] {
        assert!(!refusal(text).contains("hunter2"), "{}", refusal(text));
    }
    let config = load(
        &[],
        &["index.url=postgres://me:hunter2@db", "stream.kafka.consumer.prop.sasl.password=hunter2"],
    );
    assert!(!format!("{:?}", config.unwrap()).contains("hunter2"));
}

#[test]
fn the_secret_of_hashes_is_never_shown_and_cannot_be_set_live() {
    let config = load(&[], &["table.mask.secret=hunter2 hunter2 hunter2"]).unwrap();
    let layer = config.topic_properties().layer("t", &BTreeMap::new());
    let shown: Vec<String> = layer.effective().into_iter().map(|entry| entry.value).collect();
    assert!(!format!("{shown:?} {:?}", config.topic("t", &BTreeMap::new())).contains("hunter2"));
    let refusal = super::check_live("table.mask.secret", Some("hunter2 hunter2 hunter2")).unwrap_err();
    assert!(refusal.cause.contains("cannot be set live") && !refusal.to_string().contains("hunter2"));
}

#[test]
fn a_table_has_its_own_properties_and_the_rest_of_the_topics() {
    let properties = [
        "table.deletes=soft",
        "table.filter=a",
        "tables.shop.orders.filter=b",
        "tables.x.column.c.d.mask=null",
    ];
    let book = load(&[], &properties).unwrap().topic("t", &BTreeMap::new()).table.rules;
    for (table, filter, masks) in [("shop.orders", "b", 0), ("x", "a", 1), ("other", "a", 0)] {
        let rules = book.of([table]);
        assert!(rules.applied.has_soft_deletes && rules.filters_on(filter));
        assert_eq!(rules.applied.shaping.mask_of("C.d").iter().count(), masks);
    }
}

#[test]
fn variables_are_expanded_once() {
    let env = |name: &str| Some(format!("${{{name}{name}}}"));
    assert_eq!(file::expand("a${B}c$", env).unwrap(), "a${BB}c$");
}

#[test]
fn the_reference_page_lists_every_property_as_declared() {
    let page = include_str!("../../docs/properties.md");
    for scope in [Scope::Controller, Scope::Topic, Scope::Search] {
        let mut table = String::from("|---|---|---|\n");
        for property in ALL.iter().filter(|property| property.scope == scope) {
            let name = property.name.replace('*', "NAME");
            let alias = property.alias.map(|alias| format!(" Also `{alias}`.")).unwrap_or_default();
            let default =
                if property.default.is_empty() { String::new() } else { format!("`{}`", property.default) };
            writeln!(table, "| `{name}` | {default} | {}{alias} |", property.meaning).unwrap();
        }
        assert!(page.contains(&format!("{table}\n")), "docs/properties.md should hold:\n{table}");
    }
}

#[test]
fn a_secret_rotates_only_for_the_same_server_and_the_same_way_in() {
    let properties = |word: &str| {
        format!(
            "stream.kafka.consumer.prop.sasl.password={word} index.url=postgres://me:{word}@db segment.store=s3://b \
             segment.store.s3.access_key_id=id segment.store.s3.secret_access_key={word} \
             schema.registry.url=http://r schema.registry.bearer.auth.token={word}"
        )
    };
    let config = |text: &str| load(&[], &text.split(' ').collect::<Vec<_>>()).unwrap();
    for (more, expected, stuck) in [
        ("memory.limit=256MiB", ["new", "new", "new", "new"], 0),
        ("stream.kafka.consumer.prop.security.protocol=sasl_ssl", ["old", "new", "new", "new"], 2),
        ("index.url=postgres://me:new@other", ["new", "old", "new", "new"], 1),
        ("segment.store=s3://other", ["new", "new", "old", "new"], 2),
        ("schema.registry.url=http://other", ["new", "new", "new", "old"], 2),
    ] {
        let running = config(&properties("old"));
        // Connections hold copies.
        let Settings { kafka, index_url, store, registry, .. } = running.settings.clone();
        assert_eq!(running.take_on(&config(&format!("{} {more}", properties("new")))).len(), stuck, "{more}");
        let IndexUrl::Postgres(url) = index_url else { unreachable!() };
        let secrets = [
            kafka.passed.get().properties["sasl.password"].0.clone(),
            url.password().unwrap(),
            store.unwrap().keys().unwrap().secret_key,
            registry.unwrap().token.get().unwrap().0,
        ];
        assert_eq!(secrets, expected, "{more}");
    }
}
