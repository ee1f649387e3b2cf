//! `freshet demo`: an outage, a jump and a backfill through the real pipeline, beside reading in order. Then
//! whole transactions, beside topics that go one by one.

mod bank;
mod shop;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tempfile::TempDir;

use self::bank::Bank;
use self::shop::Shop;
use crate::config::Config;
use crate::controller::Controller;
use crate::index::Index;
use crate::kafka::{Clients, Feeder, InProcessCluster};
use crate::model::{Error, Result, Value};
use crate::pipeline::Shared;
use crate::status::PartitionStatus;

const PARTITIONS: i32 = 8;
const FIRST_ORDERS: u64 = 10_000;
/// Fewer changes than this get no progress bar and no flush.
const MANY: u64 = 1000;
const BURST: u64 = 80_000;
const JUMP: &str = "realtime.segment.offsetAutoReset";
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Demo {
    properties: Vec<String>,
    topic: String,
    bank_topics: bank::Topics,
    clients: Clients,
    feeder: Feeder,
    dir: TempDir,
    shop: Shop,
    say: fn(&str),
    /// `None` with real Kafka. It is dropped after its clients.
    cluster: Option<InProcessCluster>,
}

/// How a controller recovered from a backlog. Times are in seconds from when its lanes began to read.
struct Recovery {
    /// When a new order could be read.
    fresh: f64,
    /// When the whole backlog was applied.
    complete: f64,
    jumps: u64,
}

impl Demo {
    pub fn new(brokers: Option<&str>, user_properties: &[String], say: fn(&str)) -> Result<Self> {
        let topic = match brokers {
            Some(_) => format!("freshet-demo-{:08x}.orders", fastrand::u32(..)),
            None => "shop.public.orders".to_owned(),
        };
        let control = format!("{topic}.control");
        let bank_topics = bank::Topics::beside(&topic);
        let topics = [
            (topic.as_str(), PARTITIONS),
            (&bank_topics.checking, 3),
            (&bank_topics.savings, 3),
            (&bank_topics.transactions, 1),
        ];
        let (broker_list, cluster) = match brokers {
            Some(brokers) => (brokers.to_owned(), None),
            None => {
                let cluster = InProcessCluster::start(&[&topics[..], &[(&control, 1)]].concat())?;
                (cluster.brokers(), Some(cluster))
            }
        };
        let mut properties = user_properties.to_vec();
        properties.extend([
            format!("stream.kafka.broker.list={broker_list}"),
            format!("stream.kafka.topic.name={topic}"),
            format!("control.topic={control}"),
            "table.name=orders".into(),
            "tables.orders.index.by_customer=customer_id".into(),
            "table.column.total.type=decimal".into(),
        ]);
        if cluster.is_some() {
            // The in-process cluster has no topic configuration to ask about, and is slow to form a classic group.
            properties.extend([
                format!("{JUMP}.retentionHeadroomSeconds=0"),
                "stream.kafka.consumer.prop.group.protocol=consumer".into(),
            ]);
        }
        let clients = Clients::new(&Config::load(None, &properties)?.settings.kafka)?;
        match brokers {
            Some(brokers) => {
                clients.cluster()?.topics()?;
                topics.iter().try_for_each(|(name, partitions)| clients.create_topic(name, *partitions))?;
                say(&format!("Using Kafka at {brokers}, topic {topic}, and SQLite."));
            }
            None => say(
                "Using librdkafka's in-process mock cluster, which is not real Kafka (see --brokers), and SQLite.",
            ),
        }
        let dir = TempDir::new()
            .map_err(|error| Error::outage(error, "Set TMPDIR to a folder that can be written"))?;
        Ok(Self {
            cluster,
            properties,
            topic,
            bank_topics,
            feeder: clients.feeder()?,
            clients,
            dir,
            shop: Shop::new(),
            say,
        })
    }

