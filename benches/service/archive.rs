//! What the archive costs, how fast it is read back, and the memory that a wide table takes.

use crate::meter::{Run, catch_up, command};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::workload::{Workload, bulk_writer, mirror};

struct Round {
    without_archive: Run,
    with_archive: Run,
    rebuild: Run,
}

pub fn cost(report: &mut Report) {
    let workload = Workload::churn();
    let orders = &workload.orders;
    for backend in Backend::BOTH {
        let rounds = repeat(|| {
            let plain = mirror(backend, &orders.topic);
            let mut archived = mirror(backend, &orders.topic);
            archived.set("segment.store=segments");
            let copy = World::without_kafka(backend);
            let round = Round {
                without_archive: catch_up(&plain),
                with_archive: catch_up(&archived),
                rebuild: command(&archived, &["rebuild", &orders.topic, "--into", &copy.db.url]),
            };
            assert!([&plain, &archived, &copy].iter().all(|world| orders.is_mirrored(&world.db)));
            round
        });
        let seconds = |run: fn(&Round) -> Run| Run::median(rounds.iter().map(run)).seconds;
        let plain = seconds(|round| round.without_archive);
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Time with the archive", figure(seconds(|round| round.with_archive) / plain)),
            ("Time of the rebuild", figure(seconds(|round| round.rebuild) / plain)),
        ]);
    }
}

pub fn wide(report: &mut Report) {
    let rows = scaled(30_000);
    let mut world = World::new(Backend::Sqlite);
    world.set("memory.limit=128MiB");
    world.set("realtime.segment.flush.threshold.rows=1000");
    let topic = world.orders("wide", 1).topic;
    let writer = bulk_writer(&world);
    for id in 0..rows {
        let cell = |at: usize| match at % 2 {
            0 => format!(r#","c{at}":{}"#, id * at),
            _ => format!(r#","c{at}":"text {}""#, id + at),
        };
        let cells: String = (1..1000).map(cell).collect();
        writer.send(
            &topic,
            &format!(r#"{{"id":{id}}}"#),
            Some(format!(r#"{{"id":{id}{cells}}}"#).as_bytes()),
        );
    }
    writer.flush();
    let copy = World::without_kafka(Backend::Sqlite);
    let steps: [&[&str]; 3] = [
        &["run", "--until-caught-up"],
        &["compact", "-X", "realtime.segment.flush.threshold.rows=0"],
        &["rebuild", &topic, "--into", &copy.db.url],
    ];
    for step in steps {
        let run = command(&world, step);
        let segments = world.topic(&topic)["segments"].clone();
        report.row(&[
            ("Command", step[0].into()),
            ("Peak MiB", figure(run.peak_mib)),
            ("Seconds", figure(run.seconds)),
            ("Segments", segments),
        ]);
    }
    let sound = "SELECT count(*) FROM wide WHERE c998 = 998 * id AND c999 = 'text ' || (id + 999)";
    assert_eq!(copy.db.rows(sound), [rows.to_string()]);
}
