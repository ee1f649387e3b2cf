//! The controllers of one run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::blocking::Client;

use crate::cluster::Cluster;
use crate::plan::{Plan, store_of};
use crate::support::process::{Process, signal};
use crate::support::{World, now_ms, released_binary, todays_binary};

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    /// It leads to the index directly, and not through a controller's link.
    pub index_url: String,
    pub store: PathBuf,
    pub http: Client,
    /// What every command is given.
    arguments: Vec<String>,
    seats: Vec<Seat>,
    /// The log of every controller that has ended.
    pub logs: Mutex<Vec<String>>,
    /// What has been done to them, and when.
    pub events: Mutex<Vec<String>>,
}

struct Seat {
    /// The properties that lead through its links.
    properties: Vec<String>,
    /// A fault holds this lock for as long as it has the process stopped, so that two such faults take turns.
    binary: Mutex<PathBuf>,
    process: Mutex<Option<(Process, Running)>>,
}

/// A controller that can be asked over HTTP.
#[derive(Clone)]
pub struct Running {
    pub pid: u32,
    pub address: String,
}

impl<'a> Fleet<'a> {
    pub fn start(cluster: &'a Cluster, world: &World, plan: &Plan) -> Self {
        let mut compile = Command::new("cc");
        compile.args([
            "-shared",
            "-fPIC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/full_disk.c"),
            "-o",
        ]);
        assert!(compile.arg(cluster.dir.path().join("full_disk.so")).status().unwrap().success());
        let binary = if plan.scene.upgrades { released_binary() } else { todays_binary() };
        let seats = cluster.routes[..plan.controllers()].iter().map(|route| {
            let mut properties = vec![format!("stream.kafka.broker.list={}", route.brokers.join(","))];
            if !plan.scene.is_sqlite {
                properties.push(format!(
                    "index.url=postgres://freshet@127.0.0.1:{}/{}",
                    route.postgres_port, world.name
                ));
            }
            Seat { properties, binary: Mutex::new(binary.clone()), process: Mutex::default() }
        });
        let fleet = Self {
            cluster,
            index_url: world.db.url.clone(),
            store: store_of(world),
            arguments: world.command(&[]).get_args().map(|word| word.to_str().unwrap().to_owned()).collect(),
            http: Client::builder().no_proxy().timeout(Duration::from_secs(2)).build().unwrap(),
            seats: seats.collect(),
            logs: Mutex::default(),
            events: Mutex::default(),
        };
        for seat in &fleet.seats {
            fleet.launch(seat, &binary);
        }
        fleet
    }

    pub fn size(&self) -> usize {
        self.seats.len()
    }

    pub fn is_sqlite(&self) -> bool {
        self.index_url.starts_with("sqlite:")
    }

    /// While this file exists, the controllers find the store full.
    pub fn full_flag(&self) -> PathBuf {
        self.store.with_extension("full")
    }

    pub fn tell(&self, event: String) {
        self.events.lock().push(format!("{} {event}", now_ms()));
    }

    /// Starts an operator's command, which reaches the services directly.
    pub fn command(&self, words: &[&str]) -> Process {
        let mut command = Command::new(todays_binary());
        command.args(&self.arguments).args(words);
        Process::spawn(command)
    }

    pub fn running(&self, seat: usize) -> Option<Running> {
        self.seats[seat].process.lock().as_ref().map(|(_, running)| running.clone())
    }

    /// Asks some controller's `/wait` with these parameters. Returns whether it has said that the write is readable.
    pub fn wait(&self, parameters: &str) -> bool {
        let Some(controller) = self.running(fastrand::usize(..self.size())) else { return false };
        let url = format!("http://{}/wait?timeout=3s&{parameters}", controller.address);
        self.http.get(url).timeout(Duration::from_secs(4)).send().is_ok_and(|reply| reply.status() == 200)
    }

    pub fn kill_for(&self, seat: usize, duration: Duration) {
        let seat = &self.seats[seat];
        let binary = seat.binary.lock();
        let (mut process, _) = seat.process.lock().take().unwrap();
        assert!(process.is_running(), "a controller exited by itself");
        process.kill();
        self.logs.lock().push(process.log());
        sleep(duration);
        self.launch(seat, &binary);
    }

    pub fn freeze_for(&self, seat: usize, duration: Duration) {
        let _turn = self.seats[seat].binary.lock();
        let pid = self.running(seat).unwrap().pid;
        signal(pid, "STOP");
        sleep(duration);
        signal(pid, "CONT");
    }

    pub fn hang_up(&self, seat: usize) {
        let _turn = self.seats[seat].binary.lock();
        signal(self.running(seat).unwrap().pid, "HUP");
    }

    /// Stops a controller of the last release, and starts today's binary in its place.
    pub fn upgrade_one(&self) {
        for seat in &self.seats {
            let mut binary = seat.binary.lock();
            if *binary != todays_binary() {
                *binary = todays_binary();
                let (process, _) = seat.process.lock().take().unwrap();
                // Another fault may keep it from stopping cleanly, so its exit status does not count.
                process.signal("TERM");
                let log = process.finish().stderr;
                self.logs.lock().push(log);
                return self.launch(seat, &binary);
            }
        }
    }

    /// Returns each controller's exit status.
    pub fn terminate(&self) -> Vec<Option<i32>> {
        let all: Vec<_> = self.seats.iter().filter_map(|seat| seat.process.lock().take()).collect();
        for (process, _) in &all {
            drop(Command::new("kill").arg(process.id().to_string()).status());
        }
        let mut codes = Vec::new();
        for (process, _) in all {
            let output = process.finish();
            self.logs.lock().push(output.stderr);
            codes.push(output.code);
        }
        codes
    }

    fn launch(&self, seat: &Seat, binary: &Path) {
        let mut command = Command::new(binary);
        command
            .arg("run")
            .args(&self.arguments)
            .args(seat.properties.iter().flat_map(|property| ["-X", property]));
        command.env("LD_PRELOAD", self.cluster.dir.path().join("full_disk.so"));
        command.env("FULL_FLAG", self.full_flag()).env("FULL_FOLDER", &self.store);
        let process = Process::spawn(command);
        let running = Running { pid: process.id(), address: process.address() };
        *seat.process.lock() = Some((process, running));
    }
}