    pub fn tell(&mut self, changes: u32) -> Result<()> {
        let say = self.say;
        say(&format!("\n1. A shop takes {} orders, and Freshet mirrors them.", HumanCount(FIRST_ORDERS)));
        self.produce(FIRST_ORDERS, Shop::place)?;
        for index in ["jumping", "in-order"] {
            Controller::new(&Shared::new(self.config(index, &[])?))?.run(None, true, &|| false)?;
        }

        say(&format!("2. Freshet is down while {} changes pile up.", HumanCount(changes.into())));
        self.produce(changes.into(), Shop::change)?;

        say(
            "3. Freshet comes back and reads in order, as any other sink would. A new order comes in as it starts.",
        );
        let in_order = self.recover("in-order", &[])?;
        say("4. The same again, with jumping on. It serves the new order at once, and backfills the rest.");
        let jumping =
            self.recover("jumping", &[format!("{JUMP}.enable=true"), format!("{JUMP}.offsetThreshold=50")])?;

        say(&format!(
            "\n   {:<10} {:>22} {:>16} {:>7}",
            "", "a new order is visible", "table complete", "jumps"
        ));
        for (name, Recovery { fresh, complete, jumps }) in [("in order", in_order), ("jumping", jumping)] {
            say(&format!("   {name:<10} {fresh:>20.2} s {complete:>14.2} s {jumps:>7}"));
        }
        say(&format!(
            "\n5. Both tables equal the shop's own, row for row: {} orders.",
            HumanCount(self.shop.rows().count() as u64)
        ));
        self.look_up()?;
        self.audit_bank()
    }

    fn audit_bank(&self) -> Result<()> {
        let say = self.say;
        say(&format!(
            "\n7. A bank makes {} transfers between two tables. After each, a reader adds up the mirror's balances.\n",
            HumanCount(bank::TRANSFERS)
        ));
        let bank::Topics { checking, savings, transactions } = &self.bank_topics;
        let apart = [format!("stream.kafka.topic.name={checking},{savings}"), "table.name={table}".into()];
        let whole = [&apart[..], &[format!("stream.kafka.transaction.topic={transactions}")]].concat();
        let configs = [self.config("apart", &apart)?, self.config("whole", &whole)?];
        let mut bank = Bank::open(&self.bank_topics, &self.feeder)?;
        let wrong = while_running(&configs.clone().map(Shared::new), || bank.count_wrong_totals(&configs))?;
        for (name, wrong) in ["topic by topic", "whole transactions"].into_iter().zip(wrong) {
            say(&format!("   {name:<20} {wrong:>4} totals were wrong"));
        }
        Ok(())
    }

    /// Each start uses a new consumer group, which is safe because reading resumes from the ledger.
    fn config(&self, index: &str, more: &[String]) -> Result<Arc<Config>> {
        let own = [
            format!("index.url=sqlite:{}", self.dir.path().join(index).display()),
            format!("segment.store={}", self.dir.path().join("segments").display()),
            format!("stream.kafka.group.id=freshet-demo-{:08x}", fastrand::u32(..)),
        ];
        Config::load(None, &[&self.properties, &own[..], more].concat()).map(Arc::new)
    }

    fn produce(&mut self, count: u64, mut next: impl FnMut(&mut Shop) -> shop::Message) -> Result<()> {
        let progress = progress_bar("producing", count);
        for _ in 0..count {
            let message = next(&mut self.shop);
            self.feeder.send(&self.topic, &message.key, &message.value)?;
            progress.inc(1);
        }
        progress.finish_and_clear();
        // A flush takes a tenth of a second however little there is, which would spoil the timings.
        if count >= MANY { self.feeder.flush() } else { Ok(()) }
    }

    /// Starts a controller on a backlog, places an order once its lanes are reading, and times both
    /// that order and the whole table.
    fn recover(&mut self, index: &str, more: &[String]) -> Result<Recovery> {
        let shared = Shared::new(self.config(index, more)?);
        let mut reader = Index::for_command(&shared.config);
        let recovery = while_running(std::slice::from_ref(&shared), || self.watch(&shared, &mut reader))?;
        let rows = reader
            .read(|tx| tx.query("SELECT id, customer_id, status, total FROM orders ORDER BY id", &[]))?;
        if !rows.iter().map(Vec::as_slice).eq(self.shop.rows()) {
            return Err(Error::conflict(
                format!("the {index} table differs from the shop's"),
                "Report this as a bug",
            ));
        }
        Ok(recovery)
    }

