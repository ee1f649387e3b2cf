//! Producing to, and administering, a real cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{wait_for, wait_until};

pub const TIMEOUT: Duration = Duration::from_secs(60);

const BRIEF: Duration = Duration::from_secs(5);

pub struct Kafka {
    pub brokers: String,
    /// Topics with this prefix are deleted at the end.
    prefix: String,
    admin: AdminClient<DefaultClientContext>,
}

pub struct Writer {
    pub producer: ThreadedProducer<DefaultProducerContext>,
    /// The timestamp of the records that follow. With `None`, it is the present time.
    pub timestamp_ms: Option<i64>,
    /// The partition of the records that follow. With `None`, their keys choose it.
    pub partition: Option<i32>,
}

impl Kafka {
    pub fn new(brokers: &str, prefix: &str) -> Self {
        Self { brokers: brokers.into(), prefix: prefix.into(), admin: config(brokers).create().unwrap() }
    }

    pub fn writer(&self) -> Writer {
        Writer::new(&self.brokers, &[])
    }

    /// A producer inside its first transaction.
    pub fn transactional_writer(&self) -> Writer {
        let writer = Writer::new(
            &self.brokers,
            &[("transactional.id", &self.prefix), ("transaction.timeout.ms", "300000")],
        );
        writer.producer.init_transactions(TIMEOUT).unwrap();
        writer.producer.begin_transaction().unwrap();
        writer
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let replicas = self.brokers.split(',').count().min(3) as i32;
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas));
        for (key, value) in settings {
            new = new.set(key, value);
        }
        wait_until("the topic to be created", || {
            block_on(self.admin.create_topics([&new], &AdminOptions::new())).is_ok_and(|done| done[0].is_ok())
        });
        self.wait_for_partition(topic, partitions - 1);
    }

    /// Creates topics of one partition each in one request, which is much faster than one by one.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub fn create_topics(&self, topics: &[&str]) {
        let new = |topic| NewTopic::new(topic, 1, TopicReplication::Fixed(-1));
        let new: Vec<NewTopic<'_>> = topics.iter().copied().map(new).collect();
        for created in block_on(self.admin.create_topics(&new, &patient())).unwrap() {
            created.unwrap();
        }
        wait_until("every topic to have a leader", || {
            let Ok(metadata) = self.admin.inner().fetch_metadata(None, BRIEF) else { return false };
            let led = metadata
                .topics()
                .iter()
                .filter(|topic| topic.partitions().iter().any(|first| first.leader() >= 0));
            let led: BTreeSet<&str> = led.map(|topic| topic.name()).collect();
            topics.iter().all(|topic| led.contains(topic))
        });
    }

    fn wait_for_partition(&self, topic: &str, partition: i32) {
        wait_for("a leader", || {
            // A client that knew an earlier topic of this name would go by what it remembers.
            let client: BaseConsumer = config(&self.brokers).create().unwrap();
            client.fetch_watermarks(topic, partition, Duration::from_millis(500)).ok()
        });
    }

    pub fn delete_topic(&self, topic: &str) {
        self.delete_topics(&[topic]);
    }

    pub fn delete_topics(&self, topics: &[&str]) {
        for deleted in block_on(self.admin.delete_topics(topics, &patient())).unwrap() {
            deleted.unwrap();
        }
        // The reply is the controller's, and the broker follows. A request that named a topic could create it.
        wait_until("the broker to forget the topics", || {
            let metadata = self.admin.inner().fetch_metadata(None, BRIEF);
            metadata.is_ok_and(|all| all.topics().iter().all(|topic| !topics.contains(&topic.name())))
        });
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let wanted = NewPartitions::new(topic, partitions as usize);
        wait_until("the new partitions", || {
            // The reply proves nothing: a broker may fail before it, and a repeated request is refused.
            let _ = block_on(self.admin.create_partitions([&wanted], &brief()));
            let metadata = self.admin.inner().fetch_metadata(Some(topic), BRIEF);
            metadata.is_ok_and(|metadata| metadata.topics()[0].partitions().len() == partitions as usize)
        });
    }

    /// Each value must be spelled as the broker shows it.
    pub fn configure_topic(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        for (key, value) in settings {
            change = change.set(key, value);
        }
        block_on(self.admin.alter_configs([&change], &patient())).unwrap().remove(0).unwrap();
        wait_for("the broker to have the settings", || {
            let described = block_on(self.admin.describe_configs([&change.specifier], &brief()));
            let shown = described.ok()?.pop()?.ok()?;
            let is_shown = |&(key, value): &(&str, &str)| {
                shown.get(key).is_some_and(|entry| entry.value.as_deref() == Some(value))
            };
            settings.iter().all(is_shown).then_some(())
        });
    }

    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(before)).unwrap();
        wait_until("the records to be deleted", || {
            // An admin client keeps asking the leader that it last knew, so each try needs a new client.
            let admin: AdminClient<_> = config(&self.brokers).create().unwrap();
            let done = block_on(admin.delete_records(&list, &brief()));
            done.is_ok_and(|done| done.elements().iter().all(|partition| partition.error().is_ok()))
        });
    }

    /// Each partition's end offset, or `None` if some partition gives no answer.
    pub fn ends(&self, topic: &str, partitions: i32) -> Option<BTreeMap<i32, i64>> {
        let end = |partition| {
            Some((partition, self.admin.inner().fetch_watermarks(topic, partition, BRIEF).ok()?.1))
        };
        (0..partitions).map(end).collect()
    }

    /// The first records of partition 0.
    pub fn records(&self, topic: &str, count: usize) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = config(&self.brokers).set("group.id", "reader").create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
        consumer.assign(&list).unwrap();
        let poll = || Some(consumer.poll(Duration::from_secs(1))?.ok()?.detach());
        (0..count).map(|_| wait_for("a record", poll)).collect()
    }

    /// The group's committed offset in partition 0.
    pub fn committed(&self, group: &str, topic: &str) -> Option<i64> {
        let consumer: BaseConsumer = config(&self.brokers).set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        consumer.committed_offsets(list, TIMEOUT).unwrap().elements()[0]
            .offset()
            .to_raw()
            .filter(|offset| *offset >= 0)
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let Ok(metadata) = self.admin.inner().fetch_metadata(None, Duration::from_secs(2)) else { return };
        let names = metadata.topics().iter().map(|topic| topic.name());
        let own: Vec<&str> = names.filter(|name| name.starts_with(&self.prefix)).collect();
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(10)));
        let _ = block_on(self.admin.delete_topics(&own, &options));
    }
}

