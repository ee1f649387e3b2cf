//! Search indexes on one OpenSearch node: against ready-made requests, behind a backlog or a parent, and what the outbox costs.

use std::time::Instant;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::live::{Sink, stream};
use crate::meter::{Run, catch_up, cost, quantile, server_cpu_seconds};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::messages::envelope;
use crate::support::orders::{Change, Orders};
use crate::support::search::{Search, Server};
use crate::workload::{Workload, bulk_writer, keys, mirror};

/// As many as Freshet sends at once.
const CONNECTIONS: usize = 2;
const REQUEST_DOCUMENTS: usize = 2000;
const PROBES: usize = 50;

fn workloads() -> impl Iterator<Item = (&'static str, Workload)> {
    let unique = Workload::unique as fn() -> Workload;
    [("unique", unique), ("churn", Workload::churn)].into_iter().map(|(name, make)| (name, make()))
}

fn followed(backend: Backend, orders: &Orders, properties: &str) -> (World, Search) {
    let mut world = mirror(backend, &orders.topic);
    let search =
        Search::describe(&mut world, &Server::shared(), &format!("search.table=orders\n{properties}"));
    (world, search)
}

fn check(search: &Search, orders: &Orders) {
    let query = json!({"size": 0, "track_total_hits": true, "aggs": {"seq": {"sum": {"field": "seq"}}}});
    let found = search.server.ok("POST", &format!("{}/_search", search.name), query);
    assert_eq!(found["hits"]["total"]["value"], orders.rows.len());
    assert_eq!(found["aggregations"]["seq"]["value"], orders.rows.values().sum::<i64>() as f64);
}

/// `search-throughput`: from Kafka to searchable, against one document for each event that is sent ready-made.
pub fn throughput(report: &mut Report) {
    for (name, workload) in workloads() {
        let orders = &workload.orders;
        let requests = ready_made(orders);
        let mut mappings = Value::Null;
        let mut run = |backend| {
            let (world, search) = followed(backend, orders, "");
            let run = catch_up(&world);
            check(&search, orders);
            mappings = search.server.ok("GET", &format!("{}/_mapping", search.name), Value::Null)
                [search.shown()]
            .take();
            (run, send_ready_made(&requests, &mappings, orders))
        };
        for backend in Backend::BOTH {
            let (runs, ceilings): (Vec<Run>, Vec<f64>) = repeat(|| run(backend)).into_iter().unzip();
            let (run, ceiling) = (Run::median(runs.into_iter()), quantile(ceilings, 0.5));
            report.row(&[
                ("Workload", name.into()),
                ("Index", format!("{backend:?}").into()),
                ("Events/s", figure(workload.events() / run.seconds)),
                ("Ready-made", figure(workload.events() / ceiling)),
                ("% of that", figure(100.0 * ceiling / run.seconds)),
                ("Peak MiB", figure(run.peak_mib)),
            ]);
        }
    }
}

/// For each connection its requests. A key's changes all take the same one.
fn ready_made(orders: &Orders) -> Vec<Vec<String>> {
    let lines = |&Change { id, seq, op, .. }: &Change| {
        let target = json!({"_id": id.to_string(), "version": seq, "version_type": "external"});
        if op == 'd' {
            return format!("{}\n", json!({"delete": target}));
        }
        let order = orders.order(id, seq);
        let due = chrono::DateTime::from_timestamp(order.due_days * 86_400, 0).unwrap().date_naive();
        let updated_at = chrono::DateTime::from_timestamp_micros(order.updated_micros).unwrap().naive_utc();
        let document = json!({"id": id, "seq": seq, "customer_id": order.customer_id, "status": order.status,
            "total": format!("{}.{:02}", order.cents / 100, order.cents % 100), "weight": order.weight,
            "is_gift": order.is_gift, "note": order.note, "due": format!("{due:?}"), "updated_at": format!("{updated_at:?}")});
        format!("{}\n{document}\n", json!({"index": target}))
    };
    let requests = |connection: usize| {
        let own = orders.history.iter().filter(|change| change.id as usize % CONNECTIONS == connection);
        own.chunks(REQUEST_DOCUMENTS).into_iter().map(|changes| changes.map(lines).collect()).collect()
    };
    (0..CONNECTIONS).map(requests).collect()
}

