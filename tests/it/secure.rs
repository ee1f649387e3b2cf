//! TLS, SASL and compression, each against the real server.

use crate::support::db::{Backend, Db};
use crate::support::kafka::Writer;
use crate::support::services::Private;
use crate::support::{World, wait_until};

#[test]
#[ignore = "needs Kafka"]
fn kafka_is_read_over_tls_and_with_each_sasl_mechanism() {
    let server = Private::secure_kafka();
    let plain = server.address();
    let pem = |name| server.pem(name);
    let port: u16 = plain.rsplit(':').next().unwrap().parse().unwrap();
    let sasl = |mechanism| {
        [
            "security.protocol=sasl_ssl".into(),
            format!("sasl.mechanism={mechanism}"),
            "sasl.username=freshet".into(),
            "sasl.password=pass-word".into(),
        ]
        .to_vec()
    };
    let mutual = vec![
        "security.protocol=ssl".into(),
        format!("ssl.certificate.location={}", pem("cert")),
        format!("ssl.key.location={}", pem("key")),
    ];
    for (above, settings) in
        [(2, mutual), (3, sasl("PLAIN")), (3, sasl("SCRAM-SHA-256")), (3, sasl("SCRAM-SHA-512"))]
    {
        let mut world = World::on(Some(&plain), None);
        let mut orders = world.orders("orders", 1);
        let writer = world.kafka().writer();
        writer.send(&orders.topic, "", Some(b"for the dead-letter producer"));
        orders.insert(&writer, 0..10);
        world.set(format!("stream.kafka.broker.list=127.0.0.1:{}", port + above));
        world.set("errors.tolerance=all");
        world
            .properties
            .extend(settings.iter().map(|setting: &String| format!("stream.kafka.consumer.prop.{setting}")));
        // A broker that has just started may take longer over a handshake than `check` waits.
        if above == 2 {
            wait_until("a refusal", || {
                world.freshet(&["check"]).stdout.contains("certificate verify failed")
            });
        }
        world.set(format!("stream.kafka.consumer.prop.ssl.ca.location={}", pem("ca")));
        let freshet = world.start();
        world.wait_until_mirrored(&orders);
        world.ok(&["topic", "stop", &orders.topic]);
        assert!(!freshet.terminate().contains("pass-word"));
        if above == 3 {
            wait_until("the password to be refused", || {
                let refused =
                    world.freshet(&["check", "-X", "stream.kafka.consumer.prop.sasl.password=wrong-word"]);
                let said = refused.stdout + &refused.stderr;
                assert!(!said.contains("wrong-word"), "{said}");
                said.contains("Authentication failed")
            });
        }
    }
}

#[test]
#[ignore = "needs Kafka"]
fn all_four_codecs_are_read() {
    let world = World::new(Backend::Sqlite);
    let mut orders = world.orders("orders", 1).with_schema();
    for (codec, first) in [("gzip", 0), ("snappy", 500), ("lz4", 1000), ("zstd", 1500)] {
        orders
            .insert(&Writer::new(&world.kafka().brokers, &[("compression.type", codec)]), first..first + 500);
    }
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_verified_as_sslmode_says() {
    let server = Private::secure_postgres();
    let stranger = Private::secure_postgres();
    let admin = Db::at(&server.address());
    admin.run("CREATE USER by_password SUPERUSER PASSWORD 'pass-word'; CREATE USER by_certificate SUPERUSER");
    let world = World::without_kafka(Backend::Sqlite);
    let port = admin.parts().port;
    let dump = world.file("dump", r#"{"op":"c","after":{"id":1},"source":{"table":"t"}}"#);
    let ca = server.pem("ca");
    let by_password = "by_password:pass-word@127.0.0.1";
    for (authority, query, refusal) in [
        (by_password, format!("sslmode=verify-full&sslrootcert={ca}"), ""),
        (by_password, "sslmode=require".into(), ""),
        ("by_password:pass-word@localhost", format!("sslmode=verify-ca&sslrootcert={ca}"), ""),
        (
            "by_certificate@127.0.0.1",
            format!("sslcert={}&sslkey={}", server.pem("cert"), server.pem("key")),
            "",
        ),
        ("by_certificate@127.0.0.1", "sslmode=require".into(), "client certificate"),
        (
            "by_password:pass-word@localhost",
            format!("hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={ca}"),
            "hostname mismatch",
        ),
        (
            by_password,
            format!("sslmode=verify-ca&sslrootcert={}", stranger.pem("ca")),
            "certificate verify failed",
        ),
        (by_password, "sslmode=verify-full".into(), "certificate verify failed"),
        (by_password, "sslmode=disable".into(), "no encryption"),
    ] {
        let url = format!("index.url=postgres://{authority}:{port}/postgres?{query}");
        let output = world.freshet(&["load", dump.to_str().unwrap(), "-X", "table.key=id", "-X", &url]);
        assert_eq!(output.code == Some(0), refusal.is_empty(), "{query}: {}", output.stderr);
        assert!(
            output.stderr.contains(refusal) && !output.stderr.contains("pass-word"),
            "{query}: {}",
            output.stderr
        );
    }
    assert_eq!(admin.rows("SELECT id FROM t"), ["1"]);
}
