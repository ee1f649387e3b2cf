//! Properties and secrets that change while a controller runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::db::{Backend, Db};
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::support::services::Private;
use crate::support::{SetOnDrop, World, wait_for, wait_until};

/// Replaces the whole configuration as Kubernetes does: in a new folder, to which a link is then turned.
fn publish(world: &World, files: &[(&str, &str)]) {
    let folder = format!("..{:x}", fastrand::u32(..));
    for (name, text) in files {
        world.file(&format!("{folder}/{name}"), text);
    }
    let link = world.dir.path().join("..next");
    std::os::unix::fs::symlink(folder, &link).unwrap();
    std::fs::rename(link, world.dir.path().join("conf")).unwrap();
}

fn reload_error(world: &World) -> Option<String> {
    world.status()["controller_details"][0]["reload_error"].as_str().map(String::from)
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn passwords_and_a_topics_file_change_under_load_and_no_row_is_lost() {
    let (kafka, postgres) = (Private::secure_kafka(), Private::secure_postgres());
    let admin = Db::at(&postgres.address());
    admin.run("CREATE USER by_password SUPERUSER PASSWORD 'first word'");
    let mut world = World::on(Some(&kafka.address()), Some(postgres.address()));
    let mut orders = world.orders("orders", 2);
    let mut controller = world.properties.clone();
    controller.push(format!("index.url={}", world.db.url.replace("freshet@", "by_password@")));
    controller.extend(kafka.sasl_properties("PLAIN"));
    let configure = |world: &World, database: &str, user: &str, topic: &str| {
        let main =
            "index.password=${file:conf/database}\nstream.kafka.consumer.prop.sasl.username=${file:conf/user}
                    stream.kafka.consumer.prop.sasl.password=${file:conf/kafka}";
        let topic = format!("stream.kafka.topic.name={}.orders\n{topic}", world.name);
        let kafka = if user == "freshet" { "pass-word\n" } else { "next-word\r\n" };
        let files =
            [("database", database), ("user", user), ("kafka", kafka), ("topics/orders.properties", &topic)];
        publish(world, &[&files[..], &[("freshet.properties", main)]].concat());
    };
    configure(&world, "first word\n", "freshet", "");
    std::mem::swap(&mut world.properties, &mut controller);
    let freshet = Process::spawn(world.command(&["run", "--config", "conf"]));
    world.properties = controller;

    let writer = world.kafka().writer();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _over = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                orders.churn(&writer, 20, 500);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        wait_until("rows", || world.db.has("SELECT 1 FROM orders"));
        admin.run("ALTER USER by_password PASSWORD 'second@word/%'");
        admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'by_password'");
        freshet.wait_for_log("password authentication failed");
        configure(&world, "second@word/%\n", "next", "table.index.by_status=status");
        wait_until("the new index", || world.db.has_index("orders_by_status"));
        // Every client must sign in again, and only the second user still can.
        kafka.crash();
        kafka.restart_without_first_user();
    });
    orders.insert(&writer, 500..510);
    world.wait_until_mirrored(&orders);
    world.ok(&["topic", "set", &orders.topic, "tablet.row.size=7"]);
    assert!(world.ok(&["topic", "show", &orders.topic]).contains("# conf/topics/orders.properties:2"));
    assert_eq!(reload_error(&world), None);
    assert!(!freshet.terminate().contains("word/"));
}

#[test]
#[ignore = "needs Kafka"]
fn a_mistake_leaves_the_old_properties_running_and_a_mended_file_starts_its_topic() {
    let mut world = World::new(Backend::Sqlite);
    world.properties.retain(|property| !property.starts_with("stream.kafka.topic.pattern"));
    let (mut first, mut second) = (world.orders("first", 1), world.orders("second", 1));
    let writer = world.kafka().writer();
    let describe = |orders: &Orders, more: &str| {
        let text = format!("stream.kafka.topic.name={}\n{more}", orders.topic);
        world.file(&format!("conf/topics/{}.properties", orders.table), &text)
    };
    let is_mirrored = |orders: &mut Orders, ids| {
        orders.insert(&writer, ids);
        world.wait_until_mirrored(orders);
    };
    describe(&first, "tablet.row.size=5");
    let freshet = Process::spawn(world.command(&["run", "--config", "conf"]));
    is_mirrored(&mut first, 0..5);
    freshet.signal("HUP");
    freshet.wait_for_log("reloaded the properties");

    describe(&first, "tablet.row.size=many");
    assert!(
        wait_for("the mistake", || reload_error(&world))
            .contains("first.properties:2: tablet.row.size cannot be")
    );
    assert_eq!(world.freshet(&["status", "--check"]).code, Some(1));
    freshet.wait_for_metric("freshet_reload_failed", &[], |failed| failed == 1.0);
    assert!(world.ok(&["topic", "show", &first.topic]).contains("tablet.row.size=5 "));
    is_mirrored(&mut first, 5..10);

    describe(&first, "");
    let tls =
        "stream.kafka.consumer.prop.security.protocol=ssl\nstream.kafka.consumer.prop.ssl.ca.location=absent";
    world.file("conf/freshet.properties", tls);
    wait_until("the file to be missed", || {
        reload_error(&world)
            .is_some_and(|error| error.contains("a mistake") && error.contains("ssl.ca.location"))
    });

    let added = describe(&second, "");
    world.file("conf/freshet.properties", "memory.limit=1GiB\nindex.writers=4");
    wait_until("the restart to be asked for", || {
        reload_error(&world).is_some_and(|error| error.contains("only a restart can change memory.limit. "))
    });
    is_mirrored(&mut second, 0..5);
    world.file("conf/freshet.properties", "");
    wait_until("all to be well", || world.freshet(&["status", "--check"]).code == Some(0));

    writer.send(&first.topic, "", Some(b"no JSON"));
    writer.flush();
    world.wait_for_topic(&first.topic, "a failure", |topic| topic["state"] == "failed");
    describe(&first, "errors.tolerance=all");
    is_mirrored(&mut first, 10..15);

    std::fs::remove_file(added).unwrap();
    wait_until("the second topic to go", || !freshet.get("/status").1.contains(&second.topic));
    world.wait_for_topic(&second.topic, "it to have no owner", |topic| {
        topic["partitions"][0]["owner"].is_null()
    });
    freshet.terminate();
}
