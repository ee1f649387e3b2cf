//! What the archive costs, how fast it is read back, and the memory that a wide table takes.

use crate::meter::{Run, catch_up, command};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::workload::{Workload, bulk_writer, mirror};

pub fn cost(report: &mut Report) {
    let workload = Workload::churn();
    let orders = &workload.orders;
    for backend in Backend::BOTH {
        let rounds = repeat(|| {
            let [plain, mut archived] = [(); 2].map(|()| mirror(backend, &orders.topic));
            archived.set("segment.store=segments");
            let (copy, [without, with]) = (World::without_kafka(backend), [&plain, &archived].map(catch_up));
            let rebuild = command(&archived, &["rebuild", &orders.topic, "--into", &copy.db.url]);
            assert!([&plain, &archived, &copy].iter().all(|world| orders.is_mirrored(&world.db)));
            [without, with, rebuild]
        });
        let [without, with, rebuild] = [0, 1, 2]
            .map(|at| figure(orders.seq as f64 / Run::median(rounds.iter().map(|round| round[at])).seconds));
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Events/s, no archive", without),
            ("With the archive", with),
            ("Rebuild", rebuild),
        ]);
    }
}

pub fn wide(report: &mut Report) {
    let (mut world, rows) = (World::new(Backend::Sqlite), scaled(30_000));
    world
        .properties
        .extend(["memory.limit=128MiB", "realtime.segment.flush.threshold.rows=1000"].map(String::from));
    let (topic, writer) = (world.orders("wide", 1).topic, bulk_writer(&world));
    for id in 0..rows {
        let cells = String::from_iter((1..1000).map(|at| match at % 2 {
            0 => format!(r#","c{at}":{}"#, id * at),
            _ => format!(r#","c{at}":"text {}""#, id + at),
        }));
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
