//! From a topic to a search query. These also run on Elasticsearch, by `scripts/check-elasticsearch.sh`.

use serde_json::{Value, json};

use super::{Shop, delete, note, notes, put, truncate};
use crate::support::db::Backend;
use crate::support::messages::{debezium, typed};

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn documents_follow_inserts_updates_left_out_values_deletes_and_truncates() {
    for backend in Backend::BOTH {
        let shop = Shop::new(backend, "search.table=t");
        let Shop { world, search, .. } = &shop;
        assert!(world.ok(&["check"]).contains("not made yet"));
        shop.send([note(1, "red kettle"), note(2, "blue kettle"), note(3, "red pan")]);
        world.catch_up();
        assert_eq!(search.ids(json!({"match": {"note": "kettle"}})), ["1", "2"]);
        assert_eq!(search.ids(json!({"term": {"note.keyword": "red pan"}})), ["3"]);

        let freshet = world.start();
        shop.apply([
            note(1, "green kettle"),
            delete("t", 2),
            delete("t", 9),
            note(3, "__debezium_unavailable_value"),
        ]);
        assert_eq!(search.documents(), notes(&[(1, "green kettle"), (3, "red pan")]));
        shop.apply([truncate("t"), note(4, "lid")]);
        assert_eq!(search.documents(), notes(&[(4, "lid")]));

        let first = search.shown();
        shop.apply([put("t", json!({"id": 5, "note": "cup", "stock": 7}))]);
        assert_eq!(search.ids(json!({"range": {"stock": {"gt": 6}}})), ["5"]);
        assert_eq!(search.shown(), first, "a new column needs no rebuild");
        assert!(world.ok(&["verify"]).contains("2 documents equal, 0 not"));
        world.wait_for_search("a small lag", |it| {
            it["state"] == "following" && it["lag_seconds"].as_f64() < Some(10.0)
        });
        world.ok(&["status", "--check"]);
        freshet.wait_for_metric("freshet_search_documents_total", &["delete"], |deletes| deletes >= 3.0);
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn odd_values_are_indexed_and_kept_exact() {
    for backend in Backend::BOTH {
        let mut shop = Shop::new(backend, "search.table=t");
        shop.world.set("table.column.price.type=decimal");
        let long = "x".repeat(40_000);
        let row = |id, weight: Value, day: i64, price: &str, text: &str, extra: &str| {
            let columns = [
                typed("weight", "double", weight),
                typed("day", "int32:time.Date", day),
                typed("at", "int64:time.MicroTimestamp", day * 86_400_000_000 + 1),
                typed("until", "string:time.ZonedTimestamp", "infinity"),
                typed("price", "string", price),
                typed("text", "string", text),
                typed("extra", "string:data.Json", extra),
                typed("raw", "bytes", "AAE="),
                ("tags", json!({"type": "array", "items": {"type": "int32"}}), json!([id, null])),
            ];
            debezium("postgresql", id, &columns)
        };
        shop.send([
            row(1, 1.5.into(), 0, "12345678901234567890.10", "a\nb \"c\"", "{\"a\":\n[1]}"),
            row(2, "NaN".into(), 2_932_897, "NaN", &long, "7"),
            row(3, "Infinity".into(), -1, "-0.5", "", "[{\"\": 1}]"),
        ]);
        shop.world.catch_up();
        let documents = shop.search.documents();
        let first = json!({"id": 1, "weight": 1.5, "day": "1970-01-01", "at": "1970-01-01T00:00:00.000001",
            "until": "infinity",
            "price": "12345678901234567890.10", "text": "a\nb \"c\"", "extra": {"a": [1]}, "raw": "AAE=", "tags": [1, null]});
        assert_eq!(documents["1"], first);
        let odd = json!([
            documents["2"]["weight"],
            documents["2"]["day"],
            documents["2"]["extra"],
            documents["3"]["weight"]
        ]);
        assert_eq!(odd, json!(["NaN", "+10000-01-01", 7, "Infinity"]));
        assert_eq!(documents["2"]["text"], long);
        assert_eq!(shop.search.ids(json!({"range": {"at": {"lt": "1970-01-01"}}})), ["3"]);
        assert_eq!(shop.search.ids(json!({"range": {"price": {"gt": 1}}})), ["1"]);
        shop.world.ok(&["verify"]);
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn each_key_has_a_document_of_its_own() {
    let change = |op: &str, table: &str, key: &Value| {
        let side = if op == "d" { "before" } else { "after" };
        format!("{key}\t{}", json!({side: key, "op": op, "source": {"db": "app", "table": table}}))
    };
    let pairs = [["a-b", "c"], ["a", "b-c"], ["a,b", "c"], ["a", "b,c"], ["", ""]]
        .map(|[a, b]| json!({"a": a, "b": b}));
    let singles = ["", "~", "plain", &"k".repeat(513), &"k".repeat(514)].map(|id| json!({"id": id}));
    for (backend, keys) in [(Backend::Sqlite, pairs), (Backend::Postgres, singles)] {
        let shop = Shop::new(backend, "search.table=t");
        shop.send(keys.iter().map(|key| change("c", "t", key)));
        shop.world.catch_up();
        let documents = shop.search.documents();
        assert!(
            documents.len() == 5 && keys.iter().all(|key| documents.values().any(|it| it == key)),
            "{documents:?}"
        );
        shop.world.ok(&["verify"]);
        shop.send(keys[..4].iter().map(|key| change("d", "t", key)));
        shop.world.catch_up();
        assert_eq!(shop.search.documents().into_values().collect::<Vec<_>>(), keys[4..]);
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn columns_that_cannot_be_fields_are_renamed_or_refused_up_front() {
    let mut shop = Shop::new(Backend::Sqlite, "search.table=t");
    shop.send([put("t", json!({"id": 1, "_id": "x", "_source": "y", "a": 1, "a.b": 2, "a_b": 3}))]);
    assert!(
        shop.world.fails(&["run", "--until-caught-up"]).contains("a.b and a_b would both be the field a_b")
    );
    assert!(shop.world.freshet(&["check"]).stdout.contains("table.column.NAME.rename"));
    assert!(shop.search.indexes().is_empty());

    shop.world.set("table.column.a_b.rename=c");
    shop.world.catch_up();
    let expected = json!({"id": 1, "column_id": "x", "column_source": "y", "a": 1, "a_b": 2, "c": 3});
    assert_eq!(shop.search.documents()["1"], expected);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn verify_finds_what_someone_has_changed_and_a_rebuild_mends_it_with_no_controller() {
    let shop = Shop::new(Backend::Postgres, "search.table=t");
    let Shop { world, search, .. } = &shop;
    shop.send([note(1, "a"), note(2, "b"), note(3, "c")]);
    world.catch_up();
    let document = |id: &str| format!("{}/_doc/{id}?refresh=true", search.name);
    search.server.ok("DELETE", &document("1"), Value::Null);
    for id in ["2", "7", "seven"] {
        search.server.ok("PUT", &document(id), json!({"id": 2, "note": "other"}));
    }
    let output = world.freshet(&["verify"]);
    let expected = [
        "1: it is missing",
        "2: it differs in note",
        "7: the table has no such row",
        "seven: the",
        "1 document equal, 4 not",
    ];
    assert!(
        output.code == Some(1) && expected.iter().all(|line| output.stdout.contains(line)),
        "{}",
        output.stdout
    );

    world.ok(&["search", "rebuild", &search.name]);
    assert_eq!(search.documents(), notes(&[(1, "a"), (2, "b"), (3, "c")]));
    assert_eq!(search.indexes().len(), 1);
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn listed_columns_are_compared_by_value_however_the_database_spells_them() {
    for backend in Backend::BOTH {
        let mut shop = Shop::new(backend, "search.table=t\nsearch.columns=price,extra,at,is_new,text");
        shop.world.set("table.column.price.type=decimal");
        let _freshet = shop.world.start();
        let version_after = |price: &str, text: &str, visits: i64| {
            let columns = [
                typed("price", "string", price),
                typed("extra", "string:data.Json", r#"{"b":1,   "a":2}"#),
                typed("at", "int64:time.MicroTimestamp", 1),
                typed("is_new", "boolean", true),
                typed("text", "string", text),
                typed("visits", "int64", visits),
            ];
            shop.apply([debezium("postgresql", 1, &columns)]);
            shop.search.server.ok("GET", &format!("{}/_doc/1", shop.search.name), Value::Null)["_version"]
                .as_i64()
        };
        let first = version_after("1.50", "a", 1);
        assert_eq!(version_after("1.50", "a", 2), first);
        let second = version_after("1.75", "a", 2);
        assert!(first < second && second < version_after("1.75", "b", 2));
    }
}
