//! `shaping`: what `churn` costs under each of the rules that shape what is stored.

use crate::meter::{Run, catch_up};
use crate::report::{Report, figure, repeat};
use crate::support::db::Backend;
use crate::support::orders::Order;
use crate::workload::{Workload, mirror};

struct Variant {
    name: &'static str,
    properties: &'static [&'static str],
    /// Which of the source's rows the table keeps.
    keeps: fn(&Order) -> bool,
}

const SECRET: &str = "table.mask.secret=0123456789abcdef";
const HASH: &str = "table.column.note.mask=hash";
const SOFT: &str = "table.deletes=soft";

/// The others are given as multiples of the first.
const VARIANTS: [Variant; 5] = [
    Variant { name: "None", properties: &[], keeps: |_| true },
    Variant {
        name: "A hash, and a filter that keeps nine customers in ten",
        properties: &[SECRET, HASH, "table.filter=customer_id >= 5000 AND total > 0"],
        keeps: |order| order.customer_id >= 5000,
    },
    Variant {
        name: "A hash, and a filter that one change in four fails at random",
        properties: &[SECRET, HASH, "table.filter=status <> 'packed'"],
        keeps: |order| order.status != "packed",
    },
    Variant { name: "Soft deletes", properties: &[SOFT], keeps: |_| true },
    Variant { name: "History", properties: &["table.history=true"], keeps: |_| true },
];

pub fn run(report: &mut Report) {
    let workload = Workload::churn();
    let orders = &workload.orders;
    for backend in Backend::BOTH {
        let measure = |variant: &Variant| {
            let mut world = mirror(backend, &orders.topic);
            world.properties.extend(variant.properties.iter().map(|property| property.to_string()));
            let run = catch_up(&world);
            let is_live =
                if variant.properties.contains(&SOFT) { "_freshet_deleted_at IS NULL" } else { "true" };
            let kept = orders.rows.iter().filter(|(id, seq)| (variant.keeps)(&Order::of(**id, **seq)));
            let found = world.db.rows(&format!("SELECT id, seq FROM orders WHERE {is_live} ORDER BY id"));
            assert!(found.into_iter().eq(kept.map(|(id, seq)| format!("{id}|{seq}"))));
            run
        };
        let rounds: Vec<Vec<Run>> = repeat(|| VARIANTS.iter().map(measure).collect());
        let median = |at: usize| Run::median(rounds.iter().map(|round| round[at]));
        for (at, variant) in VARIANTS.iter().enumerate() {
            report.row(&[
                ("Index", format!("{backend:?}").into()),
                ("Rules", variant.name.into()),
                ("Seconds", figure(median(at).seconds)),
                ("% of the time with none", figure(100.0 * median(at).seconds / median(0).seconds)),
                ("CPU seconds", figure(median(at).cpu_seconds)),
                ("Peak MiB", figure(median(at).peak_mib)),
            ]);
        }
    }
}
