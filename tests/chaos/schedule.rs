//! The seeded schedule, which inflicts faults two at a time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::fleet::Fleet;
use crate::plan::Plan;

pub struct Fault<'a> {
    name: &'static str,
    /// Returns once the fault has ended.
    inflict: Box<dyn Fn(Blow) + Sync + 'a>,
}

/// What the seed has chosen for one fault.
pub struct Blow {
    /// The controller that it hits, if it hits one.
    pub seat: usize,
    pub duration: Duration,
    pub random: Rng,
}

impl<'a> Fault<'a> {
    pub fn new<T: Sync>(name: &'static str, target: &'a T, inflict: fn(&T, Blow)) -> Self {
        Self { name, inflict: Box::new(move |blow| inflict(target, blow)) }
    }
}

/// Inflicts each fault of a round once, or goes on with further rounds for as long as a soak lasts. Returns how many faults
/// that was. `before_pair` starts a burst of changes, so that partitions fall behind.
pub fn inflict<'a>(
    plan: &Plan,
    fleet: &Fleet<'_>,
    round: impl Fn() -> Vec<Fault<'a>>,
    before_pair: impl Fn(&mut Rng),
) -> u64 {
    let mut random = Rng::with_seed(plan.seed);
    let began = Instant::now();
    let mut count = 0;
    while count == 0 || plan.soak.is_some_and(|soak| began.elapsed() < soak) {
        let mut faults = round();
        random.shuffle(&mut faults);
        for pair in faults.chunks(2) {
            before_pair(&mut random);
            inflict_together(pair, fleet, &mut random);
        }
        count += faults.len() as u64;
    }
    count
}

/// Each hits another controller, if there are several.
fn inflict_together(faults: &[Fault<'_>], fleet: &Fleet<'_>, random: &mut Rng) {
    let first_seat = random.usize(..fleet.size());
    std::thread::scope(|scope| {
        for (Fault { name, inflict }, seat) in faults.iter().zip(first_seat..) {
            let delay = Duration::from_millis(random.u64(..2500));
            // The session timeout is 6 s, so about a third of these outlast it.
            let duration = Duration::from_millis(random.u64(500..9000));
            let blow = Blow { seat: seat % fleet.size(), duration, random: random.fork() };
            scope.spawn(move || {
                sleep(delay);
                fleet.tell(format!("begins: {name}, with controller {}", blow.seat));
                inflict(blow);
                fleet.tell(format!("ends: {name}"));
            });
        }
    });
}
