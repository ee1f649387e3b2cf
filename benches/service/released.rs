//! `released`: the `churn` workload with the last release and with today's binary, in turns.

use std::path::Path;

use crate::meter::{Run, catch_up};
use crate::report::{Report, figure, is_quick};
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::{released_binary, todays_binary};
use crate::workload::{Workload, mirror};

struct Round {
    released: Run,
    today: Run,
}

pub fn compare(report: &mut Report) {
    let workload = Workload::churn();
    let count = if is_quick() { 2 } else { 5 };
    for backend in Backend::BOTH {
        let mut rounds = Vec::new();
        for number in 1..=count {
            let round = Round::measure(backend, &workload.orders, number % 2 == 1);
            round.report(report, backend, &number.to_string());
            rounds.push(round);
        }
        let median = Round {
            released: Run::median(rounds.iter().map(|round| round.released)),
            today: Run::median(rounds.iter().map(|round| round.today)),
        };
        median.report(report, backend, "median");
    }
}

impl Round {
    /// The order changes from round to round, since a run pays for what the one before left the database to do.
    fn measure(backend: Backend, orders: &Orders, is_release_first: bool) -> Self {
        let run = |binary: &Path| {
            let mut world = mirror(backend, &orders.topic);
            world.binary = binary.to_owned();
            let run = catch_up(&world);
            assert!(orders.is_mirrored(&world.db));
            run
        };
        if is_release_first {
            let released = run(&released_binary());
            Self { released, today: run(&todays_binary()) }
        } else {
            let today = run(&todays_binary());
            Self { today, released: run(&released_binary()) }
        }
    }

    fn report(&self, report: &mut Report, backend: Backend, name: &str) {
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Round", name.into()),
            ("Released, s", figure(self.released.seconds)),
            ("Today, s", figure(self.today.seconds)),
            ("Today / released", figure(self.today.seconds / self.released.seconds)),
            ("Released, CPU s", figure(self.released.cpu_seconds)),
            ("Today, CPU s", figure(self.today.cpu_seconds)),
            ("Today / released, CPU", figure(self.today.cpu_seconds / self.released.cpu_seconds)),
            ("Released, peak MiB", figure(self.released.peak_mib)),
            ("Today, peak MiB", figure(self.today.peak_mib)),
        ]);
    }
}
