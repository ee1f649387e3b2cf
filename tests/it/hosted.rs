//! What hosted services ask of a client: tokens, policies, libpq's habits and poolers.

use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use crate::support::db::{Backend, Db, UrlParts};
use crate::support::process::Process;
use crate::support::services::Private;
use crate::support::{World, free_port, http, now_ms, wait_until};

const ROW: &str = r#"{"op":"c","after":{"id":1},"source":{"table":"t"}}"#;

/// An identity provider whose tokens last five seconds. Returns its URL, and how many it has given out.
fn token_endpoint() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let issued = Arc::new(AtomicUsize::new(0));
    let counter = issued.clone();
    http::serve(listener, move |head, form| {
        let is_known =
            head.contains(&format!("authorization: Basic {}", BASE64_STANDARD.encode("me:pass-word")));
        match str::from_utf8(form).unwrap().strip_prefix("grant_type=client_credentials&scope=") {
            Some(scope) if is_known => {
                counter.fetch_add(1, Ordering::Relaxed);
                let claims = json!({"sub": "me", "scope": scope, "exp": now_ms() as f64 / 1000.0 + 5.0});
                let parts =
                    [json!({"alg": "none"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
                (200, json!({"access_token": parts.join(".") + ".", "expires_in": 5}).to_string())
            }
            _ => (401, json!({"error": "invalid_client"}).to_string()),
        }
    });
    (url, issued)
}

#[test]
#[ignore = "needs Kafka"]
fn every_client_signs_in_by_oidc_and_outlives_its_tokens() {
    let server = Private::secure_kafka();
    let (url, issued) = token_endpoint();
    let mut world = World::on(Some(&server.address()), None);
    world.properties.extend(server.sasl_properties("OAUTHBEARER"));
    let oauth = |setting: &str| format!("stream.kafka.consumer.prop.sasl.oauthbearer.{setting}");
    let endpoint = format!("token.endpoint.url={url}");
    let settings = [
        "method=oidc",
        &endpoint,
        "client.id=me",
        "client.secret=pass-word",
        "scope=kafka",
        "extensions=pool=a",
    ];
    world.properties.extend(settings.map(oauth));
    world.set("errors.tolerance=all");
    let mut orders = world.orders("orders", 1);
    for (setting, refusal) in
        [("client.secret=wrong-word", "invalid_client"), ("scope=other", "uthentication")]
    {
        // A broker that has just started may take longer over a handshake than `check` waits.
        wait_until(refusal, || {
            let output = world.freshet(&["check", "-X", &oauth(setting)]);
            let said = output.stdout + &output.stderr;
            assert!(output.code == Some(1) && !said.contains("-word"), "{said}");
            said.contains(refusal)
        });
    }

    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    let before = issued.load(Ordering::Relaxed);
    wait_until("the first tokens to expire", || issued.load(Ordering::Relaxed) >= before + 3);
    writer.send(&orders.topic, "", Some(b"for the dead-letter producer"));
    orders.insert(&writer, 10..20);
    world.wait_until_mirrored(&orders);
    world.ok(&["topic", "stop", &orders.topic]);
    assert!(!freshet.terminate().contains("pass-word"));
}

#[test]
#[ignore = "needs Kafka"]
fn the_dead_letter_topic_gets_what_a_policy_allows_and_check_says_what_that_is() {
    let server = Private::secure_kafka();
    for (name, foreseen) in
        [("letters", "limits its max.message.bytes"), ("expiring", "limits its retention")]
    {
        let mut world = World::on(Some(&server.address()), None);
        world.set("errors.tolerance=all");
        let mut orders = world.orders("orders", 1);
        let writer = world.kafka().writer();
        writer.send(&orders.topic, "", Some(b"no JSON"));
        orders.insert(&writer, 0..10);
        let refused = world.freshet(&["check", "-X", "errors.deadletterqueue.topic.name=forbidden"]);
        assert!(
            refused.code == Some(1) && refused.stdout.contains("cannot create forbidden"),
            "{}",
            refused.stdout
        );
        world.set(format!("errors.deadletterqueue.topic.name={name}"));
        assert!(world.ok(&["check"]).contains(foreseen));
        world.catch_up();
        assert!(orders.is_mirrored(&world.db));
        assert_eq!(world.topic(&orders.topic)["dead_letters"], 1);
        assert_eq!(world.kafka().records(name, 1).len(), 1);
    }
}

#[test]
fn a_mechanism_that_freshet_lacks_is_refused_with_what_to_use() {
    let world = World::without_kafka(Backend::Sqlite);
    let mechanism = "stream.kafka.consumer.prop.sasl.mechanism=AWS_MSK_IAM";
    let refused = world.freshet(&["check", "-X", mechanism]);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("stream.kafka.msk.iam.region"),
        "{}",
        refused.stderr
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn libpqs_variables_and_password_file_fill_in_the_url() {
    let server = Private::secure_postgres();
    let admin = Db::at(&server.address());
    admin.run("CREATE USER by_password SUPERUSER PASSWORD 'pass:word'");
    let world = World::without_kafka(Backend::Sqlite);
    let port = admin.parts().port.to_string();
    world.file("dump", ROW);
    world.file(".pgpass", &format!("127.0.0.1:{port}:*:by_password:pass\\:word\n"));
    let ca = server.pem("ca");
    for (variables, refusal) in [
        (vec![("PGSSLMODE", "verify-full")], "certificate verify failed"),
        (vec![("PGPASSWORD", "other")], "password authentication failed"),
        (vec![("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &ca)], ""),
    ] {
        let mut load =
            world.command(&["load", "dump", "-X", "table.key=id", "-X", "index.url=postgres:///postgres"]);
        load.env("HOME", world.dir.path()).envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port),
            ("PGUSER", "by_password"),
        ]);
        load.envs(variables);
        let output = Process::spawn(load).finish();
        assert!(
            (output.code == Some(0)) == refusal.is_empty() && output.stderr.contains(refusal),
            "{}",
            output.stderr
        );
    }
    assert_eq!(admin.rows("SELECT id FROM t"), ["1"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slow_write_outlasts_the_roles_timeouts() {
    let world = World::without_kafka(Backend::Postgres);
    let database = &world.name;
    world.db.run_script(
        "CREATE TABLE t (id bigint PRIMARY KEY);
         CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(2); RETURN NEW; END' LANGUAGE plpgsql;
         CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()"
    );
    // The second exists from PostgreSQL 17 on.
    for limit in world
        .db
        .rows("SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout')")
    {
        world.db.run(&format!("ALTER ROLE CURRENT_USER IN DATABASE {database} SET {limit} = '1s'"));
    }
    world.file("dump", ROW);
    world.ok(&["load", "dump", "-X", "table.key=id"]);
    assert_eq!(world.db.rows("SELECT id FROM t"), ["1"]);
}

/// Returns it with its URL for the world's database. It keeps its connections to the server for its next clients.
fn pgbouncer(world: &World, settings: &str) -> (Process, String) {
    let UrlParts { host, port, user, password, database } = world.db.parts();
    let own_port = free_port();
    let password = if password.is_empty() { password } else { format!("password={password}") };
    let config = format!(
        "[databases]\npooled = host={host} port={port} dbname={database} user={user} {password}\n[pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = {own_port}\nunix_socket_dir =\nauth_type = any\n{settings}\n"
    );
    let mut command = Command::new("pgbouncer");
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    // It refuses to run as root.
    if std::os::unix::fs::MetadataExt::uid(&world.dir.path().metadata().unwrap()) == 0 {
        command.args(["-u", "nobody"]);
    }
    command.arg(world.file("pgbouncer.ini", &config));
    let pooler = Process::spawn(command);
    pooler.wait_for_log("process up");
    (pooler, format!("postgres://{user}@127.0.0.1:{own_port}/pooled"))
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and PgBouncer"]
fn a_pooler_in_session_mode_works_after_another_client_has_used_a_temporary_table() {
    let mut world = World::new(Backend::Postgres);
    let (_pooler, url) = pgbouncer(&world, "pool_mode = session");
    Db::at(&url).run_script("CREATE TEMPORARY TABLE other (a int); INSERT INTO other VALUES (1)");
    world.set(format!("index.url={url}"));
    world.set("table.index.by_status=status");
    let mut orders = world.orders("orders", 2);
    for ids in [0..5000, 5000..10_000] {
        orders.insert(&world.kafka().writer(), ids);
        world.ok(&["check"]);
        world.catch_up();
        assert!(orders.is_mirrored(&world.db));
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_in_transaction_mode_is_refused_before_anything_is_set() {
    for order in ["server_round_robin = 0", "server_round_robin = 1\nmin_pool_size = 3"] {
        let mut world = World::without_kafka(Backend::Postgres);
        let (_pooler, url) = pgbouncer(&world, &format!("pool_mode = transaction\n{order}"));
        world.set(format!("index.url={url}"));
        world.set("stream.kafka.broker.list=127.0.0.1:1");
        for command in ["check", "run", "status"] {
            let output = world.freshet(&[command]);
            let said = output.stdout + &output.stderr;
            assert!(output.code == Some(1) && said.contains("it is a pooler in transaction mode"), "{said}");
        }
        for _ in 0..4 {
            assert_eq!(Db::at(&url).rows("SHOW enable_seqscan"), ["on"]);
        }
    }
}

#[test]
fn the_endpoint_property_beats_the_environment() {
    let world = World::without_kafka(Backend::Sqlite);
    let mut check = world.command(&["check"]);
    let properties = [
        "stream.kafka.broker.list=127.0.0.1:1",
        "segment.store=s3://bucket/a",
        "segment.store.s3.endpoint=http://127.0.0.1:2",
        "segment.store.s3.access_key_id=a",
        "segment.store.s3.secret_access_key=b",
    ];
    check.args(properties.iter().flat_map(|property| ["-X", property]));
    check.env("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:3");
    let said = Process::spawn(check).finish().stdout;
    assert!(said.contains("127.0.0.1:2/bucket") && !said.contains("127.0.0.1:3"), "{said}");
}
