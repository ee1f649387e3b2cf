//! `freshet verify --source`: how it scales, and whether load or a gap can fool it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::meter::{Run, command, quantile};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::db::{Backend, Db};
use crate::support::mirror::{Captured, differences};
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, partitions, wait_until};

/// Two tables of six columns that are alike, with `memory.limit=64MiB`.
pub fn size(report: &mut Report) {
    for backend in Backend::BOTH {
        let mut world = World::without_kafka(backend);
        world.set("memory.limit=64MiB");
        let source =
            Db::create(Backend::Postgres.server(), &format!("{}_source", world.name), world.dir.path());
        source.run(
            "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, total numeric(12,2), placed timestamp, note text)",
        );
        for (column, ty) in [("total", "decimal"), ("placed", "timestamp(us)")] {
            world.set(format!("table.column.{column}.type={ty}"));
        }
        // One change makes the table. SQL fills it faster than more of them would.
        let row = json!({"id": 0, "customer": 0, "status": "", "total": "0", "placed": 0, "note": ""});
        let origin = json!({"db": source.parts().database, "schema": "public", "table": "orders"});
        world.load_lines(&[format!(
            "{}\t{}",
            json!({"id": 0}),
            json!({"after": row, "source": origin, "op": "c"})
        )]);
        world.db.run("DELETE FROM orders");

        let mut rows = 0;
        for wanted in [scaled(1_000_000), scaled(10_000_000)] {
            for db in [&source, &world.db] {
                fill(db, rows + 1, wanted);
            }
            rows = wanted;
            let run =
                Run::median(repeat(|| command(&world, &["verify", "--source", &source.url])).into_iter());
            source.run(&format!("UPDATE orders SET total = -total WHERE id = {rows}"));
            assert_eq!(
                differences(&world.verify_source(&source.url, &[]).1),
                [format!("different orders ({rows})")]
            );
            source.run(&format!("UPDATE orders SET total = -total WHERE id = {rows}"));
            report.row(&[
                ("Index", format!("{backend:?}").into()),
                ("Rows", rows.into()),
                ("Seconds", figure(run.seconds)),
                ("Rows a second", figure(rows as f64 / run.seconds)),
                ("CPU seconds", figure(run.cpu_seconds)),
                ("Peak, MiB", figure(run.peak_mib)),
            ]);
        }
    }
}

fn fill(db: &Db, first: usize, last: usize) {
    let [total, placed] =
        ["(n % 99999) || '.25'", "'2024-03-' || (10 + n % 19) || 'T10:' || (10 + n % 50) || ':07.5'"];
    let [total, placed] = match db.url.starts_with("sqlite:") {
        true => [total.to_owned(), placed.to_owned()],
        false => [format!("({total})::numeric"), format!("({placed})::timestamp")],
    };
    db.run(&format!(
        "INSERT INTO orders (id, customer, status, total, placed, note)
         WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
         SELECT n, n % 100000, 'shipped', {total}, {placed}, 'leave it with the neighbour at number ' || n FROM numbers"
    ));
    db.run("ANALYZE");
    if !db.url.starts_with("sqlite:") {
        db.run("VACUUM orders");
        db.run("CHECKPOINT");
    }
}

/// The first 100,000 rows keep changing, and a tenth of them have a large value. The others are left for planting.
const SHOP: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, n int, body text);
    ALTER TABLE orders ALTER body SET STORAGE EXTERNAL;
    INSERT INTO orders SELECT n, 0, repeat('x', CASE WHEN n % 10 = 0 THEN 3000 ELSE 10 END) FROM generate_series(1, 101000) n;
    CREATE FUNCTION some_ids(count int) RETURNS bigint[] LANGUAGE sql AS $$
        SELECT array_agg(DISTINCT 1 + (random() * 99999)::int) FROM generate_series(1, count) $$;
    CREATE PROCEDURE trade() LANGUAGE sql AS $$
        UPDATE orders SET n = n + 1 WHERE id = ANY ((SELECT some_ids(90))::bigint[]);
        DELETE FROM orders WHERE id = ANY ((SELECT some_ids(5))::bigint[]);
        INSERT INTO orders SELECT unnest(some_ids(5)), 0, 'again' ON CONFLICT (id) DO UPDATE SET n = 0 $$";

