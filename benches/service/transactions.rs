//! `transactions`: what whole transactions cost in speed, freshness and memory, and how soon a wait is answered.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::meter::{Run, catch_up, quantile};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::World;
use crate::support::bank::Bank;
use crate::support::db::{Backend, Db};
use crate::support::kafka::Writer;
use crate::workload::bulk_writer;

const TICK: Duration = Duration::from_millis(2);
const PER_SECOND: u32 = 1000;

/// A fresh index of the bank's four tables.
fn mirror(backend: Backend, bank: &Bank, is_grouped: bool) -> World {
    let mut world = World::new(backend);
    world.set(format!(r"stream.kafka.topic.pattern={}\.public\..*", bank.prefix));
    world.set("segment.store=none");
    world.properties.extend(is_grouped.then(|| bank.property()));
    world
}

fn backlog(source: &World, transactions: usize, history_rows: i64) -> Bank {
    let mut bank = Bank::new(source);
    bank.history_rows = history_rows;
    let writer = bulk_writer(source);
    (0..transactions).flat_map(|_| bank.next()).for_each(|message| message.send(&writer));
    writer.flush();
    bank
}

fn measure(world: &World, bank: &Bank) -> Run {
    let run = catch_up(world);
    assert!(bank.is_mirrored(&world.db));
    run
}

pub fn catching_up(report: &mut Report) {
    let source = World::new(Backend::Sqlite);
    let bank = backlog(&source, scaled(250_000), 1);
    for backend in Backend::BOTH {
        let rounds =
            repeat(|| [false, true].map(|is_grouped| measure(&mirror(backend, &bank, is_grouped), &bank)));
        let [apart, whole] = [0, 1].map(|at| Run::median(rounds.iter().map(|round| round[at])));
        for (mode, run) in [("Topic by topic", apart), ("Whole transactions", whole)] {
            report.row(&[
                ("Index", format!("{backend:?}").into()),
                ("Mode", mode.into()),
                ("Seconds", figure(run.seconds)),
                ("% of the speed", figure(100.0 * apart.seconds / run.seconds)),
                ("CPU seconds", figure(run.cpu_seconds)),
                ("Peak MiB", figure(run.peak_mib)),
            ]);
        }
    }
}

pub fn window(report: &mut Report) {
    let source = World::new(Backend::Sqlite);
    let bank = backlog(&source, scaled(60_000), 20);
    let run = |is_on: bool| {
        let mut world = mirror(Backend::Postgres, &bank, true);
        world.properties.extend(["memory.limit=64MiB".into(), format!("scan.window.enable={is_on}")]);
        measure(&world, &bank)
    };
    let rounds = repeat(|| [true, false].map(run));
    for (at, window) in ["On", "Off"].into_iter().enumerate() {
        let run = Run::median(rounds.iter().map(|round| round[at]));
        report.row(&[
            ("Window", window.into()),
            ("Seconds", figure(run.seconds)),
            ("CPU seconds", figure(run.cpu_seconds)),
            ("Peak MiB", figure(run.peak_mib)),
        ]);
    }
}

pub fn live(report: &mut Report) {
    for backend in Backend::BOTH {
        let source = World::new(Backend::Sqlite);
        let mut bank = Bank::new(&source);
        let writer = source.kafka().writer();
        let world = mirror(backend, &bank, true);
        bank.transact(&writer, 1);
        let controller = world.start();
        world.wait_until_consistent();
        stream(&world.db, &mut bank, &writer, 2000);
        let latencies = stream(&world.db, &mut bank, &writer, scaled(20_000));

        // How long after another reader could see the row the answer came.
        let delays = (0..200).map(|_| {
            bank.next().iter().for_each(|message| message.send(&writer));
            let (path, wanted) = (format!("/wait?source-position={}", bank.position()), bank.transactions);
            std::thread::scope(|scope| {
                let answered = scope.spawn(|| (controller.get(&path).0 == 200).then(Instant::now).unwrap());
                let mut unseen_at = Instant::now();
                while newest(&world.db) < wanted {
                    unseen_at = Instant::now();
                    std::thread::sleep(Duration::from_micros(500));
                }
                answered.join().unwrap().saturating_duration_since(unseen_at).as_secs_f64()
            })
        });
        let delays: Vec<f64> = delays.collect();
        assert!(bank.is_mirrored(&world.db));
        let ms = |values: &[f64], share| figure(1000.0 * quantile(values.to_vec(), share));
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("END to readable, median ms", ms(&latencies, 0.5)),
            ("p99 ms", ms(&latencies, 0.99)),
            ("Commit to `GET /wait`, median ms", ms(&delays, 0.5)),
            ("Its p99 ms", ms(&delays, 0.99)),
        ]);
    }
}

/// The number of the newest transaction in the index.
fn newest(db: &Db) -> i64 {
    db.rows("SELECT max(id) FROM history")[0].parse::<i64>().unwrap() / 1000
}

/// Sends transactions at a steady rate. Returns the seconds from each one's END until it could be read.
fn stream(db: &Db, bank: &mut Bank, writer: &Writer, count: usize) -> Vec<f64> {
    let (mut waiting, mut latencies) = (VecDeque::new(), Vec::new());
    let began = Instant::now();
    while latencies.len() < count {
        let due = (began.elapsed().as_secs_f64() * f64::from(PER_SECOND)) as usize;
        for _ in latencies.len() + waiting.len()..due.min(count) {
            bank.next().iter().for_each(|message| message.send(writer));
            waiting.push_back((bank.transactions, Instant::now()));
        }
        let readable = newest(db);
        while let Some((_, sent_at)) = waiting.pop_front_if(|(number, _)| *number <= readable) {
            latencies.push(sent_at.elapsed().as_secs_f64());
        }
        std::thread::sleep(TICK);
    }
    latencies
}
