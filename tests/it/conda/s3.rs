//! The archive on a real S3 server, SeaweedFS.

use super::program;
use crate::archive::{rebuilds, survives};
use crate::support::db::Backend;
use crate::support::process::Process;
use crate::support::{World, free_port, wait_until};

const IDENTITY: &str = r#"{"identities": [{"name": "freshet", "actions": ["Admin"],
    "credentials": [{"accessKey": "freshet", "secretKey": "pass-word"}]}]}"#;

#[test]
#[ignore = "needs Kafka, PostgreSQL and SeaweedFS"]
fn the_archive_survives_crashes_and_rebuilds_the_source() {
    let mut world = World::new(Backend::Postgres);
    let [master, volume, filer, s3] = [(); 4].map(|()| free_port());
    let mut weed = program("weed");
    weed.args([
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=100",
        "-volume.max=50",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
    ]);
    for (part, port) in [("master", master), ("volume", volume), ("filer", filer), ("s3", s3)] {
        weed.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
    }
    weed.current_dir(world.dir.path())
        .arg("-dir=.")
        .arg(format!("-s3.config={}", world.file("s3.json", IDENTITY).display()));
    let _server = Process::spawn(weed);
    let http = reqwest::blocking::Client::new();
    let bucket = format!("http://127.0.0.1:{filer}/buckets/archive/");
    wait_until("the bucket", || http.post(&bucket).send().is_ok_and(|reply| reply.status().is_success()));

    world.set("segment.store=s3://archive/some/prefix");
    for setting in [
        &format!("endpoint=http://127.0.0.1:{s3}"),
        "region=us-east-1",
        "access_key_id=freshet",
        "secret_access_key=pass-word",
    ] {
        world.set(format!("segment.store.s3.{setting}"));
    }
    wait_until("S3", || world.freshet(&["check"]).code == Some(0));
    let refused = world.freshet(&["check", "-X", "segment.store.s3.secret_access_key=wrong-word"]).stdout;
    assert!(refused.contains("SignatureDoesNotMatch") && !refused.contains("-word"), "{refused}");

    let count_files = |world: &World| {
        let id: u64 = world.db.rows("SELECT value FROM _freshet_meta WHERE name = 'id'")[0].parse().unwrap();
        let listing = http
            .get(format!("{bucket}some/prefix/{id:016x}/tables/orders/?limit=1000"))
            .header("accept", "application/json")
            .send();
        serde_json::from_str::<serde_json::Value>(&listing.unwrap().text().unwrap()).unwrap()["Entries"]
            .as_array()
            .unwrap()
            .len()
    };
    let (world, mut orders) = survives(world, count_files);
    rebuilds(&world, &mut orders);

    // A file of several parts.
    let row = |id| {
        format!(
            "{{\"id\":{id},\"noise\":\"{}\"}}\n",
            (0..1 << 20).map(|_| fastrand::alphanumeric()).collect::<String>()
        )
    };
    let dump = world.file("dump", &(0..16).map(row).collect::<String>());
    world.ok(&["load", dump.to_str().unwrap(), "-X", "table.key=id", "-X", "table.name=large"]);
    assert!(world.freshet(&["verify"]).stdout.contains("large: 16 rows equal, 0 not\n"));
}
