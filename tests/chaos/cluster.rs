//! Three Kafka brokers and a PostgreSQL, which each controller reaches through links of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::AdminClient;

use crate::proxy::Link;
use crate::support::db::Db;
use crate::support::kafka::{TIMEOUT, config};
use crate::support::process::Process;
use crate::support::services::Private;
use crate::support::{env, free_port, wait_until};

pub const BROKERS: usize = 3;
pub const CONTROLLERS: usize = 3;

pub struct Cluster {
    brokers: Vec<Broker>,
    pub postgres: Private,
    pub routes: Vec<Route>,
    /// The brokers' addresses with no link in between, for the workload and the checker.
    pub direct: String,
    pub dir: tempfile::TempDir,
}

/// One controller's links to Kafka and to the index, and the addresses at which they listen.
#[derive(Default)]
pub struct Route {
    pub kafka: Arc<Link>,
    pub index: Arc<Link>,
    pub brokers: Vec<String>,
    pub postgres_port: u16,
}

struct Broker {
    properties: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Cluster {
    pub fn start() -> Self {
        let postgres = Private::postgres();
        let dir = tempfile::tempdir().unwrap();
        let postgres_port = Db::at(&postgres.address()).parts().port;
        let mut routes: Vec<_> = (0..CONTROLLERS).map(|_| Route::default()).collect();
        for route in routes.iter_mut() {
            route.postgres_port = route.index.serve(postgres_port);
        }
        let mut taken = BTreeSet::new();
        let mut port = || std::iter::repeat_with(free_port).find(|port| taken.insert(*port)).unwrap();
        let ports = [(); BROKERS].map(|()| (port(), port()));
        let voters = ports.iter().enumerate().map(|(id, (_, quorum))| format!("{id}@127.0.0.1:{quorum}"));
        let voters = voters.collect::<Vec<_>>().join(",");
        let brokers: Vec<_> = ports.iter().enumerate().map(|(id, (direct, quorum))| {
            let mut advertised = format!("DIRECT://127.0.0.1:{direct}");
            let mut listeners = format!("{advertised},QUORUM://127.0.0.1:{quorum}");
            let mut protocols = String::from("DIRECT:PLAINTEXT,QUORUM:PLAINTEXT");
            for (name, route) in ('A'..).zip(&mut routes) {
                let own = port();
                let address = format!("127.0.0.1:{}", route.kafka.serve(own));
                listeners += &format!(",{name}://127.0.0.1:{own}");
                advertised += &format!(",{name}://{address}");
                protocols += &format!(",{name}:PLAINTEXT");
                route.brokers.push(address);
            }
            let properties = dir.path().join(format!("{id}.properties"));
            let logs = dir.path().join(id.to_string());
            let own = format!(
                "node.id={id}\nlisteners={listeners}\nadvertised.listeners={advertised}\nlistener.security.protocol.map={protocols}
                 controller.quorum.voters={voters}\nlog.dirs={}\n",
                logs.display()
            );
            std::fs::write(&properties, own + include_str!("broker.properties")).unwrap();
            let mut format = java("kafka.tools.StorageTool");
            format.args(["format", "-t", "ZnJlc2hldC10ZXN0LWthZg", "-c"]).arg(&properties);
            let formatted = Process::spawn(format).finish();
            assert_eq!(formatted.code, Some(0), "{}", formatted.stderr);
            Broker { properties, process: Mutex::default() }
        }).collect();
        let direct = ports.map(|(direct, _)| format!("127.0.0.1:{direct}")).join(",");
        let cluster = Self { brokers, postgres, routes, direct, dir };
        for id in 0..BROKERS {
            cluster.launch(id);
        }
        cluster.wait_until_replicated();
        cluster
    }

    pub fn launch(&self, broker: usize) {
        let mut command = java("kafka.Kafka");
        command.arg(&self.brokers[broker].properties);
        *self.brokers[broker].process.lock() = Some(Process::spawn(command));
    }

    pub fn stop(&self, broker: usize, is_gentle: bool) {
        let process = self.brokers[broker].process.lock().take().unwrap();
        if is_gentle {
            process.signal("TERM");
            process.finish();
        }
    }

    /// How many replies to commits have been lost since the last call.
    pub fn take_lost_commits(&self) -> u64 {
        self.routes.iter().map(|route| route.index.lost_commits.swap(0, Relaxed)).sum()
    }

    /// How many replicas the first partition of a topic has.
    pub fn replicas(&self, topic: &str) -> usize {
        let client: AdminClient<_> = config(&self.direct).create().unwrap();
        let metadata = client.inner().fetch_metadata(Some(topic), TIMEOUT).unwrap();
        metadata.topics()[0].partitions().first().map_or(0, |partition| partition.replicas().len())
    }

    /// Call this before stopping another broker, or Kafka itself could lose records.
    pub fn wait_until_replicated(&self) {
        let client: AdminClient<_> = config(&self.direct).create().unwrap();
        wait_until("every replica to be in sync", || {
            client.inner().fetch_metadata(None, Duration::from_secs(2)).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                metadata.brokers().len() == BROKERS
                    && partitions.all(|partition| partition.isr().len() == partition.replicas().len())
            })
        });
    }
}

fn java(class: &str) -> Command {
    let mut command = Command::new("java");
    command.args([
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
    ]);
    command.args(["-cp", &format!("{}/*", env("FRESHET_TEST_JARS")), class]);
    command
}