    fn watch(&mut self, shared: &Shared, reader: &mut Index) -> Result<Recovery> {
        let progress = progress_bar("applying", 0);
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        // When the new order was placed, and its id.
        let mut order = None;
        let mut fresh = None;
        while Instant::now() < deadline {
            let topics = shared.status().topics;
            let partitions = topics.iter().flat_map(|topic| &topic.partitions);
            let left = partitions.map(PartitionStatus::offsets_left).sum::<i64>() as u64;
            progress.set_length(progress.length().unwrap_or(0).max(left));
            progress.set_position(progress.length().unwrap_or(0) - left);
            match order {
                None if shared.view(|view| view.is_reading()) => {
                    order = Some((Instant::now(), self.shop.next_id));
                    self.produce(1, Shop::place)?;
                }
                None => {}
                Some((began, id)) => {
                    if fresh.is_none()
                        && !reader
                            .read(|tx| tx.query("SELECT 1 FROM orders WHERE id = $1", &[id.into()]))?
                            .is_empty()
                    {
                        fresh = Some(began.elapsed().as_secs_f64());
                    }
                    if left == 0
                        && let Some(fresh) = fresh
                    {
                        progress.finish_and_clear();
                        let jumps = shared.status().topics.iter().map(|topic| topic.jumps).sum();
                        return Ok(Recovery { fresh, complete: began.elapsed().as_secs_f64(), jumps });
                    }
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(shared.view(|view| view.failure()).unwrap_or_else(|| {
            Error::outage("the demo did not catch up", "Run it with --log-level info to see why")
        }))
    }

    fn look_up(&self) -> Result<()> {
        let customer = self.shop.rows().next().and_then(|row| row[1].as_int()).unwrap_or_default();
        let query = format!("SELECT id, status, total FROM orders WHERE customer_id = {customer} LIMIT 3");
        let mut reader = Index::new(&self.config("jumping", &[])?.settings.index_url, None);
        let (rows, plan) = reader.read(|tx| {
            Ok((tx.query(&query, &[])?, tx.query(&format!("EXPLAIN QUERY PLAN {query}"), &[])?))
        })?;
        let text = |value: &Value<'_>| {
            value.as_text().map_or_else(|| value.as_int().unwrap_or_default().to_string(), String::from)
        };
        (self.say)(&format!("6. A lookup by the secondary index:\n\n   {query}"));
        for step in &plan {
            (self.say)(&format!("   -- {}", text(&step[3])));
        }
        for row in &rows {
            (self.say)(&format!("   {:>8}  {:<8} {:>8}", text(&row[0]), text(&row[1]), text(&row[2])));
        }
        Ok(())
    }

    /// Keeps the shop open while `run` serves it, with a burst every minute that makes it jump.
    pub fn keep_running(&mut self, run: impl FnOnce(Arc<Config>) -> Result<()> + Send) -> Result<()> {
        let slowly =
            ["enable=true", "offsetThreshold=2000", "cooldownSeconds=0", "maxBackfillRecordsPerSecond=2500"];
        let config = self.config("jumping", &slowly.map(|property| format!("{JUMP}.{property}")))?;
        let page = config
            .settings
            .http_listen
            .as_ref()
            .map(|address| format!("; the status page is at http://{address}/"));
        (self.say)(&format!("\nThe shop stays open{}. Ctrl-C ends the demo.", page.unwrap_or_default()));
        self.produce(BURST, Shop::change)?;
        let mut writer = Index::for_command(&config);
        std::thread::scope(|scope| {
            let controller = scope.spawn(|| run(config));
            let mut outcome = Ok(());
            for tick in (1..).take_while(|_| !controller.is_finished()) {
                // Holding the index's write lock during the burst stalls the controller, as an outage would.
                let produced = match tick % 600 {
                    0 => writer.transact(|_| {
                        self.produce(BURST, Shop::change)?;
                        std::thread::sleep(Duration::from_secs(2));
                        Ok(())
                    }),
                    _ => self.produce(20, Shop::change),
                };
                outcome = outcome.and(produced);
                std::thread::sleep(Duration::from_millis(100));
            }
            controller.join().unwrap_or(Ok(())).and(outcome)
        })
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if self.cluster.is_none() {
            let bank::Topics { checking, savings, transactions } = &self.bank_topics;
            let control = format!("{}.control", self.topic);
            self.clients.delete_topics(&[&self.topic, &control, checking, savings, transactions]);
        }
    }
}

/// Runs a controller for each of these until `work` returns. A controller's error comes before that of `work`.
fn while_running<T>(controllers: &[Arc<Shared>], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_over = AtomicBool::new(false);
    let run = |shared| Controller::new(shared)?.run(None, false, &|| is_over.load(Ordering::Relaxed));
    std::thread::scope(|scope| {
        let threads: Vec<_> = controllers.iter().map(|shared| scope.spawn(move || run(shared))).collect();
        let result = work();
        is_over.store(true, Ordering::Relaxed);
        for thread in threads {
            thread.join().unwrap_or(Ok(()))?;
        }
        result
    })
}

fn progress_bar(what: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("   {msg} {bar:40} {human_pos}/{human_len}")
        .unwrap_or(ProgressStyle::default_bar());
    if (1..MANY).contains(&length) {
        ProgressBar::hidden()
    } else {
        ProgressBar::new(length).with_style(style).with_message(what)
    }
}
