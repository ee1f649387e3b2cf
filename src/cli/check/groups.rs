//! The part of `freshet check` that refuses what whole transactions cannot work with.

use crate::config::{Config, TopicSettings};
use crate::decode::{Decoder, Registry};
use crate::kafka::Clients;
use crate::model::{Error, Evidence, Mark, OffsetRange, Result, TopicNumber};
use crate::policy::cut::Fault;

/// This many of each partition's last offsets are read. Only the newest record says what the connector sends today.
const SAMPLED_RECORDS: i64 = 20;
const SAMPLED_PARTITIONS: i32 = 4;

/// Checks one topic of the group whose transaction topic is `leader`, or `leader` itself. Returns how the topic will be
/// applied, in words for the report.
pub fn check_member(
    config: &Config,
    clients: &Clients,
    topic: &str,
    partitions: i32,
    settings: &TopicSettings,
    leader: &str,
) -> Result<String> {
    settings.check_may_be_grouped()?;
    if clients.is_compacted(topic)? {
        return Err(Error::conflict(
            "it is compacted, which takes changes out of their transactions",
            "Set its cleanup.policy to delete",
        ));
    }
    let has_watermarks = match newest_mark(config, clients, topic, partitions, settings)? {
        Some(Mark::Change(part)) if part.evidence == Evidence::Renumbered => {
            return Err(Error { remedy: "Upgrade it".into(), ..Fault::Renumbering.explain(leader) });
        }
        Some(Mark::Unmarked) => {
            return Err(Error::conflict(
                "its newest change does not say which transaction it is of",
                "For Debezium, set provide.transaction.metadata=true and flatten no change. For TiCDC, set \
                 enable-tidb-extension=true. Then check again after the next change",
            ));
        }
        Some(Mark::Change(part)) => part.evidence == Evidence::Watermarks,
        Some(Mark::Watermark(_)) => true,
        _ => false,
    };
    if topic == leader && partitions > 1 && !has_watermarks {
        return Err(Fault::ScatteredEnds.explain(leader));
    }
    Ok(format!("in whole transactions, by {}", if has_watermarks { "TiCDC's watermarks" } else { leader }))
}

/// The mark of the topic's newest change or watermark.
fn newest_mark(
    config: &Config,
    clients: &Clients,
    topic: &str,
    partitions: i32,
    settings: &TopicSettings,
) -> Result<Option<Mark>> {
    let mut fetcher = clients.small_fetcher()?;
    let registry = Registry::for_command(config.settings.registry.as_ref())?;
    let mut decoder = Decoder::new(topic, TopicNumber::NONE, &settings.table, Vec::new(), &registry);
    let mut newest = None;
    let mut newest_ms = None;
    for partition in 0..partitions.min(SAMPLED_PARTITIONS) {
        let extent = fetcher.extent(topic, partition)?;
        let last = OffsetRange::new(extent.from.max(extent.to - SAMPLED_RECORDS), extent.to);
        fetcher.read(topic, partition, last, |record| {
            let mark = decoder.mark(record);
            let is_telling =
                matches!(mark, Mark::Change(_) | Mark::Unmarked | Mark::Watermark(_) | Mark::Snapshot(_));
            if is_telling && record.timestamp_ms >= newest_ms {
                newest = Some(mark);
                newest_ms = record.timestamp_ms;
            }
            Ok(true)
        })?;
    }
    Ok(newest)
}