/// Returns the seconds. The index has Freshet's mapping, and the server's own refresh of once a second.
fn send_ready_made(requests: &[Vec<String>], mappings: &Value, orders: &Orders) -> f64 {
    let search = Search { server: Server::shared(), name: format!("ready{:08x}", fastrand::u32(..)) };
    let Search { server, name } = &search;
    let definition = json!({"mappings": mappings["mappings"], "settings": {"refresh_interval": "1s"}, "aliases": {name: {}}});
    server.ok("PUT", &format!("freshet.{name}.0"), definition);
    let began = Instant::now();
    std::thread::scope(|scope| {
        for own in requests {
            scope.spawn(move || {
                for body in own {
                    assert!(
                        server.send("POST", &format!("{name}/_bulk"), body).1.contains(r#""errors":false"#)
                    );
                }
            });
        }
    });
    server.ok("POST", &format!("{name}/_refresh"), Value::Null);
    let seconds = began.elapsed().as_secs_f64();
    check(&search, orders);
    seconds
}

impl Sink for Search {
    fn arrived(&self, ids: &[i64]) -> Vec<i64> {
        let found = self.try_find(&json!({"terms": {"id": ids}})).unwrap_or_default();
        found.keys().map(|id| id.parse().unwrap()).collect()
    }
}

/// `search-fresh`: how soon new changes are searchable, with a backlog of a million in Kafka and jumping on.
pub fn fresh(report: &mut Report) {
    for backend in Backend::BOTH {
        let Workload { source, mut orders, .. } = Workload::new(keys(), keys() as usize);
        let (mut world, search) = followed(backend, &orders, "");
        catch_up(&world);
        world.set_jump(&["enable=true", "offsetThreshold=10000", "cooldownSeconds=1"]);
        orders.churn(&bulk_writer(&source), scaled(1_000_000), keys());
        let writer = world.kafka().writer();
        orders.churn(&writer, 100, keys());
        let freshet = world.start();
        freshet.wait_for_log("claimed");
        let began = Instant::now();
        let latencies =
            stream(&search, &mut orders, &writer, 400, usize::MAX, |_| began.elapsed().as_secs() >= 15);
        freshet.terminate();
        catch_up(&world);
        check(&search, &orders);
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Searchable after, s", figure(quantile(latencies[..PROBES].to_vec(), 1.0))),
            ("Median meanwhile", figure(quantile(latencies.clone(), 0.5))),
            ("p99", figure(quantile(latencies, 0.99))),
        ]);
    }
}

/// `search-parent`: how soon new changes are searchable while a parent's change reaches a million dependants.
pub fn parent(report: &mut Report) {
    // Six orders in seven are no gift, and so have the same parent.
    const KINDS: &str = "search.parent.kind.table=kinds\nsearch.parent.kind.on=is_gift";
    let rows = scaled(1_170_000);
    for backend in Backend::BOTH {
        let Workload { source, mut orders, .. } = Workload::new(rows as i64, rows);
        let (writer, topic) = (source.kafka().writer(), orders.topic.clone());
        let name_parent = |name: &str| {
            let line = envelope("u", "kinds", json!({"id": false, "name": name}), 0);
            let (key, value) = line.split_once('\t').unwrap();
            writer.send(&topic, key, Some(value.as_bytes()));
            writer.flush();
        };
        name_parent("before");
        let (world, search) = followed(backend, &orders, KINDS);
        catch_up(&world);
        let count = |name: &str| search.count(json!({"match": {"kind.name": name}})).unwrap();
        let dependants = count("before");
        let freshet = world.start();
        freshet.wait_for_log("claimed");
        name_parent("after");
        let began = Instant::now();
        let mut ticks = 0;
        let latencies = stream(&search, &mut orders, &writer, 200, usize::MAX, |_| {
            ticks += 1;
            ticks % 100 == 0 && count("before") == 0
        });
        let seconds = began.elapsed().as_secs_f64();
        let peak_mib = cost(&freshet).unwrap().peak_mib;
        freshet.terminate();
        catch_up(&world);
        check(&search, &orders);
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Dependants", figure(dependants as f64)),
            ("All searchable after, s", figure(seconds)),
            ("Other changes meanwhile, median", figure(quantile(latencies.clone(), 0.5))),
            ("p99", figure(quantile(latencies, 0.99))),
            ("Peak MiB", figure(peak_mib)),
        ]);
    }
}

/// `search-outbox`: PostgreSQL's CPU for `churn` with and without an outbox to fill, and then for following it.
pub fn outbox(report: &mut Report) {
    let Workload { source, mut orders, .. } = Workload::new(keys(), keys() as usize);
    let plain = mirror(Backend::Postgres, &orders.topic);
    let kinds = [("All columns", ""), ("Three columns", "search.columns=id,seq,note")];
    let mut watched =
        kinds.map(|(name, properties)| (name, followed(Backend::Postgres, &orders, properties), Vec::new()));
    plain.catch_up();
    for (_, (world, _), _) in &watched {
        catch_up(world);
    }
    let cpu_seconds = |world: &World| {
        let before = server_cpu_seconds(&world.db);
        catch_up(world);
        server_cpu_seconds(&world.db) - before
    };
    repeat(|| {
        orders.churn(&bulk_writer(&source), scaled(750_000), keys());
        let alone = cpu_seconds(&plain);
        for (_, (world, search), ratios) in &mut watched {
            // Without its properties no controller follows it, and the tables still fill its outbox.
            let config = world.config.take();
            let filling = cpu_seconds(world);
            world.config = config;
            ratios.push((filling / alone - 1.0, cpu_seconds(world) / alone));
            check(search, &orders);
        }
    });
    for (name, _, ratios) in watched {
        let (filling, following): (Vec<f64>, Vec<f64>) = ratios.into_iter().unzip();
        report.row(&[
            ("Documents hold", name.into()),
            ("Filling the outbox, % more CPU", figure(100.0 * quantile(filling, 0.5))),
            ("Reading documents and emptying it", figure(100.0 * quantile(following, 0.5))),
        ]);
    }
}
