//! What a process costs, from Linux's `/proc`.

use std::time::{Duration, Instant};

use crate::support::World;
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
    // These two fields are the user and system time, in hundredths of a second.
    let ticks: f64 = stat
        .rsplit(") ")
        .next()?
        .split(' ')
        .skip(11)
        .take(2)
        .filter_map(|ticks| ticks.parse::<f64>().ok())
        .sum();
    Some(Cost {
        cpu_seconds: ticks / 100.0,
        peak_mib: field("VmHWM:")? / 1024.0,
        threads: field("Threads:")?,
    })
}

/// When a process ended, and its cost at the last look before that.
pub struct Exit {
    pub at: Instant,
    pub cost: Cost,
}

/// Waits for a process to end, which must be with status 0.
pub fn until_exit(process: Process) -> Exit {
    let mut last = Cost::default();
    while let Some(now) = cost(&process) {
        last = now;
        std::thread::sleep(Duration::from_millis(10));
    }
    let at = Instant::now();
    let output = process.finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    Exit { at, cost: last }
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
}

impl Run {
    pub fn since(began: Instant, exit: Exit) -> Self {
        Self {
            seconds: (exit.at - began).as_secs_f64(),
            cpu_seconds: exit.cost.cpu_seconds,
            peak_mib: exit.cost.peak_mib,
        }
    }

    /// Takes the median of each figure separately, so they may come from different runs.
    pub fn median(runs: impl Iterator<Item = Self> + Clone) -> Self {
        let of = |figure: fn(Self) -> f64| quantile(runs.clone().map(figure).collect(), 0.5);
        Self {
            seconds: of(|run| run.seconds),
            cpu_seconds: of(|run| run.cpu_seconds),
            peak_mib: of(|run| run.peak_mib),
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
