//! A run on a real source through Debezium, with filters, masks, soft deletes, a history and a search index.

mod compare;
mod faults;
mod readers;
mod resent;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::compare::compare;
use self::faults::Shop;
use self::source::Source;
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::plan::Plan;
use crate::proxy::Link;
use crate::support::db::Db;
use crate::support::search::{Search, Server};
use crate::support::services::Private;
use crate::support::{SetOnDrop, wait_until};
use crate::verdict::Verdict;
use crate::{schedule, scrape};

const PROPERTIES: [&str; 5] = [
    "tables.customers.history=true",
    "tables.customers.column.email.mask=last(4)",
    "tables.orders.deletes=soft",
    "tables.visits.filter=region = 'eu'",
    // No fault holds a request for as long.
    "search.late.request.time=30s",
];
const DOCUMENTS: &str = "search.table=orders
    search.columns=id,total,revision
    search.parent.customer.table=customers
    search.parent.customer.on=customer_id
    search.parent.customer.columns=name
    search.children.lines.table=lines
    search.children.lines.on=order_id";
/// How long the mirror gets to equal its source, once that has stopped changing.
const PATIENCE: Duration = Duration::from_secs(120);

/// What the shop needs besides the cluster.
pub struct Servers {
    source: Private,
    search: Private,
}

impl Servers {
    pub fn start() -> Self {
        Self { source: Private::postgres(), search: Private::search("") }
    }
}

pub fn run(cluster: &Cluster, servers: &Servers, plan: &Plan) -> Verdict {
    let mut world = plan.world(cluster);
    world.properties.extend(PROPERTIES.map(String::from));
    if plan.scene.has_whole_transactions {
        world.set(format!("stream.kafka.transaction.topic={}.transaction", world.name));
    }
    let source = Source::start(servers.source.address(), &world, plan.scene.has_whole_transactions);
    let search_url = servers.search.address();
    let search = Search::describe(&mut world, &Server::at(search_url.clone()), DOCUMENTS);
    let search_link = Arc::new(Link::default());
    let search_port = search_link.serve(search_url.rsplit(':').next().unwrap().parse().unwrap());
    world.set(format!("search.url=http://127.0.0.1:{search_port}"));
    let config = world.config.clone().unwrap();
    std::fs::create_dir(config.join("topics")).unwrap();

    let fleet = Fleet::start(cluster, &world, plan);
    let shop = Shop {
        fleet: &fleet,
        source: &source,
        search_server: &servers.search,
        search_link,
        name: &world.name,
        config,
        new_indexes: Mutex::default(),
    };
    Verdict::of(plan, &fleet, |verdict| play(plan, &shop, &search, verdict))
}

fn play(plan: &Plan, shop: &Shop<'_>, search: &Search, verdict: &mut Verdict) {
    let Shop { fleet, source, .. } = *shop;
    let is_whole = plan.scene.has_whole_transactions;
    let index = Db::at(&fleet.index_url);
    let truth = Db::at(&source.url);
    wait_until("the snapshot to be mirrored", || {
        std::thread::sleep(Duration::from_millis(300));
        compare(&index, search, &truth, &[]).is_ok()
    });

    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let running = SetOnDrop(is_over);
        scope.spawn(|| source.keep_changing(plan.seed, is_over));
        let scraper = scope.spawn(|| scrape::keep_scraping(fleet, is_over));
        let mut readers = vec![("search", scope.spawn(|| readers::documents(search, is_over)))];
        if is_whole {
            readers.push((
                "transactions",
                scope.spawn(|| readers::whole_transactions(&fleet.index_url, &source.url, is_over)),
            ));
            readers.push(("wait", scope.spawn(|| readers::waits(fleet, &source.url, search, is_over))));
        }
        let round = || crate::faults::common(plan, fleet).into_iter().chain(shop.faults(is_whole)).collect();
        let burst = |random: &mut fastrand::Rng| source.burst.store(random.u64(..300), Relaxed);
        verdict.count("faults", schedule::inflict(plan, fleet, round, burst));
        drop(running);
        for (name, reader) in readers {
            verdict.add(name, reader.join().unwrap());
        }
        scrape::check_memory(&scraper.join().unwrap(), verdict);
    });

    // Only whole transactions leave out what Kafka has twice.
    let customers = format!("{}.public.customers", shop.name);
    let resent = || if is_whole { Vec::new() } else { resent::customers(&fleet.cluster.direct, &customers) };
    let began = Instant::now();
    while compare(&index, search, &truth, &resent()).is_err() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_secs(1));
    }
    for name in shop.new_indexes.lock().iter() {
        wait_until("the secondary index that a reload has asked for", || index.has_index(name));
    }
    verdict.require_success(fleet, &["wait"]);
    verdict.require_success(fleet, &["verify"]);
    verdict.require_success(fleet, &["status", "--check"]);
    verdict.require_clean_stop(fleet);
    let resent = resent();
    verdict.count("resent changes in the history", resent.len() as u64);
    match compare(&index, search, &truth, &resent) {
        Ok(equal) => verdict.count("rows and documents equal to the source's", equal),
        Err(difference) => verdict.violations.push(format!("convergence: {difference}")),
    }
}
