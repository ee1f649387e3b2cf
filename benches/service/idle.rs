//! `idle`: the CPU that a controller takes with nothing to do, with 200 topics and with ten times as many.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::meter::cost;
use crate::report::{Report, figure, has_released, scaled};
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::{World, partitions, released_binary, todays_binary, wait_until};

/// The work that follows a start is given this long to end.
const WARM_UP: Duration = Duration::from_secs(5);
/// The kernel counts CPU time in hundredths of a second, so this resolves 0.05% of a core.
const MEASURED: Duration = Duration::from_secs(20);

struct Contender {
    name: &'static str,
    binary: PathBuf,
    backend: Backend,
}

/// Topics of one partition and one record, each for a table of its own.
struct Topics {
    world: World,
    tables: Vec<Orders>,
}

pub fn run(report: &mut Report) {
    let mut contenders = Vec::new();
    for backend in Backend::BOTH {
        contenders.push(Contender { name: "Today", binary: todays_binary(), backend });
        if has_released() {
            contenders.push(Contender { name: "Released", binary: released_binary(), backend });
        }
    }

    let few = scaled(200);
    let mut topics = Topics { world: World::new(Backend::Sqlite), tables: Vec::new() };
    topics.grow_to(few);
    let with_few: Vec<f64> = contenders.iter().map(|contender| idle_percent(contender, &topics)).collect();
    topics.grow_to(10 * few);
    for (contender, with_few) in contenders.iter().zip(with_few) {
        let with_many = idle_percent(contender, &topics);
        report.row(&[
            ("Index", format!("{:?}", contender.backend).into()),
            ("Binary", contender.name.into()),
            ("Topics", few.into()),
            ("% of a core", figure(with_few)),
            ("With ten times the topics", figure(with_many)),
            ("Ratio", figure(with_many / with_few)),
        ]);
    }
    topics.delete();
}

/// Mirrors the topics into a new index, and returns the percentage of a core that the controller takes afterwards.
fn idle_percent(contender: &Contender, topics: &Topics) -> f64 {
    let mut world = World::new(contender.backend);
    world.binary = contender.binary.clone();
    world.set(format!("stream.kafka.topic.pattern={}\\..*", topics.world.name));
    let controller = world.start();
    for orders in &topics.tables {
        world.wait_until_mirrored(orders);
    }
    wait_until("every topic to be caught up", || caught_up(&world) == topics.tables.len());
    std::thread::sleep(WARM_UP);

    let began = Instant::now();
    let before = cost(&controller).unwrap();
    std::thread::sleep(MEASURED);
    let after = cost(&controller).unwrap();
    let seconds = began.elapsed().as_secs_f64();
    // A controller that had given topics up would be cheap for the wrong reason.
    assert_eq!(caught_up(&world), topics.tables.len());
    100.0 * (after.cpu_seconds - before.cpu_seconds) / seconds
}

/// Counts the topics that are running, have an owner, and have caught up with their one record.
fn caught_up(world: &World) -> usize {
    let status = world.status();
    let running = status["topics"].as_array().unwrap().iter().filter(|topic| topic["state"] == "running");
    running
        .flat_map(partitions)
        .filter(|partition| {
            partition["owner"].is_string() && partition["caught_up"] == true && partition["head"] == 1
        })
        .count()
}

impl Topics {
    fn grow_to(&mut self, count: usize) {
        let table = |number| Orders::new(&format!("{}.t{number}", self.world.name), &format!("t{number}"));
        let mut added: Vec<Orders> = (self.tables.len()..count).map(table).collect();
        self.world.kafka().create_topics(&names(&added));
        let writer = self.world.kafka().writer();
        for orders in &mut added {
            orders.upsert(&writer, 1);
        }
        writer.flush();
        self.tables.extend(added);
    }

    /// A world deletes its topics anyway, but does not wait as long as this many can take.
    fn delete(self) {
        self.world.kafka().delete_topics(&names(&self.tables));
    }
}

fn names(tables: &[Orders]) -> Vec<&str> {
    tables.iter().map(|orders| orders.topic.as_str()).collect()
}
