//! The three controllers of one run.

use std::path::PathBuf;
use std::process::Command;

use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::support::World;
use crate::support::process::{Process, signal};

pub struct Fleet<'a> {
    commands: Vec<Vec<String>>,
    cluster: &'a Cluster,
    pub store: PathBuf,
    /// While this file exists, the store is full.
    pub full_flag: PathBuf,
    seats: Vec<Mutex<Option<Seat>>>,
    /// The log of every controller that has ended.
    pub logs: Mutex<Vec<String>>,
}

struct Seat {
    process: Process,
    address: String,
}

/// A controller that can be asked for its metrics.
pub struct Running {
    pub pid: u32,
    pub address: String,
}

impl<'a> Fleet<'a> {
    pub fn start(cluster: &'a Cluster, world: &World, store: PathBuf) -> Self {
        let mut compile = Command::new("cc");
        compile.args([
            "-shared",
            "-fPIC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/full_disk.c"),
            "-o",
        ]);
        assert!(compile.arg(cluster.dir.path().join("full_disk.so")).status().unwrap().success());
        let commands = cluster.routes.iter().map(|route| {
            let own = [
                format!("stream.kafka.broker.list={}", route.brokers.join(",")),
                format!("index.url=postgres://freshet@127.0.0.1:{}/{}", route.postgres_port, world.name),
            ];
            [&world.properties[..], &own].concat()
        });
        let fleet = Self {
            commands: commands.collect(),
            cluster,
            full_flag: store.with_extension("full"),
            store,
            seats: cluster.routes.iter().map(|_| Mutex::default()).collect(),
            logs: Mutex::default(),
        };
        for seat in 0..fleet.seats.len() {
            fleet.launch(seat);
        }
        fleet
    }

    pub fn launch(&self, seat: usize) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
        command.arg("run").args(self.commands[seat].iter().flat_map(|property| ["-X", property]));
        command.env("LD_PRELOAD", self.cluster.dir.path().join("full_disk.so"));
        command.env("FULL_FLAG", &self.full_flag).env("FULL_FOLDER", &self.store);
        let process = Process::spawn(command);
        let address = process.address();
        *self.seats[seat].lock() = Some(Seat { process, address });
    }

    pub fn kill(&self, seat: usize) {
        let Seat { mut process, .. } = self.seats[seat].lock().take().unwrap();
        assert!(process.is_running(), "a controller exited by itself");
        self.logs.lock().push(process.log());
    }

    pub fn freeze(&self, seat: usize, is_frozen: bool) {
        signal(self.running(seat).unwrap().pid, if is_frozen { "STOP" } else { "CONT" });
    }

    pub fn running(&self, seat: usize) -> Option<Running> {
        self.seats[seat]
            .lock()
            .as_ref()
            .map(|seat| Running { pid: seat.process.id(), address: seat.address.clone() })
    }

    /// Returns each controller's exit status.
    pub fn terminate(&self) -> Vec<Option<i32>> {
        let all: Vec<_> = self.seats.iter().filter_map(|seat| seat.lock().take()).collect();
        for seat in all.iter() {
            drop(Command::new("kill").arg(seat.process.id().to_string()).status());
        }
        let outputs = all.into_iter().map(|seat| seat.process.finish());
        let mut codes = Vec::new();
        for output in outputs {
            self.logs.lock().push(output.stderr);
            codes.push(output.code);
        }
        codes
    }
}