/// Real Debezium sends 2,000 changes a second, and a gap stays open. Each run must find exactly what was planted.
pub fn live(report: &mut Report) {
    let mut world = World::new(Backend::Postgres).with_archive();
    let topic = format!("{}.public.orders", world.name);
    let source = Captured::start(&world, SHOP, "");
    let controller = world.start();
    world.db.wait_for_rows("SELECT count(*) FROM orders", || vec!["101000".into()]);
    controller.terminate();
    let ends = || world.kafka().ends(&topic, 3).map_or(0, |ends| ends.values().sum::<i64>());
    source.db.run("UPDATE orders SET n = 1 WHERE id <= 60000; UPDATE orders SET n = 1 WHERE id > 100000");
    wait_until("the backlog", || ends() >= 162_000);
    world.set_jump(&["enable=true", "offsetThreshold=5000"]);
    let _controller =
        Process::spawn(world.command(&["run", "-X", &format!("{JUMP}.maxBackfillRecordsPerSecond=50")]));
    world.wait_for_topic(&topic, "the jump", |topic| gaps(topic) == 3);
    // Each of these rows now has an older change in the gap, which must not excuse what is planted.
    source.db.run("UPDATE orders SET n = 2 WHERE id > 100000");
    world.db.wait_for_rows("SELECT count(*) FROM orders WHERE n = 2", || vec!["1000".into()]);

    let heads =
        || partitions(&world.topic(&topic)).iter().map(|it| it["head"].as_f64().unwrap()).sum::<f64>();
    let (began, first_heads) = (Instant::now(), heads());
    let (mut seconds, mut on_their_way, mut planted) = (Vec::new(), Vec::new(), BTreeSet::new());
    source.under_load("CALL trade()", Duration::from_millis(50), || {
        for run in 1..=20 {
            let [different, missing, extra] = [100_000 + run, 200_000 + run, 300_000 + run];
            world.db.run(&format!("UPDATE orders SET body = 'planted' WHERE id = {different}; INSERT INTO orders (id) VALUES ({extra})"));
            source.db.run(&format!("INSERT INTO orders VALUES ({missing})"));
            let delete = format!("DELETE FROM orders WHERE id = {missing} RETURNING id");
            world.db.wait_for_rows(&delete, || vec![missing.to_string()]);
            planted.extend([("different", different), ("missing", missing), ("extra", extra)].map(|(kind, id)| format!("{kind} orders ({id})")));

            let is_repair = run % 5 == 0;
            let run_began = Instant::now();
            let (_, found) = world.verify_source(&source.url, if is_repair { &["--repair"] } else { &[] });
            seconds.push(run_began.elapsed().as_secs_f64());
            on_their_way.push(found["tables"][0]["on_their_way"].as_f64().unwrap());
            assert_eq!(differences(&found).into_iter().collect::<BTreeSet<_>>(), planted, "{found:#}");
            assert_eq!(gaps(&world.topic(&topic)), 3);
            planted.retain(|_| !is_repair);
        }
    });
    let pace = (heads() - first_heads) / began.elapsed().as_secs_f64();
    world.ok(&["topic", "set", &topic, &format!("{JUMP}.maxBackfillRecordsPerSecond=1000000")]);
    let sql = "SELECT count(*), sum(n), md5(string_agg(id || body, '' ORDER BY id)) FROM orders";
    world.db.wait_for_rows(sql, || source.db.rows(sql));
    report.row(&[
        ("Runs that found exactly what was planted", seconds.len().into()),
        ("Changes a second", figure(pace)),
        ("Rows on their way, median", figure(quantile(on_their_way, 0.5))),
        ("Seconds, median", figure(quantile(seconds, 0.5))),
    ]);
}
