//! `locks`: how much of a batch's time is spent under the lock on a table's notes, which all of its writers need.

use std::time::Duration;

use crate::report::{Report, figure};
use crate::support::db::Backend;
use crate::support::process::Process;
use crate::workload::{Workload, mirror};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

pub fn run(report: &mut Report) {
    let workloads =
        [("churn", Workload::churn as fn() -> _), ("unique", Workload::unique), ("mixed", Workload::mixed)];
    for (name, workload) in workloads {
        let workload = workload();
        let mut world = mirror(Backend::Postgres, &workload.orders.topic);
        // With one writer, no time is spent waiting for the lock.
        world.set("index.writers.per.topic=1");
        // A batch holds the lock on each of its tables from when it has begun to write until it commits. So, for a
        // moment, does the making of a table or an index. With several tables, the lock on any one's notes counts.
        let sql = format!(
            "SELECT bool_or(key = ANY ('{{{}}}')), bool_or(key = ANY ('{{{}}}'))
             FROM (SELECT classid::int8 << 32 | objid::int8 AS key FROM pg_locks WHERE locktype = 'advisory' AND granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) AS held",
            lock_keys(&workload, "table"),
            lock_keys(&workload, "notes"),
        );
        let mut samples = Vec::new();
        let mut freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
        while freshet.is_running() {
            samples.extend(world.db.rows(&sql));
            std::thread::sleep(SAMPLE_INTERVAL);
        }
        assert_eq!(freshet.finish().code, Some(0));
        workload.check(&world.db);
        let count = |held: &str| samples.iter().filter(|sample| sample.starts_with(held)).count();
        assert!(count("t|t") > 0, "the locks were never seen");
        report.row(&[
            ("Workload", name.into()),
            ("Samples in a batch", count("t|").into()),
            ("% of them under the lock", figure(100.0 * count("t|t") as f64 / count("t|") as f64)),
        ]);
    }
}

/// The keys of one kind of advisory lock on the workload's tables, as Freshet derives them.
fn lock_keys(workload: &Workload, kind: &str) -> String {
    let key =
        |table: &str| twox_hash::XxHash64::oneshot(0, format!("freshet\0public\0{kind}\0{table}").as_bytes());
    workload.tables().map(|orders| (key(&orders.table) as i64).to_string()).collect::<Vec<_>>().join(",")
}
