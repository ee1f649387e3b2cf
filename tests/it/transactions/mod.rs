//! Whole transactions, on real Kafka. `debezium` has the tests with a real connector, and `repeats` those of batches
//! that Kafka has twice.

mod debezium;
mod repeats;

use serde_json::json;

use crate::support::bank::{Bank, SUMS, audit, send};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::{World, now_ms, wait_until};

/// A group that has applied a few transactions, and is consistent.
fn start(world: &mut World) -> (Bank, Process) {
    let mut bank = Bank::new(world);
    world.set(bank.property());
    bank.transact(&world.kafka().writer(), 3);
    let controller = world.start();
    world.wait_until_consistent();
    bank.wait_until_mirrored(&world.db);
    (bank, controller)
}

fn told(world: &World) -> String {
    world.db.rows("SELECT source_position, is_consistent FROM _freshet_cuts").join("")
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn copies_are_left_out_of_the_tables_the_archive_and_a_rebuild() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        world.set("tables.branches.history=true");
        let (mut bank, controller) = start(&mut world);
        let writer = world.kafka().writer();
        let mut sent = Vec::new();
        let seen = audit(&world.db, SUMS, || {
            for _ in 0..10 {
                sent = bank.transact(&writer, 20);
            }
            // The connector dies again halfway through sending these anew.
            send(&writer, &sent[2..40]);
            world.ok(&["wait"]);
        });
        assert_eq!(seen.broken, 0);
        // Its spools die with it, so the archive must read those copies from Kafka.
        drop(controller);
        world.catch_up();
        for command in ["verify", "rebuild", "verify"] {
            world.ok(&[command]);
        }
        assert!(bank.is_mirrored(&world.db));
        assert_eq!(told(&world), format!("{}|1", bank.position()));
        assert_eq!(world.db.rows("SELECT count(*) FROM branches_history"), ["203"]);

        let copy = Db::at(&format!("sqlite:{}/copy.db", world.dir.path().display()));
        assert!(world.ok(&["rebuild", "--into", &copy.url]).contains("not consistent until"));
        assert!(bank.is_mirrored(&copy) && !copy.has("SELECT 1 FROM _freshet_cuts"));
        world.set(format!("index.url={}", copy.url));
        world.set(format!("stream.kafka.group.id={}-copy", world.name));
        let _controller = world.start();
        wait_until("the copy's first cut", || {
            bank.transact(&writer, 1);
            copy.has("SELECT 1 FROM _freshet_cuts WHERE is_consistent = 1")
        });
        bank.wait_until_mirrored(&copy);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_transaction_that_never_completes_is_named_and_can_be_passed() {
    let mut world = World::new(Backend::Sqlite);
    let (mut bank, controller) = start(&mut world);
    let (writer, before) = (world.kafka().writer(), told(&world));
    assert!(world.fails(&["topic", "unblock", &bank.leader()]).contains("is not blocked"));
    let (late, short): (Vec<_>, Vec<_>) =
        bank.next().into_iter().partition(|message| message.topic == bank.topic("history"));
    send(&writer, &short);
    bank.transact(&writer, 5);

    controller.wait_for_metric("freshet_transactions_blocked", &[], |blocked| blocked == 1.0);
    let named = format!("waits for topic {}: 0 of its 1 changes to public.history", bank.topic("history"));
    wait_until("status to name it", || world.ok(&["status"]).contains(&named));
    assert!(world.ok(&["status"]).contains("transaction 4:"));
    assert_eq!(told(&world), before);
    assert_eq!(world.db.rows("SELECT count(*) FROM history"), ["3"]);
    assert!(world.fails(&["wait", "--timeout", "100ms"]).contains("only with whole transactions"));

    assert!(world.ok(&["topic", "unblock", &bank.leader()]).contains("tellers"));
    world.db.wait_for_rows("SELECT count(*) FROM history", || vec!["8".into()]);
    wait_until("only the repair to be lacking", || {
        bank.transact(&writer, 1);
        world.inconsistency().unwrap() == ["incomplete"]
    });
    controller.wait_for_metric("freshet_transactions_inconsistency", &["incomplete"], |it| it == 1.0);
    assert!(told(&world).ends_with("|0"));
    assert!(world.fails(&["wait", "--source-position", &bank.position()]).contains("may lack changes"));
    for table in crate::support::bank::TABLES {
        world.ok(&["topic", "acknowledge", &bank.topic(table)]);
    }
    world.wait_until_consistent();
    controller.wait_for_metric("freshet_transactions_consistent", &[], |it| it == 1.0);

    // Out of its order, a change could undo a later one.
    send(&writer, &late);
    bank.wait_until_mirrored(&world.db);
    assert!(world.inconsistency().unwrap().contains(&"incomplete".to_owned()));
}

#[test]
#[ignore = "needs Kafka"]
fn a_bad_record_holds_the_whole_group_or_makes_it_inconsistent() {
    let mut world = World::new(Backend::Sqlite);
    world.set("table.column.amount.type=bigint");
    let (mut bank, _controller) = start(&mut world);
    let (writer, tellers) = (world.kafka().writer(), bank.topic("tellers"));
    let mut spoiled = bank.next();
    spoiled[2].value = spoiled[2].value.replace(r#""amount":"#, r#""amount":"much","was":"#);
    send(&writer, &spoiled);
    bank.transact(&writer, 2);
    world.wait_for_topic(&tellers, "the failure", |topic| topic["state"] == "failed");
    assert_eq!(world.db.rows("SELECT count(*) FROM history"), ["3"]);
    assert_eq!(world.status()["groups"][0]["held_by"], json!([tellers]));
    assert!(world.fails(&["wait", &bank.topic("history")]).contains(&format!("topic {tellers} has stopped")));

    world.ok(&["topic", "set", &tellers, "errors.tolerance=all"]);
    world.ok(&["topic", "start", &tellers]);
    world.db.wait_for_rows("SELECT count(*) FROM history", || vec!["6".into()]);
    assert_eq!(world.inconsistency().unwrap(), ["dead_letter"]);
    assert!(told(&world).ends_with("|0"));
    assert!(world.fails(&["wait", "--source-position", &bank.position()]).contains("pending dead letter"));
    world.ok(&["dead-letters", "discard", &tellers, "--all"]);
    assert_eq!(world.inconsistency().unwrap(), ["incomplete"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_that_starts_during_a_resend_is_not_consistent_until_that_is_over() {
    let mut world = World::new(Backend::Sqlite);
    world.set("index.lag.timestamp.buffer.ms=500");
    let mut bank = Bank::new(&world);
    let writer = world.kafka().writer();
    // The first part is long enough that its copy is the last thing in every partition.
    let [first, second, third] = [60, 1, 1].map(|count| bank.transact(&writer, count));
    send(&writer, &first);
    world.catch_up();
    let resent_ms = now_ms();

    world.set(bank.property());
    let _controller = world.start();
    wait_until("the group to start", || world.inconsistency().is_some());
    wait_until("the buffer to pass", || now_ms() > resent_ms + 1000);
    send(&writer, &second);
    let sent_ms = now_ms();
    world.wait_for_topic(&bank.leader(), "a watermark well past that transaction", |topic| {
        now_ms() as f64 - topic["lag_seconds"].as_f64().unwrap() * 1000.0 > sent_ms as f64 + 2000.0
    });
    assert_eq!(world.inconsistency().unwrap(), ["starting"]);

    send(&writer, &third);
    wait_until("a consistent cut", || {
        bank.transact(&writer, 1);
        world.db.has("SELECT 1 FROM _freshet_cuts WHERE is_consistent = 1")
    });
    bank.wait_until_mirrored(&world.db);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn it_is_turned_on_and_off_while_the_mirror_runs() {
    let world = World::new(Backend::Postgres);
    let mut bank = Bank::new(&world);
    let writer = world.kafka().writer();
    let folder = world.file("conf/freshet.properties", "").parent().unwrap().display().to_string();
    let controllers = [(); 2].map(|()| Process::spawn(world.command(&["run", "--config", &folder])));
    let reload = |text: &str| {
        world.file("conf/freshet.properties", text);
        controllers.iter().for_each(|controller| controller.signal("HUP"));
    };
    for _ in 0..2 {
        bank.transact(&writer, 10);
        bank.wait_until_mirrored(&world.db);
        assert_eq!(world.inconsistency(), None);
        reload(&bank.property());
        wait_until("a consistent cut", || {
            bank.transact(&writer, 5);
            world.db.has("SELECT 1 FROM _freshet_cuts WHERE is_consistent = 1")
        });
        let seen = audit(&world.db, SUMS, || {
            (0..10).for_each(|_| drop(bank.transact(&writer, 10)));
            bank.wait_until_mirrored(&world.db);
        });
        assert_eq!(seen.broken, 0);
        assert!(world.fails(&["topic", "jump", &bank.topic("history")]).contains("cannot jump"));
        reload("");
        wait_until("the group to end", || world.inconsistency().is_none());
    }
    assert_eq!(world.db.rows("SELECT value FROM _freshet_meta WHERE name = 'format'"), ["2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn status_names_a_stopped_topic_that_keeps_a_new_group_from_starting() {
    let mut world = World::new(Backend::Sqlite);
    let mut bank = Bank::new(&world);
    let writer = world.kafka().writer();
    let stopped = bank.topic("tellers");
    bank.transact(&writer, 3);
    let controller = world.start();
    bank.wait_until_mirrored(&world.db);
    world.ok(&["topic", "stop", &stopped]);
    controller.terminate();

    world.set(bank.property());
    let _controller = world.start();
    let is_named = || world.freshet(&["status"]).stdout.contains(&format!("moves while {stopped} does not"));
    wait_until("the stopped topic to be named", is_named);
    world.ok(&["topic", "start", &stopped]);
    bank.transact(&writer, 3);
    bank.wait_until_mirrored(&world.db);
    wait_until("the notice to go", || !is_named());
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_deferrable_foreign_key_holds_and_another_stops_the_group_with_a_remedy() {
    let mut world = World::new(Backend::Postgres);
    let (mut bank, _controller) = start(&mut world);
    let writer = world.kafka().writer();
    // The child's topic is written first, since its name comes first.
    let transact = |bank: &mut Bank| {
        let mut messages = bank.next();
        let entry = format!(r#""owner":{},"was":"#, bank.transactions * 1000 + 1);
        messages[1].value = messages[1].value.replace(r#""owner":"#, &entry);
        send(&writer, &messages);
    };
    world.db.run("ALTER TABLE accounts ADD CONSTRAINT last FOREIGN KEY (owner) REFERENCES history NOT VALID");
    transact(&mut bank);
    let failed = world.wait_for_topic(&bank.leader(), "the failure", |topic| topic["state"] == "failed");
    assert!(failed["error"]["remedy"].as_str().unwrap().contains("DEFERRABLE"), "{failed}");
    world.db.run("ALTER TABLE accounts ALTER CONSTRAINT last DEFERRABLE");
    world.ok(&["topic", "start", &bank.leader()]);
    (0..5).for_each(|_| transact(&mut bank));
    bank.wait_until_mirrored(&world.db);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_is_not_mirrored_is_not_waited_for_until_it_is() {
    let mut world = World::new(Backend::Sqlite);
    world.set(format!(r"stream.kafka.topic.pattern={}\.public\.(accounts|tellers|branches)", world.name));
    world.set("tables.accounts.filter=id < 0");
    let mut bank = Bank::new(&world);
    world.set(bank.property());
    let writer = world.kafka().writer();
    bank.transact(&writer, 20);
    world.catch_up();
    assert_eq!(told(&world), format!("{}|1", bank.position()));
    assert_eq!(world.db.rows("SELECT sum(amount) FROM tellers"), [bank.total.to_string()]);
    assert_eq!(world.db.rows("SELECT count(*) FROM accounts"), ["0"]);

    world.set(format!(r"stream.kafka.topic.pattern={}\.public\..*", world.name));
    bank.transact(&writer, 5);
    world.catch_up();
    assert_eq!(world.db.rows("SELECT sum(amount), count(*) FROM history"), [format!("{}|25", bank.total)]);
}

#[test]
#[ignore = "needs Kafka"]
fn check_and_run_refuse_what_cannot_work() {
    let mut world = World::new(Backend::Sqlite);
    let mut bank = Bank::new(&world);
    world.set(bank.property());
    let writer = world.kafka().writer();
    bank.transact(&writer, 1);
    assert!(world.ok(&["check"]).contains("in whole transactions"));
    let refused = |args: &[&str], cause: &str| {
        let checked = world.freshet(&[&["check"], args].concat());
        assert!(checked.code == Some(1) && checked.stdout.contains(cause), "{}", checked.stdout);
    };
    let jumping = ["-X", "realtime.segment.offsetAutoReset.enable=true"];
    refused(&jumping, "either jumping or whole transactions");
    assert!(world.fails(&[&["run", "--until-caught-up"], &jumping[..]].concat()).contains("either jumping"));
    refused(&["-X", "stream.kafka.transaction.topic=absent"], "no such topic");

    bank.version = "2.7.4.Final";
    bank.transact(&writer, 1);
    refused(&[], "older than Debezium 3.6.1");
    assert!(world.fails(&["run", "--until-caught-up"]).contains("older than Debezium 3.6.1"));
    bank.version = "3.10.0.Final";
    world.ok(&["topic", "unblock", &bank.leader()]);
    bank.transact(&writer, 1);
    world.catch_up();
    assert!(bank.is_mirrored(&world.db));

    world.kafka().configure_topic(&bank.topic("history"), &[("cleanup.policy", "compact")]);
    wait_until("the compaction to show", || world.freshet(&["check"]).stdout.contains("it is compacted"));
    world.kafka().grow_topic(&bank.leader(), 2);
    wait_until("the partition to show", || world.freshet(&["check"]).stdout.contains("several partitions"));
}

#[test]
#[ignore = "needs Kafka"]
fn ticdc_is_cut_below_the_lowest_watermark() {
    let mut world = World::new(Backend::Sqlite);
    let topics = ["a", "b"].map(|table| world.orders(table, 2).topic);
    world.set(format!("stream.kafka.transaction.topic={}", topics[0]));
    let mut writer = world.kafka().writer();
    let first = now_ms() << 18;
    let mut send = |topic: usize, partition: i32, value: serde_json::Value| {
        writer.partition = Some(partition);
        writer.send(&topics[topic], "", Some(value.to_string().as_bytes()));
        writer.flush();
    };
    let row = |table: &str, id: i64| {
        json!({"id": 0, "database": "d", "table": table, "pkNames": ["id"], "isDdl": false, "type": "INSERT",
               "mysqlType": {"id": "int"}, "data": [{"id": id.to_string()}], "_tidb": {"commitTs": first + id}})
    };
    let watermark =
        |tso: i64| json!({"id": 0, "isDdl": false, "type": "TIDB_WATERMARK", "_tidb": {"watermarkTs": tso}});
    for id in [1, 5] {
        send(0, 0, row("a", id));
        send(1, 1, row("b", id));
    }
    for (topic, partition, tso) in [(0, 0, 9), (0, 1, 9), (1, 0, 3), (1, 1, 9)] {
        send(topic, partition, watermark(first + tso));
    }
    assert!(world.ok(&["check"]).contains("TiCDC's watermarks"));
    let _controller = world.start();
    let ids = "SELECT id FROM a UNION ALL SELECT id FROM b";
    world.ok(&["wait", "--source-position", &(first + 1).to_string()]);
    world.fails(&["wait", "--source-position", &(first + 5).to_string(), "--timeout", "200ms"]);
    assert_eq!(world.db.rows(ids), ["1", "1"]);
    send(1, 0, watermark(first + 9));
    world.ok(&["wait", "--source-position", &(first + 5).to_string()]);
    assert_eq!(world.db.rows(ids), ["1", "5", "1", "5"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_transaction_that_is_read_again_can_add_a_column_and_have_a_row_refused() {
    let mut world = World::new(Backend::Postgres);
    world.properties.extend(["memory.limit=16MiB".into(), "errors.tolerance=all".into()]);
    let (mut bank, _controller) = start(&mut world);
    world.db.run(
        "ALTER TABLE history ADD CHECK (filler <> 'refused');
         ALTER TABLE history ADD FOREIGN KEY (owner) REFERENCES tellers DEFERRABLE NOT VALID;
         INSERT INTO tellers (id) SELECT generate_series(0, 9) ON CONFLICT DO NOTHING",
    );
    bank.history_rows = 25_000;
    let mut messages = bank.next();
    for (at, filler) in [(24_000, r#""filler":"","added":""#), (24_500, r#""filler":"refused","added":""#)] {
        messages[at].value = messages[at].value.replace(r#""filler":""#, filler);
    }
    send(&world.kafka().writer(), &messages);
    world.db.wait_for_rows("SELECT count(*), count(added) FROM history", || vec!["25002|1".into()]);
    assert_eq!(world.topic(&bank.topic("history"))["dead_letters"], 1);
}

#[test]
#[ignore = "needs Kafka"]
fn topics_leave_and_come_back() {
    let mut world = World::new(Backend::Sqlite);
    let (mut bank, _controller) = start(&mut world);
    let (writer, history, leader) = (world.kafka().writer(), bank.topic("history"), bank.leader());
    world.ok(&["topic", "remove", &history]);
    bank.transact(&writer, 5);
    world.ok(&["wait", "--source-position", &bank.position()]);
    assert_eq!(world.db.rows("SELECT count(*) FROM history"), ["3"]);
    world.ok(&["topic", "add", &history]);
    let missed = bank.position();
    wait_until("its table to catch up", || {
        bank.transact(&writer, 1);
        world.freshet(&["wait", "--source-position", &missed, "--timeout", "0"]).code == Some(0)
    });
    assert!(world.db.has("SELECT 1 FROM history WHERE id = 8001"));

    world.ok(&["topic", "remove", &leader]);
    bank.transact(&writer, 1);
    let remedy = format!("freshet topic add {leader}");
    assert!(world.ok(&["status"]).contains(&remedy) && world.fails(&["wait", &history]).contains(&remedy));
    world.ok(&["topic", "add", &leader]);
    bank.wait_until_mirrored(&world.db);
}

#[test]
#[ignore = "needs Kafka"]
fn a_source_position_waits_for_a_topic_that_has_yet_to_join() {
    let mut world = World::new(Backend::Sqlite);
    let (mut bank, controller) = start(&mut world);
    drop(controller);
    let wait = ["wait", "--source-position", &bank.position(), "--timeout", "0"];
    world.ok(&wait);
    world.kafka().create_topic(&bank.topic("loans"), 1, &[]);
    wait_until("the topic to show", || world.freshet(&wait).code == Some(1));
    assert!(world.fails(&wait).contains("loans has yet to join"));
    let _controller = world.start();
    bank.transact(&world.kafka().writer(), 1);
    world.ok(&wait[..3]);
}
