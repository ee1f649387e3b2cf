//! What a process costs, from Linux's `/proc`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::support::World;
use crate::support::db::Db;
use crate::support::process::Process;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub threads: f64,
}

/// `None` once the process has exited.
pub fn cost(process: &Process) -> Option<Cost> {
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", process.id())).ok();
    let status = read("status")?;
    let stat = read("stat")?;
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok())
    };
    Some(Cost {
        cpu_seconds: cpu_seconds(&stat, 2),
        peak_mib: field("VmHWM:")? / 1024.0,
        threads: field("Threads:")?,
    })
}

/// The fields of a `stat` file that follow the name.
fn stat_fields(stat: &str) -> impl Iterator<Item = &str> {
    stat.rsplit(") ").next().unwrap().split(' ')
}

/// The first two `times` are the user and the system time, and the next two those of the children that have ended.
fn cpu_seconds(stat: &str, times: usize) -> f64 {
    let hundredths = stat_fields(stat).skip(11).take(times).filter_map(|ticks| ticks.parse::<f64>().ok());
    hundredths.sum::<f64>() / 100.0
}

/// Each `stat` file in a folder of `/proc`, by its process's or thread's id.
fn stats(folder: &str) -> impl Iterator<Item = (String, String)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some((
            entry.file_name().into_string().ok()?,
            std::fs::read_to_string(entry.path().join("stat")).ok()?,
        ))
    })
}

/// The CPU seconds that all of a PostgreSQL server's processes have ever taken. It is 0 for SQLite, and for a server on
/// another machine.
pub fn server_cpu_seconds(db: &Db) -> f64 {
    let parent = |stat: &str| stat_fields(stat).nth(1).map(String::from);
    let own = db.try_rows("SELECT pg_backend_pid()").ok().and_then(|pid| {
        std::fs::read_to_string(format!("/proc/{}/stat", pid[0]))
            .ok()
            .filter(|stat| stat.contains("(postgres)"))
    });
    let Some(server) = own.as_deref().and_then(parent) else { return 0.0 };
    let family = stats("/proc").filter(|(id, stat)| *id == server || parent(stat).as_ref() == Some(&server));
    family.map(|(_, stat)| cpu_seconds(&stat, 4)).sum()
}

/// The room that a table and its indexes take in PostgreSQL. It is 0 for SQLite.
pub fn table_mib(db: &Db, table: &str) -> f64 {
    if db.url.starts_with("sqlite:") {
        return 0.0;
    }
    db.rows(&format!("SELECT pg_total_relation_size('{table}')"))[0].parse::<f64>().unwrap()
        / f64::from(1 << 20)
}

/// The names of the threads that fetch, that decode, and that write or build indexes begin with these.
const STAGES: [&[&str]; 3] = [&["rdk:"], &["head", "backfill"], &["writer", "index-builder", "checkpointer"]];

/// Each thread's `stat` when it was last seen, by its id.
#[derive(Default)]
struct Threads(HashMap<String, String>);

impl Threads {
    fn look_at(&mut self, process: &Process) {
        self.0.extend(stats(&format!("/proc/{}/task", process.id())));
    }

    fn seconds_by_stage(&self) -> [f64; 3] {
        STAGES.map(|names| {
            let own =
                self.0.values().filter(|stat| names.iter().any(|name| stat.contains(&format!("({name}"))));
            own.map(|stat| cpu_seconds(stat, 2)).sum()
        })
    }
}

/// When a process ended, and its cost at the last look before that.
pub struct Exit {
    pub at: Instant,
    pub cost: Cost,
    pub stage_seconds: [f64; 3],
}

/// Waits for a process to end, which must be with status 0.
pub fn until_exit(process: Process) -> Exit {
    let mut last = Cost::default();
    let mut threads = Threads::default();
    for looks in 0.. {
        let Some(now) = cost(&process) else { break };
        last = now;
        // Looking at every thread takes CPU from what is measured.
        if looks % 10 == 0 {
            threads.look_at(&process);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let at = Instant::now();
    let output = process.finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    Exit { at, cost: last, stage_seconds: threads.seconds_by_stage() }
}

pub fn quantile(mut values: Vec<f64>, quantile: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * quantile).round() as usize]
}

#[derive(Clone, Copy, Default)]
pub struct Run {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    /// Of those CPU seconds: fetching, decoding and writing.
    pub stage_seconds: [f64; 3],
    pub server_cpu_seconds: f64,
    pub table_mib: f64,
}

impl Run {
    pub fn since(began: Instant, exit: Exit) -> Self {
        Self {
            seconds: (exit.at - began).as_secs_f64(),
            cpu_seconds: exit.cost.cpu_seconds,
            peak_mib: exit.cost.peak_mib,
            stage_seconds: exit.stage_seconds,
            ..Self::default()
        }
    }

    /// Takes the median of each figure separately, so they may come from different runs.
    pub fn median(runs: impl Iterator<Item = Self> + Clone) -> Self {
        let of = |figure: &dyn Fn(Self) -> f64| quantile(runs.clone().map(figure).collect(), 0.5);
        Self {
            seconds: of(&|run| run.seconds),
            cpu_seconds: of(&|run| run.cpu_seconds),
            peak_mib: of(&|run| run.peak_mib),
            stage_seconds: [0, 1, 2].map(|stage| of(&|run| run.stage_seconds[stage])),
            server_cpu_seconds: of(&|run| run.server_cpu_seconds),
            table_mib: of(&|run| run.table_mib),
        }
    }
}

/// Measures a whole command, start-up included.
pub fn command(world: &World, args: &[&str]) -> Run {
    let began = Instant::now();
    let process = Process::spawn(world.command(args));
    Run::since(began, until_exit(process))
}

pub fn catch_up(world: &World) -> Run {
    command(world, &["run", "--until-caught-up"])
}
