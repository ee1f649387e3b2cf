//! A search server that refuses, is away, or takes requests late.

use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Shop, delete, note, notes, put};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::search::{Proxy, Request, Server};
use crate::support::wait_until;

const PATIENCE: Duration = Duration::from_secs(120);

/// With two documents, and a running controller.
pub fn behind_proxy(server: &Server, backend: Backend, more: &str) -> (Shop, Proxy, Process) {
    let mut shop = Shop::on(server, backend, &format!("search.table=t\n{more}"));
    let proxy = Proxy::before(server, &mut shop.world);
    shop.world.set("search.late.request.time=1h");
    let freshet = shop.world.start();
    shop.apply([note(1, "a"), note(2, "b")]);
    (shop, proxy, freshet)
}

/// The next bulk request gets a gateway's timeout, and never reaches the server.
pub fn hold_a_write(shop: &Shop, proxy: &Proxy, change: String) -> Request {
    let (keep, kept) = mpsc::channel();
    let mut keep = Some(keep);
    proxy.intercept(move |request| {
        keep.take_if(|_| request.is_bulk())?.send(request.clone()).unwrap();
        Some((504, String::new()))
    });
    shop.apply([change]);
    kept.recv_timeout(PATIENCE).unwrap()
}

/// Sends a write of document 1 as a new request, which must be shut out, and then as one that the server had let in
/// before. The server must have forgotten that it deleted that document.
pub fn release_and_see_it_undone(shop: &Shop, held: &Request) {
    let Shop { world, search, .. } = shop;
    assert!(search.server.forward(held).1.contains("index_not_found_exception"));
    wait_until("the late write to take effect", || {
        search
            .server
            .send("POST", &format!("{}/_bulk?refresh=true", search.shown()), &held.body)
            .1
            .contains("created")
    });
    assert_eq!(search.documents(), notes(&[(1, "late"), (2, "b")]));
    // The hour passes.
    world.db.run("UPDATE _freshet_outbox SET written_us = 1 WHERE queue = 2");
    search.wait_for(|| notes(&[(2, "b")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_late_write_that_revives_a_document_is_undone() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Postgres, "");
    shop.search.configure(json!({"index.gc_deletes": "0s"}));
    let held = hold_a_write(&shop, &proxy, note(1, "late"));
    shop.apply([delete("t", 1)]);
    release_and_see_it_undone(&shop, &held);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn deletes_that_went_to_a_stray_index_are_sent_again() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    let (server, index) = (shop.search.server.clone(), shop.search.shown());
    let (tell, told) = mpsc::channel();
    let mut tell = Some(tell);
    proxy.intercept(move |request| {
        let tell = tell.take_if(|_| request.is_bulk())?;
        let alias = request.path.split('/').next().unwrap();
        server.ok("DELETE", &format!("{index}/_alias/{alias}"), Value::Null);
        let answer = server.forward(request);
        tell.send(answer.1.clone()).unwrap();
        Some(answer)
    });
    shop.apply([delete("t", 1)]);
    assert!(told.recv_timeout(PATIENCE).unwrap().contains("not_found"));
    assert_eq!(shop.search.documents(), notes(&[(2, "b")]));
    assert_eq!(shop.search.indexes().len(), 1);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_frozen_follower_that_wakes_changes_nothing() {
    let (mut shop, proxy, frozen) = behind_proxy(&Server::shared(), Backend::Postgres, "");
    let (keep, kept) = mpsc::channel();
    let (wake, woken) = mpsc::channel::<()>();
    let mut keep = Some(keep);
    proxy.intercept(move |request| {
        keep.take_if(|_| request.is_bulk())?.send(()).unwrap();
        let _ = woken.recv();
        None
    });
    shop.send([note(1, "old"), delete("t", 2)]);
    kept.recv_timeout(PATIENCE).unwrap();
    frozen.signal("STOP");

    shop.world.set(format!("search.url={}", shop.search.server.url));
    let _heir = shop.world.start();
    shop.apply([note(1, "new"), note(2, "back")]);
    drop(wake);
    frozen.signal("CONT");
    frozen.wait_for_log("stopped following");
    shop.apply([note(3, "c")]);
    assert_eq!(shop.search.documents(), notes(&[(1, "new"), (2, "back"), (3, "c")]));
    wait_until("any stray index to go", || shop.search.indexes().len() == 1);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn items_that_fail_for_now_are_retried_and_a_request_that_is_too_large_is_split() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    let index = shop.search.shown();
    let mut statuses = vec![429, 503, 500];
    proxy.intercept(move |request| match request {
        _ if !request.is_bulk() => None,
        _ if request.body.len() > 1000 => Some((413, String::new())),
        _ => {
            let item = json!({"index": {"_index": index, "status": statuses.pop()?, "error": {"type": "some_exception"}}});
            Some((200, json!({"errors": true, "items": vec![item; request.body.lines().count() / 2]}).to_string()))
        }
    });
    shop.send((3..40).map(|id| note(id, "c")).chain([note(40, &"x".repeat(1000))]));
    assert!(shop.world.fails(&["wait", "--timeout", "120"]).contains("40: it is larger than a request"));
    wait_until("the others", || shop.search.documents().len() == 39);
    shop.apply([note(40, "small")]);
    assert_eq!(shop.search.documents().len(), 40);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_refused_update_and_a_foreign_version_are_set_aside_and_shown() {
    let shop = Shop::new(Backend::Postgres, "search.table=t\nsearch.mapping.file=t.json");
    let Shop { world, search, .. } = &shop;
    world.file("config/search/t.json", r#"{"mappings": {"properties": {"note": {"type": "integer"}}}}"#);
    let freshet = world.start();
    shop.apply([note(1, "10"), note(2, "20"), note(3, "30")]);
    let foreign = format!("{}/_doc/2?version={}&version_type=external", search.name, i64::MAX - 1);
    search.server.ok("PUT", &foreign, json!({"id": 2, "note": "21"}));

    shop.apply_to_tables([note(1, "ten"), note(2, "22"), note(3, "33")]);
    assert!(world.fails(&["wait", "--timeout", "120"]).contains("2 of its documents are set aside"));
    assert_eq!(search.documents(), notes(&[(1, "10"), (2, "21"), (3, "33")]));
    assert!(
        world
            .freshet(&["status", "--check"])
            .stdout
            .contains("set aside, such as 1: failed to parse field [note]")
    );
    assert!(
        world.ok(&["search", "list"]).contains("set aside 2: something else has written a later version")
    );
    freshet.wait_for_metric("freshet_search_set_aside", &[], |documents| documents == 2.0);

    // Each remedy in turn.
    shop.apply_to_tables([note(1, "11")]);
    world.wait_for_search("one to be taken back", |it| it["set_aside"] == 1);
    world.ok(&["search", "rebuild", &search.name]);
    assert_eq!(search.documents(), notes(&[(1, "11"), (2, "22"), (3, "33")]));
    world.ok(&["status", "--check"]);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_blocked_index_is_waited_for_with_its_lag_rising() {
    let shop = Shop::new(Backend::Sqlite, "search.table=t");
    let Shop { world, search, .. } = &shop;
    let freshet = world.start();
    shop.apply([note(1, "a")]);
    // The second is what a full disk sets.
    for (block, status) in [("index.blocks.write", "403"), ("index.blocks.read_only_allow_delete", "429")] {
        search.configure(json!({block: true}));
        shop.apply_to_tables([note(1, block)]);
        let stuck = world
            .wait_for_search("the error", |it| it["error"].as_str().is_some_and(|it| it.contains(status)));
        assert_eq!(stuck["set_aside"], 0);
        if status == "403" {
            // An idle search index stays below this.
            world.wait_for_search("the lag to rise", |it| it["lag_seconds"].as_f64() > Some(10.0));
            wait_until("a sample of that", || {
                let metrics = freshet.metrics();
                let samples = |bound| metrics.sum("freshet_search_lag_seconds_bucket", &[bound]);
                samples(r#"le="10""#) < samples(r#"le="+Inf""#)
            });
        }
        search.configure(json!({block: null}));
        shop.apply([]);
        assert_eq!(search.documents(), notes(&[(1, block)]));
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn an_outage_never_stops_the_tables_and_its_outbox_is_bounded() {
    let (shop, proxy, _freshet) =
        behind_proxy(&Server::shared(), Backend::Postgres, "search.outbox.max.keys=1000");
    let Shop { world, search, .. } = &shop;
    let first = search.shown();
    proxy.intercept(|_| Some((503, "away".into())));
    for round in 0..5 {
        shop.apply_to_tables((0..400).map(|id| note(10 + 400 * round + id, "c")));
    }
    shop.apply_to_tables([delete("t", 1)]);
    assert_eq!(world.db.rows("SELECT sum(key_count) <= 1000 FROM _freshet_outbox"), ["t"]);
    assert!(world.fails(&["wait", "--timeout", "1"]).contains(&format!("search index {}", search.name)));

    proxy.let_through();
    shop.apply([]);
    let documents = search.documents();
    assert!(documents.len() == 2001 && !documents.contains_key("1") && search.shown() != first);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn an_entry_that_commits_after_a_later_one_is_not_skipped() {
    let shop = Shop::new(Backend::Postgres, "search.table=t");
    let Shop { world, search, .. } = &shop;
    shop.send([note(1, "a")]);
    world.catch_up();
    world.file("early.tsv", &note(2, "early"));
    world.ok(&["load", "early.tsv"]);
    world.db.run("CREATE TABLE uncommitted AS TABLE _freshet_outbox; DELETE FROM _freshet_outbox");
    let _freshet = world.start();
    shop.apply([note(3, "later")]);
    assert_eq!(search.documents(), notes(&[(1, "a"), (3, "later")]));
    world.db.run("INSERT INTO _freshet_outbox TABLE uncommitted");
    shop.apply([]);
    assert_eq!(search.documents(), notes(&[(1, "a"), (2, "early"), (3, "later")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn the_newest_change_goes_before_a_backlog_in_the_outbox() {
    let (shop, proxy, freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    proxy.intercept(|_| Some((503, "away".into())));
    shop.world.wait_for_search("the outage", |it| !it["error"].is_null());
    shop.apply_to_tables((10..12_000).map(|id| note(id, "old")));
    shop.apply_to_tables([note(99_999, "newest")]);
    let (tell, told) = mpsc::channel();
    proxy.intercept(move |request| request.is_bulk().then(|| tell.send(request.body.clone())).and(None));
    shop.apply([]);
    let before =
        told.try_iter().take_while(|body| !body.contains("newest")).map(|body| body.lines().count() / 2);
    assert!(before.sum::<usize>() < 5000);
    assert_eq!(shop.search.count(json!({"match_all": {}})), Some(11_993));
    freshet.terminate();
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn credentials_are_sent_and_never_shown() {
    let mut shop = Shop::new(Backend::Sqlite, "search.table=t");
    let proxy = Proxy::before(&shop.search.server, &mut shop.world);
    shop.send([note(1, "a")]);
    let common = shop.world.properties.clone();
    let in_url = format!("search.url={}", proxy.url.replace("//", "//me:hush-hush@"));
    for (properties, header) in [
        (vec!["search.user=me", "search.password=hush-hush"], "Basic bWU6aHVzaC1odXNo"),
        (vec![&in_url], "Basic bWU6aHVzaC1odXNo"),
        (vec!["search.api.key=hush-hush"], "ApiKey hush-hush"),
    ] {
        shop.world.properties =
            common.iter().cloned().chain(properties.into_iter().map(String::from)).collect();
        proxy.intercept(|_| Some((401, String::new())));
        let refused = shop.world.freshet(&["check"]);
        assert!(
            refused.code == Some(1) && refused.stdout.contains("Check search.user"),
            "{}",
            refused.stdout
        );
        proxy.intercept(move |request| {
            (!request.headers.iter().any(|it| it.ends_with(header))).then(|| (401, String::new()))
        });
        let shown = [refused.stdout, refused.stderr, shop.world.ok(&["check"])].concat();
        assert!(!shown.contains("hush"), "{shown}");
    }
    proxy.intercept(|_| Some((401, String::new())));
    let log = shop.world.fails(&["run", "--until-caught-up"]);
    assert!(log.contains("401") && !(log + &shop.world.status().to_string()).contains("hush"));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_refresh_that_keeps_failing_is_shown_and_holds_a_wait() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    let Shop { world, search, .. } = &shop;
    proxy.intercept(|request| {
        request.path.ends_with("_refresh").then(|| (200, r#"{"_shards": {"failed": 1}}"#.into()))
    });
    shop.apply_to_tables([note(1, "new")]);
    world.wait_for_search("the error", |it| it["error"].as_str().is_some_and(|it| it.contains("refreshed")));
    assert!(world.fails(&["wait", "--timeout", "1"]).contains("could not be refreshed"));

    proxy.let_through();
    shop.apply([]);
    assert_eq!(search.documents(), notes(&[(1, "new"), (2, "b")]));
    world.wait_for_search("the error to go", |it| it["error"].is_null());
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_column_that_cannot_be_mapped_is_sent_in_no_document_until_it_can() {
    let shop = Shop::new(Backend::Sqlite, "search.table=t");
    let Shop { world, search, .. } = &shop;
    let _freshet = world.start();
    shop.apply([note(1, "a")]);
    search.configure(json!({"index.mapping.total_fields.limit": 3}));
    shop.apply_to_tables([put("t", json!({"id": 2, "note": "b", "stock": 7}))]);
    assert!(world.fails(&["wait", "--timeout", "120"]).contains("raise the limit"));
    assert_eq!(search.documents(), notes(&[(1, "a")]));

    search.configure(json!({"index.mapping.total_fields.limit": 10}));
    world.wait_for_search("the error to go", |it| it["error"].is_null());
    shop.apply([]);
    assert_eq!(search.ids(json!({"term": {"stock": 7}})), ["2"]);
}

/// The next documents are read while a request is on its way, so a failure finds some of them waiting.
#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_backlog_arrives_whole_though_requests_fail_before_and_after_they_take_effect() {
    const ROWS: i64 = 9000;
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Postgres, "");
    let Shop { world, search, .. } = &shop;
    let (server, mut requests) = (search.server.clone(), 0);
    proxy.intercept(move |request| {
        requests += i32::from(request.is_bulk());
        match requests {
            _ if !request.is_bulk() => None,
            3 | 11 => Some((429, String::new())),
            6 | 14 => Some((504, server.forward(request).1)),
            _ => None,
        }
    });
    shop.send((0..ROWS).map(|id| note(id, "old")));
    shop.apply((0..ROWS).step_by(2).map(|id| if id % 4 == 0 { delete("t", id) } else { note(id, "new") }));
    let count = |word: &str| search.count(json!({"match": {"note": word}})).unwrap() as i64;
    assert_eq!([count("old"), count("new")], [ROWS / 2, ROWS / 4]);
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_table_that_is_rewritten_under_the_follower_is_not_taken_for_empty() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Postgres, "");
    let Shop { world, search, .. } = &shop;
    proxy.intercept(|request| request.is_bulk().then(|| (429, String::new())));
    shop.apply_to_tables([note(1, "new")]);
    let admin = Db::at(&world.db.url);
    admin.run("BEGIN; ALTER TABLE t ALTER note TYPE text USING note || ''");
    let waits = "SELECT 1 FROM pg_locks WHERE relation = 't'::regclass AND NOT granted
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    wait_until("the follower to wait for the table", || world.db.has(waits));
    proxy.let_through();
    admin.run("COMMIT");
    shop.apply([]);
    assert_eq!(search.documents(), notes(&[(1, "new"), (2, "b")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_node_that_is_down_is_passed_over_and_a_wrong_address_gets_a_remedy() {
    let mut shop = Shop::new(Backend::Sqlite, "search.table=t");
    let proxy = Proxy::before(&shop.search.server, &mut shop.world);
    shop.world.set(format!("search.url=http://me:hush-hush@127.0.0.1:1,{}", proxy.url));
    shop.send([note(1, "a")]);
    shop.world.catch_up();
    shop.world.ok(&["check"]);
    assert!(shop.world.ok(&["verify"]).contains("1 document equal"));

    proxy.intercept(|_| Some((301, String::new())));
    assert!(shop.world.freshet(&["check"]).stdout.contains("Check that search.url leads to"));
    shop.world.set("search.url=http://me:hush-hush@127.0.0.1:1");
    let freshet = shop.world.start();
    let status = shop
        .world
        .wait_for_search("the outage", |it| it["error"].as_str().is_some_and(|it| it.contains("refused")));
    let shown = format!("{status}{}", freshet.terminate());
    assert!(!shown.contains("hush"), "{shown}");
}