fn brief() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(BRIEF)).operation_timeout(Some(BRIEF))
}

fn patient() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

pub fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("socket.nagle.disable", "true")
        .set_log_level(rdkafka::config::RDKafkaLogLevel::Emerg);
    config
}

impl Writer {
    pub fn new(brokers: &str, settings: &[(&str, &str)]) -> Self {
        let mut config = config(brokers);
        config.set("partitioner", "murmur2_random");
        config.set("compression.type", "zstd");
        config.set("enable.idempotence", "true");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        Self { producer: config.create().unwrap(), timestamp_ms: None, partition: None }
    }

    pub fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) {
        self.send_bytes(topic, key.as_bytes(), value);
    }

    pub fn send_bytes(&self, topic: &str, key: &[u8], value: Option<&[u8]>) {
        let mut record = BaseRecord::<[u8], [u8]>::to(topic).key(key);
        record.payload = value;
        record.timestamp = self.timestamp_ms;
        record.partition = self.partition;
        self.send_record(record);
    }

    /// Sends a record as it is, and waits while the producer's queue is full.
    pub fn send_record(&self, mut record: BaseRecord<'_, [u8], [u8]>) {
        while let Err((error, unsent)) = self.producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            std::thread::sleep(Duration::from_millis(2));
            record = unsent;
        }
    }

    pub fn flush(&self) {
        self.producer.flush(TIMEOUT).unwrap();
    }
}
