//! `freshet status`, the status page and the server behind it.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use itertools::Itertools;

use crate::support::browser::Browser;
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::support::{World, gaps, wait_until};

#[test]
#[ignore = "needs Kafka and Chromium"]
fn three_failures_among_a_hundred_topics_come_first() {
    let mut world = World::new(Backend::Sqlite);
    world.set("table.index.by_status=status");
    let topics: Vec<String> = (0..100).map(|number| format!("{}.orders_{number:02}", world.name)).collect();
    world.kafka().create_topics(&topics.iter().map(String::as_str).collect_vec());
    let failed = [&topics[41], &topics[77], &topics[99]];
    let writer = world.kafka().writer();
    for (number, topic) in topics.iter().enumerate() {
        Orders::new(topic, &format!("orders_{number:02}")).insert(&writer, 0..3);
    }
    for topic in failed {
        writer.send(topic, "", Some(b"no JSON"));
    }
    writer.flush();
    let freshet = world.start();
    wait_until("every topic to be read", || {
        let status = world.status();
        let kinds = status["attention"].as_array().unwrap().iter().map(|item| &item["kind"]).collect_vec();
        kinds == ["failed"; 3] && status["tables"].as_array().unwrap().len() == 100
    });

    let checked = world.freshet(&["status", "--check"]);
    let lines = checked.stdout.lines().collect_vec();
    assert_eq!((checked.code, lines[0]), (Some(1), "needs a person:"));
    assert!(lines.len() < 115, "{}", checked.stdout);
    let first_words = |lines: &[&str]| -> Vec<String> {
        lines.iter().map(|line| line.split_whitespace().next().unwrap().replace(':', "")).sorted().collect()
    };
    let heading = lines.iter().position(|line| line.starts_with("topic ")).unwrap();
    assert!(
        first_words(&lines[1..4]).iter().eq(failed)
            && first_words(&lines[heading + 1..][..3]).iter().eq(failed)
    );
    world.ok(&["status", "--check", "--filter", "ORDERS_1"]);
    wait_until("its index to be shown", || {
        world.ok(&["status", "--check", &topics[5]]).contains("table orders_05, index by_status: ")
    });
    assert_eq!(world.freshet(&["status", "--check", "orders_05"]).code, Some(2));

    let mut browser = Browser::open(&format!("http://{}/", freshet.address()), 1200, 800);
    browser.wait_until("document.querySelectorAll('#rows tr').length == 100");
    for (name, width, height) in [("narrow", 390, 844), ("wide", 1200, 800)] {
        browser.resize(width, height);
        let in_sight = "[...document.querySelectorAll('#attention a')]
            .filter((it) => it.getBoundingClientRect().bottom < innerHeight).map((it) => it.textContent).join()";
        assert_eq!(browser.eval(in_sight), failed.iter().join(","));
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{name}");
        browser.screenshot(name);
    }
    browser.press("/orders_5");
    browser.wait_until("document.querySelectorAll('#rows tr').length == 10");
    browser.press("2\t\r");
    browser.wait_until("document.querySelector('#topic:not([hidden]) h2').textContent.endsWith('orders_52')");
    browser.wait_until(
        "location.hash.endsWith('orders_52') && document.querySelector('polyline').points.length > 0",
    );
    browser.wait_until("document.querySelector('#tables').innerText.includes('by_status: built')");
    browser.screenshot("topic");
    browser.resize(390, 844);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.screenshot("narrow-topic");

    freshet.terminate();
    browser.wait_until("document.body.innerText.includes('The controller does not answer')");
    assert!(world.freshet(&["status", "--check", &topics[5]]).stdout.contains("no controller is running"));
}

#[test]
#[ignore = "needs Kafka and Chromium"]
fn the_status_page_shows_a_backfill_and_keeps_a_name_as_text() {
    let mut world = World::new(Backend::Sqlite);
    world.set_jump(&["enable=true", "offsetThreshold=100", "maxBackfillRecordsPerSecond=20"]);
    let mut orders = Orders::new(&world.orders("orders", 1).topic, "<img src=x onerror=alert(1)>");
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    world.catch_up();
    orders.insert(&writer, 10..5000);
    let freshet = world.start();
    world.wait_for_topic(&orders.topic, "backfill", |topic| {
        gaps(topic) == 1 && topic["partitions"][0]["backfills"][0]["seconds_left"].is_number()
    });

    let mut browser = Browser::open(&format!("http://{}/", freshet.address()), 1200, 800);
    browser.wait_until(
        "['.bar .applied', '.bar .backfilling', 'polyline'].every((it) => document.querySelector(it))",
    );
    browser.wait_until("document.body.innerText.includes('into <img src=x onerror=alert(1)>')");
    assert_eq!(browser.eval("document.images.length"), 0);
}

#[test]
fn half_sent_requests_leave_descriptors_for_a_health_check() {
    let mut world = World::without_kafka(Backend::Sqlite);
    world.set("stream.kafka.broker.list=127.0.0.1:1");
    let run = world.command(&["run"]);
    let mut limited = Command::new("sh");
    limited.current_dir(world.dir.path()).args(["-c", r#"ulimit -n 300; exec "$@""#, "sh"]);
    limited.arg(run.get_program()).args(run.get_args());
    let freshet = Process::spawn(limited);
    let address = freshet.address();
    let stall = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /status HTTP/1.1\r\nhost:").unwrap();
        stream
    };
    let _stalled = (0..400).map(stall).collect_vec();
    assert_eq!(freshet.get("/healthz").0, 200);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", freshet.id())).unwrap().count() < 250);
}
