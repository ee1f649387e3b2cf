//! Filling a new index, and turning readers to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::faults::behind_proxy;
use super::{Shop, delete, note, notes, put, truncate};
use crate::support::db::Backend;
use crate::support::process::Process;
use crate::support::search::{Proxy, Search, Server};
use crate::support::{SetOnDrop, World, wait_until};

const MAPPED: &str = "search.table=t\nsearch.mapping.file=t.json";

fn map_note(world: &World, ty: &str) {
    world.file(
        "config/search/t.json",
        &json!({"mappings": {"properties": {"note": {"type": ty}}}}).to_string(),
    );
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn what_is_deleted_or_truncated_during_a_rebuild_is_absent_after_it_and_readers_see_no_gap() {
    for (backend, changes) in [
        (Backend::Postgres, [delete("t", 1), note(2, "c")]),
        (Backend::Sqlite, [truncate("t"), note(2, "c")]),
    ] {
        let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), backend, "");
        let Shop { world, search, .. } = &shop;
        let first = search.shown();
        let (tell, scanned) = mpsc::channel();
        let (go_on, told) = mpsc::channel::<()>();
        let mut tell = Some(tell);
        proxy.intercept(move |request| {
            tell.take_if(|_| request.is_bulk())?.send(()).unwrap();
            let _ = told.recv();
            None
        });
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let _end = SetOnDrop(&is_over);
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    let found = search.try_find(&json!({"match_all": {}})).expect("a search has failed");
                    assert!(found.contains_key("2") || backend == Backend::Sqlite);
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            let rebuild = Process::spawn(world.command(&["search", "rebuild", &search.name]));
            scanned.recv_timeout(Duration::from_secs(120)).unwrap();
            shop.apply_to_tables(changes);
            assert_eq!(search.shown(), first);
            drop(go_on);
            assert_eq!(rebuild.finish().code, Some(0));
        });
        shop.apply([]);
        assert_ne!(search.shown(), first);
        assert_eq!(search.documents(), notes(&[(2, "c")]));
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_search_index_is_added_redefined_and_dropped_while_a_controller_runs() {
    let shop = Shop::new(Backend::Postgres, "");
    let Shop { world, search, .. } = &shop;
    let file = world.dir.path().join(format!("config/search/{}.properties", search.name));
    std::fs::remove_file(&file).unwrap();
    let freshet = world.start();
    shop.apply([note(1, "running shoes"), note(2, "hat")]);

    search.redescribe(world, "search.table=t");
    shop.apply([]);
    assert_eq!(search.documents(), notes(&[(1, "running shoes"), (2, "hat")]));

    // A mapping that the server refuses leaves readers with the old index, which stays fresh.
    let mapping = |analyser: &str| {
        let settings = json!({"analysis": {"analyzer": {"stems": {"tokenizer": "standard", "filter": ["porter_stem"]}}}});
        let mappings = json!({"properties": {"note": {"type": "text", "analyzer": analyser}}});
        world.file("config/search/t.json", &json!({"settings": settings, "mappings": mappings}).to_string());
    };
    mapping("stams");
    search.redescribe(world, "search.table=t\nsearch.mapping.file=t.json");
    world.wait_for_search("the refusal", |it| it["error"].as_str().is_some_and(|it| it.contains("stams")));
    shop.apply([note(2, "cap")]);
    assert_eq!(search.documents(), notes(&[(1, "running shoes"), (2, "cap")]));
    mapping("stems");
    wait_until("the analyser", || {
        search.try_find(&json!({"match": {"note": "run"}})).is_some_and(|it| it.len() == 1)
    });

    assert!(world.fails(&["search", "drop", &search.name]).contains("still in the properties"));
    std::fs::remove_file(&file).unwrap();
    freshet.signal("HUP");
    world.wait_for_search("the follower to stop", |it| it["owner"].is_null());
    let own = search.shown();
    let advice = world.ok(&["search", "drop", &search.name]);
    assert!(advice.contains(&format!("{}.*", own.rsplit_once('.').unwrap().0)), "{advice}");
    shop.apply([note(3, "scarf")]);
    assert_eq!(world.status()["search"], json!([]));
    assert!(!world.db.has("SELECT 1 FROM _freshet_outbox"));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_dropped_index_and_an_edited_table_are_rebuilt_with_their_mapping() {
    let shop = Shop::new(Backend::Sqlite, "search.table=t");
    let Shop { world, search, .. } = &shop;
    let _freshet = world.start();
    shop.apply([
        put("t", json!({"id": 1, "note": "a", "size": 1})),
        put("t", json!({"id": 2, "note": "b", "size": 2})),
    ]);
    search.server.ok("DELETE", &search.shown(), Value::Null);
    shop.apply([put("t", json!({"id": 3, "note": "c", "size": 3}))]);
    assert_eq!(search.documents().len(), 3);
    assert_eq!(
        search.server.ok("GET", &format!("{}/_mapping", search.name), Value::Null)[search.shown()]["mappings"]
            ["dynamic"],
        "false"
    );

    // An integer's field cannot take this.
    shop.apply([put("t", json!({"id": 3, "note": "c", "size": 2.5}))]);
    assert_eq!(search.ids(json!({"range": {"size": {"gt": 2.1}}})), ["3"]);
    world.ok(&["table", "drop-column", "t", "size"]);
    shop.apply([]);
    assert_eq!(search.documents(), notes(&[(1, "a"), (2, "b"), (3, "c")]));
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn another_deployments_alias_is_taken_over_only_when_asked() {
    let first = Shop::new(Backend::Sqlite, "search.table=t");
    first.send([note(1, "first")]);
    first.world.catch_up();

    let mut world = World::new(Backend::Sqlite);
    let topic = world.new_topic(1);
    world.name.clone_from(&first.search.name);
    let search = Search::describe(&mut world, &first.search.server, "search.table=t");
    world.send_lines(&topic, 0, None, &[note(2, "second")]);
    assert!(world.fails(&["run", "--until-caught-up"]).contains("run `freshet search rebuild"));
    assert_eq!(search.documents(), notes(&[(1, "first")]));
    world.ok(&["search", "rebuild", &search.name]);
    assert_eq!(search.documents(), notes(&[(2, "second")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn rows_that_are_added_during_a_scan_reach_the_new_index_once() {
    const ROWS: i64 = 9000;
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Postgres, "");
    let Shop { world, search, .. } = &shop;
    shop.apply((3..=ROWS).map(|id| note(2 * id, "old")));
    let first = search.shown();
    let (tell, requests) = mpsc::channel();
    let (go_on, told) = mpsc::channel::<()>();
    proxy.intercept(move |request| {
        (request.method == "PUT" || request.is_bulk()).then(|| tell.send(request.clone()))?.unwrap();
        let _ = told.recv();
        None
    });
    let rebuild = Process::spawn(world.command(&["search", "rebuild", &search.name]));
    requests.recv_timeout(Duration::from_secs(120)).unwrap();
    shop.apply_to_tables([note(2 * ROWS - 1, "added")]);
    drop(go_on);
    assert_eq!(rebuild.finish().code, Some(0));
    shop.apply([]);
    assert_eq!(search.count(json!({"match_all": {}})), Some(ROWS as u64 + 1));
    let to_new_index = requests.try_iter().filter(|request| !request.path.starts_with(&first));
    assert_eq!(to_new_index.filter(|request| request.body.contains("added")).count(), 1);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn readers_keep_the_old_index_if_a_new_mapping_refuses_their_documents() {
    let shop = Shop::new(Backend::Sqlite, MAPPED);
    let Shop { world, search, .. } = &shop;
    map_note(world, "keyword");
    shop.send([note(1, "10"), note(2, "many")]);
    world.catch_up();
    for wrong in ["integer", "long"] {
        map_note(world, wrong);
        assert!(world.fails(&["run", "--until-caught-up"]).contains("so readers keep the old one"));
        // Both indexes refuse this, since it is too long for a keyword.
        shop.send([note(3, &"x".repeat(40_000))]);
    }
    let _freshet = world.start();
    world.wait_for_search("the refusals", |it| it["set_aside"] == 2 && !it["error"].is_null());
    assert_eq!(search.documents(), notes(&[(1, "10"), (2, "many")]));

    assert!(world.fails(&["search", "rebuild", &search.name]).contains("search rebuild --force"));
    assert_eq!(search.documents().len(), 2);
    assert!(world.ok(&["search", "rebuild", "--force", &search.name]).contains("it lacks 2 documents"));
    assert_eq!(search.documents(), notes(&[(1, "10")]));
    map_note(world, "text");
    wait_until("all three", || search.count(json!({"match_all": {}})) == Some(3));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_rebuild_that_is_only_asked_for_takes_no_document_from_readers() {
    let shop = Shop::new(Backend::Sqlite, MAPPED);
    let Shop { world, search, .. } = &shop;
    map_note(world, "integer");
    let _freshet = world.start();
    shop.apply([note(1, "10")]);
    shop.apply_to_tables([note(1, "many")]);
    world.wait_for_search("the refusal", |it| it["set_aside"] == 1);
    assert!(world.fails(&["search", "rebuild", &search.name]).contains("so readers keep the old one"));
    assert_eq!(search.documents(), notes(&[(1, "10")]));
    shop.apply_to_tables([note(1, "11")]);
    world.wait_for_search("the new index", |it| it["state"] == "following");
    assert_eq!(search.documents(), notes(&[(1, "11")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn changes_that_a_forced_rebuild_has_withheld_reach_readers_once_it_is_given_up() {
    let mut shop = Shop::new(Backend::Sqlite, MAPPED);
    let proxy = Proxy::before(&shop.search.server, &mut shop.world);
    let Shop { world, search, .. } = &shop;
    map_note(world, "keyword");
    let _freshet = world.start();
    shop.apply((0..1100).map(|id| note(id, "1")));
    let first = search.shown();
    // No new index can be refreshed, so no rebuild ends.
    proxy.intercept(move |request| {
        (request.path.ends_with("_refresh") && !request.path.starts_with(&first))
            .then(|| (503, String::new()))
    });
    map_note(world, "integer");
    world.wait_for_search("the rebuild", |it| it["state"] == "rebuilding");
    let _forced = Process::spawn(world.command(&["search", "rebuild", "--force", &search.name]));
    wait_until("the forced rebuild", || {
        world.db.has(r#"SELECT 1 FROM _freshet_followers WHERE state LIKE '%"rebuilds_begun":1%'"#)
    });
    shop.apply_to_tables((0..900).map(|id| note(id, "many")));
    world.wait_for_search("the refusals", |it| it["set_aside"] == 900);
    shop.apply_to_tables((900..1100).map(|id| note(id, "many")));
    wait_until("every change", || search.count(json!({"term": {"note": "many"}})) == Some(1100));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_rebuild_that_refuses_too_much_to_list_is_given_up_and_readers_go_on_getting_changes() {
    let shop = Shop::new(Backend::Sqlite, MAPPED);
    let Shop { world, search, .. } = &shop;
    map_note(world, "keyword");
    let _freshet = world.start();
    shop.apply((0..1100).map(|id| note(id, "two words")));
    map_note(world, "integer");
    world
        .wait_for_search("the refusal", |it| it["error"].as_str().is_some_and(|it| it.contains("over 1000")));
    shop.apply([note(1, "changed")]);
    assert_eq!(search.ids(json!({"term": {"note": "changed"}})), ["1"]);
    map_note(world, "text");
    wait_until("the new mapping", || search.count(json!({"match": {"note": "words"}})) == Some(1099));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_change_reaches_the_old_index_only_after_the_one_that_replaces_it() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    let Shop { world, search, .. } = &shop;
    let first = search.shown();
    let (tell, requests) = mpsc::channel();
    // The new index cannot be refreshed, so the rebuild does not end.
    let old = first.clone();
    proxy.intercept(move |request| {
        request.body.contains("changed").then(|| tell.send(request.path.clone()));
        (request.path.ends_with("_refresh") && !request.path.starts_with(&old)).then(|| (503, String::new()))
    });
    let rebuild = Process::spawn(world.command(&["search", "rebuild", &search.name]));
    world.wait_for_search("the rebuild to be stuck", |it| !it["error"].is_null());
    shop.send([note(1, "changed")]);
    let is_to_old =
        [(); 2].map(|()| requests.recv_timeout(Duration::from_secs(120)).unwrap().starts_with(&first));
    assert_eq!(is_to_old, [false, true]);
    proxy.intercept(|_| None);
    assert_eq!(rebuild.finish().code, Some(0));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_rebuild_is_read_on_from_where_its_keys_ran_out_of_room() {
    const ROWS: usize = 4500;
    for backend in Backend::BOTH {
        let mut shop = Shop::new(backend, "search.table=t");
        shop.world.set("memory.limit=64MiB");
        shop.send((0..ROWS).map(|id| put("t", json!({"id": format!("{id:'>400}")}))));
        shop.world.catch_up();
        shop.world.ok(&["search", "rebuild", &shop.search.name]);
        assert_eq!(shop.search.count(json!({"match_all": {}})), Some(ROWS as u64));
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn readers_are_not_turned_back_when_the_answer_to_the_swap_is_lost() {
    let (shop, proxy, _freshet) = behind_proxy(&Server::shared(), Backend::Sqlite, "");
    let Shop { world, search, .. } = &shop;
    let (server, first, readers) =
        (search.server.clone(), search.shown(), format!(r#""alias":"{}""#, search.name));
    let (tell, swaps) = mpsc::channel();
    proxy.intercept(move |request| {
        request.body.contains(&readers).then(|| tell.send(()))?.unwrap();
        Some((504, server.forward(request).1))
    });
    world.ok(&["search", "rebuild", &search.name]);
    assert_eq!(swaps.try_iter().count(), 1);
    assert_ne!(search.shown(), first);
    assert_eq!(search.documents(), notes(&[(1, "a"), (2, "b")]));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_second_rebuild_command_leaves_the_work_to_the_first() {
    let mut shop = Shop::new(Backend::Postgres, "search.table=t");
    let proxy = Proxy::before(&shop.search.server, &mut shop.world);
    let Shop { world, search, .. } = &shop;
    shop.send([note(1, "a")]);
    world.catch_up();
    let (tell, held) = mpsc::channel();
    let (go_on, told) = mpsc::channel::<()>();
    proxy.intercept(move |request| {
        request.is_bulk().then(|| tell.send(()))?.unwrap();
        let _ = told.recv();
        None
    });
    let rebuild = || Process::spawn(world.command(&["search", "rebuild", &search.name]));
    let owners = || {
        world.db.rows("SELECT state::jsonb ->> 'epoch' FROM _freshet_followers")[0].parse::<i64>().unwrap()
    };
    let (before, first) = (owners(), rebuild());
    held.recv_timeout(Duration::from_secs(120)).unwrap();
    // However long this test takes, the first has only just been heard from.
    world.db.run(r#"UPDATE _freshet_followers SET state = state::jsonb || '{"stored_ms": 9000000000000}'"#);
    let second = rebuild();
    world.db.wait_for_rows("SELECT rebuilds_asked FROM _freshet_followers", || vec!["2".into()]);
    drop(go_on);
    for output in [first.finish(), second.finish()] {
        assert!(output.code == Some(0), "{}", output.stderr);
    }
    // The second may become the owner once the first has ended.
    assert!(owners() <= before + 2);
    assert_eq!(search.documents(), notes(&[(1, "a")]));
}
