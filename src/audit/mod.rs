//! `freshet verify --source`: compares the tables with the database that they mirror, and repairs them.
//!
//! Both sides change meanwhile, and neither is held still. So a difference must pass three tests:
//!
//! 1. `scan` reads both sides page by page, and keeps the keys whose rows were not alike.
//! 2. `confirm` reads each of those rows again, first from the index and then from the source.
//! 3. `transit` waits until the connector has sent all that the source had by then, and reads from Kafka whatever the
//!    index had not applied before the second step. A difference that such a change bears on is *on its way*.
//!
//! What is left has not changed on either side, and will not come right by itself. `repair` writes it.

mod alerts;
mod columns;
mod confirm;
mod findings;
mod likeness;
mod pairing;
mod repair;
mod report;
mod request;
mod scan;
mod sides;
mod sources;
mod survey;
mod transit;

use std::sync::Arc;

use self::findings::Findings;
use self::pairing::Pairing;
use self::repair::Repair;
pub use self::report::{Notice, Report, ShownDifference, TableReport};
pub use self::request::Request;
use self::sides::{Pace, Sides};
use self::survey::Survey;
use self::transit::Transit;
use crate::archive::{Archive, open_ledger};
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Result};
use crate::source::Source;
use crate::telemetry::now_ms;

pub fn verify(config: &Arc<Config>, request: &Request<'_>) -> Result<Report> {
    let budget = config.settings.budget;
    let mut index = Index::for_command(config);
    let archive = Archive::of(config, &open_ledger(config, &mut index)?)?;
    let mut source = Source::connect(&request.url)?;
    let description = source.describe()?;
    if request.repairs && description.is_replica {
        return Err(Error::usage(
            format!(
                "{} takes no writes, so it may be a replica whose rows are older than the index's",
                request.url
            ),
            "To repair, give the URL of the primary",
        ));
    }
    let at_start = index.read(|tx| tx.ledger().manifest(now_ms()))?;
    let Survey { mut pairings, mut report, kindred_topics, has_every_table } =
        index.read(|tx| Survey::of(tx, config, &at_start, &description, request))?;

    let findings = Findings::new(budget.batch)?;
    let mut sides = Sides {
        index: &mut index,
        source: &mut source,
        findings: &findings,
        pace: Pace::new(request, pairings.iter().map(Pairing::estimated_rows).sum()),
        budget,
        is_repairing: request.repairs,
    };
    report.try_each(&mut pairings, |pairing, table| scan::scan(pairing, &mut sides, table));
    // Every row that is read from here on reflects all the changes that this manifest lists as applied.
    let before_confirming = sides.index.read(|tx| tx.ledger().manifest(now_ms()))?;
    report.try_each(&mut pairings, |pairing, _| confirm::confirm(pairing, &mut sides));
    let read_ms = source.now_ms().unwrap_or_else(now_ms);
    let transit = Transit {
        config,
        manifest: &before_confirming,
        findings: &findings,
        kindred_topics: &kindred_topics,
    };
    transit.excuse(&pairings, &mut index, read_ms, request.settle, &mut report)?;
    pairings.retain(|pairing| report.tables[pairing.number].problem.is_none());
    for pairing in &pairings {
        report.tally(pairing, &findings, request.limit)?;
    }
    if request.repairs && (request.is_forced || !repair::refuse_deletes(&pairings, &mut report)) {
        let repair =
            Repair { config, archive: archive.as_ref(), manifest: &before_confirming, findings: &findings };
        repair.run(&pairings, &mut index, &mut report)?;
        // A row that a gap will bring was not judged, and may be wrong when it comes.
        pairings.retain(|pairing| {
            report.tables[pairing.number].problem.is_none()
                && !pairing.has_gap(&at_start)
                && !pairing.has_gap(&before_confirming)
        });
        alerts::clear_suspicions(&mut index, &pairings, &mut report)?;
        report.acknowledged_topics =
            alerts::acknowledge_losses(&mut index, &at_start, &pairings, has_every_table)?;
        if let Some(archive) = &archive {
            archive.publish_or_warn(&mut index)?;
        }
    }
    Ok(report)
}
