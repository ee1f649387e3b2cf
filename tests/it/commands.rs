//! Commands that need no service.

use crate::support::World;
use crate::support::db::Backend;

#[test]
fn the_demo_jumps_and_ends_with_an_exact_table() {
    let told = World::without_kafka(Backend::Sqlite).ok(&["demo", "--changes", "5000"]);
    for expected in ["in-process", "Both tables equal", "USING INDEX orders_by_customer"] {
        assert!(told.contains(expected), "{told}");
    }
    assert!(told.lines().any(|line| line.contains("jumping") && line.ends_with(" 8")), "{told}");
    assert!(told.contains("whole transactions      0 totals were wrong"), "{told}");
}

#[test]
fn bad_configuration_exits_2_before_anything_is_made() {
    let world = World::without_kafka(Backend::Sqlite);
    world.file("conf/topics/a.properties", "stream.kafka.topic.name=a\r\ntable.keys=id\r\n");
    for (args, expected) in [
        (
            &["run", "--config", "conf"][..],
            "a.properties:2: unknown property table.keys. Did you mean table.key?",
        ),
        (&["run", "-X", "stream.kafka.consumer.prop.sasl.jaas.config=hunter2"], "sasl.jaas.config"),
        (&["run", "-X", "stream.kafka.consumer.prop.isolation.level=read_uncommitted"], "read_committed"),
        (&["topic", "set", "a", "memory.limit=1GiB"], "not a topic's property"),
        (&["load", "missing.jsonl"], "missing.jsonl"),
    ] {
        let output = world.freshet(args);
        assert!(
            output.code == Some(2) && output.stderr.contains(expected) && !output.stderr.contains("hunter2"),
            "{}",
            output.stderr
        );
    }
    assert_eq!(world.status()["topics"], serde_json::json!([]));
    assert!(!world.dir.path().join("index.db").exists());
}

#[test]
fn the_example_configuration_is_valid_and_check_names_what_it_cannot_reach() {
    let world = World::without_kafka(Backend::Sqlite);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/example");
    let nowhere = [
        "-X",
        "stream.kafka.broker.list=127.0.0.1:1",
        "-X",
        "index.url=postgres://me:hunter2@127.0.0.1:1/db",
    ];
    let output = world.freshet(&[&["check", "--config", example], &nowhere[..]].concat());
    let verdicts: Vec<_> = output.stdout.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(
        (output.code, verdicts),
        (Some(1), vec!["ok      properties", "FAILED  index", "FAILED  Kafka"])
    );
    assert!(!output.stdout.contains("hunter2"));
}

#[test]
fn completions_and_the_version_need_no_configuration() {
    let world = World::without_kafka(Backend::Sqlite);
    let script = world.file("freshet.bash", &world.ok(&["completions", "bash"]));
    let ask = format!(
        "source {}; COMP_WORDS=(freshet topic rea) COMP_CWORD=2; _freshet freshet rea topic; echo $COMPREPLY",
        script.display()
    );
    assert_eq!(std::process::Command::new("bash").args(["-c", &ask]).output().unwrap().stdout, b"rearm\n");
    assert_eq!(world.ok(&["--version"]), concat!("freshet ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn each_alert_has_a_runbook_entry() {
    let rules = include_str!("../../config/prometheus/alerts.yml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let entries =
        include_str!("../../docs/operations.md").lines().filter_map(|line| line.strip_prefix("### "));
    assert!(!alerts.is_empty() && entries.eq(alerts));
}

#[test]
fn the_kubernetes_manifest_agrees_with_its_own_properties() {
    let manifest = include_str!("../../config/kubernetes.yaml");
    let number = |before: &str| {
        let rest = manifest.split_once(before).unwrap().1;
        rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap()].parse::<u32>().unwrap()
    };
    assert_eq!(number("limits: {memory: "), number("memory.limit=") + 64);
    assert_eq!(number("containerPort: "), number("http.listen=0.0.0.0:"));
    assert!(number("terminationGracePeriodSeconds: ") > number("shutdown.timeout="));
    let world = World::without_kafka(Backend::Sqlite);
    let properties = manifest.split("freshet.properties: |").nth(1).unwrap().split("---").next().unwrap();
    world.file("conf/freshet.properties", &properties.replace("file:/", "file:"));
    world.file("secrets/postgres", "secret");
    world.ok(&["status", "--config", "conf"]);
}
