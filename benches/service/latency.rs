//! `latency`: from produce to readable at 5,000 events a second, with the contenders in turn.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::live::{Sink, stream};
use crate::meter::quantile;
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, repeat, scaled};
use crate::support::db::Backend;
use crate::support::kafka::config;
use crate::support::orders::Orders;
use crate::support::{World, wait_for};
use crate::tables::create_for_peer;
use crate::workload::{PARTITIONS, Workload, keys, mirror};

const RATE: usize = 5000;

#[derive(Clone, Copy)]
enum Contender {
    /// A consumer that stores nothing. No sink can be quicker.
    KafkaAlone,
    Freshet(Backend),
    Peer,
}

pub fn run(report: &mut Report) {
    let peer = has_peer().then(Peer::warm);
    let mut contenders = vec![Contender::KafkaAlone];
    contenders.extend(Backend::BOTH.map(Contender::Freshet));
    contenders.extend(has_peer().then_some(Contender::Peer));
    let rounds: Vec<Vec<Vec<f64>>> =
        repeat(|| contenders.iter().map(|contender| contender.measure(peer.as_ref())).collect());
    for (at, contender) in contenders.iter().enumerate() {
        let ms = |share, over_rounds| {
            let of_each = rounds.iter().map(|round| quantile(round[at].clone(), share));
            figure(1000.0 * quantile(of_each.collect(), over_rounds))
        };
        report.row(&[
            ("Contender", contender.name().into()),
            ("Median ms", ms(0.5, 0.5)),
            ("p99 ms", ms(0.99, 0.5)),
            ("Lowest p99", ms(0.99, 0.0)),
            ("Highest p99", ms(0.99, 1.0)),
        ]);
    }
}

impl Contender {
    fn name(self) -> String {
        match self {
            Self::KafkaAlone => "Kafka alone".into(),
            Self::Freshet(backend) => format!("Freshet, {backend:?}"),
            Self::Peer => "Peer, Postgres".into(),
        }
    }

    /// The probes' latencies in seconds, on a topic of its own.
    fn measure(self, peer: Option<&Peer>) -> Vec<f64> {
        let Workload { source, mut orders, .. } = Workload::new(keys() / 10, keys() as usize / 10);
        let probe_table = |world: &World, orders: &mut Orders| {
            world.wait_until_mirrored(orders);
            let latencies = probe(&source, orders, &world.db);
            world.wait_until_mirrored(orders);
            latencies
        };
        match self {
            Self::KafkaAlone => {
                let consumer = consumer_at_end(&source, &orders.topic);
                probe(&source, &mut orders, &consumer)
            }
            Self::Freshet(backend) => {
                let world = mirror(backend, &orders.topic);
                let _freshet = world.start();
                probe_table(&world, &mut orders)
            }
            Self::Peer => {
                let world = World::new(Backend::Postgres);
                create_for_peer(&world.db, "orders");
                let _sink = peer.unwrap().start(&world, &orders.topic, BEST);
                probe_table(&world, &mut orders)
            }
        }
    }
}

fn probe(source: &World, orders: &mut Orders, sink: &dyn Sink) -> Vec<f64> {
    let writer = source.kafka().writer();
    let mut send = |probes| stream(sink, orders, &writer, RATE, probes, |seen| seen == probes);
    let _warm_up = send(1000);
    send(scaled(3000).max(1000))
}

fn consumer_at_end(source: &World, topic: &str) -> BaseConsumer {
    let consumer: BaseConsumer = config(&source.kafka().brokers).set("group.id", "alone").create().unwrap();
    let mut list = TopicPartitionList::new();
    for (partition, end) in wait_for("the ends", || source.kafka().ends(topic, PARTITIONS)) {
        list.add_partition_offset(topic, partition, Offset::Offset(end)).unwrap();
    }
    consumer.assign(&list).unwrap();
    consumer
}

impl Sink for BaseConsumer {
    fn arrived(&self, ids: &[i64]) -> Vec<i64> {
        let id_of =
            |key: &[u8]| serde_json::from_slice::<serde_json::Value>(key).unwrap()["payload"]["id"].as_i64();
        let messages = std::iter::from_fn(|| self.poll(Duration::ZERO));
        messages.filter_map(|message| id_of(message.unwrap().key()?)).filter(|id| ids.contains(id)).collect()
    }
}
