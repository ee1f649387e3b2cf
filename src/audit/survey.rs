//! Finds each table's source tables, and whatever can be said without reading a row.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::columns;
use super::pairing::{Pairing, Part};
use super::report::{Notice, Report, TableReport};
use super::request::Request;
use super::sources::Sources;
use crate::config::{Config, TableSettings};
use crate::index::Transaction;
use crate::model::{Error, Origin, Result, Suspicion, SuspicionKind, table_command};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::source::{Description, SourceTable};

pub struct Survey {
    /// The tables that can be compared.
    pub pairings: Vec<Pairing>,
    pub report: Report,
    /// Every topic that brings changes from this source, whether it is compared or not.
    pub kindred_topics: BTreeSet<String>,
    /// Whether some topic has brought each of the source's tables that has rows.
    pub has_every_table: bool,
}

impl Survey {
    pub fn of(
        tx: &mut Transaction<'_>,
        config: &Config,
        whole: &Manifest,
        source: &Description,
        request: &Request<'_>,
    ) -> Result<Self> {
        whole.check_topic(request.topic)?;
        let all = Sources::of_each(&whole.tables, source);
        let found = || all.iter().flat_map(|sources| &sources.found);
        let brought: BTreeSet<String> = found().map(|(_, table)| table.path()).collect();
        let others =
            source.tables.iter().filter(|table| table.expects_topic && !brought.contains(&table.path()));
        let others: Vec<String> = others.map(SourceTable::to_string).sorted().collect();
        let mut survey = Self {
            pairings: Vec::new(),
            report: Report { source: request.url.to_string(), ..Report::default() },
            kindred_topics: found().map(|(origin, _)| origin.topic.clone()).collect(),
            has_every_table: others.is_empty(),
        };
        for sources in &all {
            if request.topic.is_none_or(|topic| sources.table.topics().any(|own| own == topic)) {
                let topic = sources.table.topics().next().unwrap_or_default();
                survey.add_table(tx, whole, sources, &config.topic_in(whole, topic).table)?;
            }
        }
        if survey.report.tables.iter().all(|table| table.sources.is_empty()) {
            return Err(Error::conflict(
                format!("{} has none of the tables that the topics name", request.url),
                "Check the URL's database, and that its user may see the tables. `freshet table list --json` has their names",
            ));
        }
        survey.report.warnings.extend(source.hazards.iter().map(Notice::of));
        if request.topic.is_none() {
            survey.report.tables_without_topic = others;
        }
        Ok(survey)
    }

    fn add_table(
        &mut self,
        tx: &mut Transaction<'_>,
        whole: &Manifest,
        sources: &Sources<'_>,
        settings: &TableSettings,
    ) -> Result<()> {
        let table = sources.table;
        let mut parts = sources.parts();
        let mut report = TableReport {
            name: table.name.clone(),
            sources: parts.iter().map(|part| part.source.to_string()).collect(),
            ..TableReport::default()
        };
        let excluded = parts.extract_if(.., |part| !settings.keeps_table(&part.origin)).count();
        if parts.is_empty()
            && (excluded > 0 || sources.unseen.iter().any(|origin| !settings.keeps_table(origin)))
        {
            report.skipped = Some("the lists of tables now leave it out");
        } else if parts.is_empty() && sources.unseen.is_empty() {
            report.skipped = Some("it is from another database");
        } else if table.is_keyless() {
            report.skipped = Some("it has no key");
        } else if !table.relatives.is_empty() && parts.iter().any(|part| part.source.is_partitioned) {
            report.skipped = Some("its rows are compared under its partitions' names");
        } else if let Some(fault) =
            tx.schema().fault(&table.name)?.or_else(|| obstacle(whole, sources, &parts, settings))
        {
            report.fail(&fault);
        } else {
            let entry = tx.ledger().catalog().existing(&table.name)?;
            let generated: Vec<usize> =
                entry.columns.iter().positions(|column| column.own.is_generated).collect();
            let mut pairing = Pairing {
                number: self.report.tables.len(),
                table: table.clone(),
                rules: table.rules(&settings.rules),
                columns: Vec::new(),
                unread: Vec::new(),
                left_out: Vec::new(),
                has_every_source: sources.are_all_here() && excluded == 0,
                has_unseen_source: !sources.unseen.is_empty(),
                parts,
            };
            pairing.table.history.excluded = tx.schema().excluded(&table.name, settings)?;
            report.warnings.extend(source_warnings(&pairing, sources).iter().map(Notice::of));
            match columns::pair(&mut pairing, settings, &generated) {
                Ok(warnings) => {
                    report.warnings.extend(warnings.iter().map(Notice::of));
                    self.pairings.push(pairing);
                }
                Err(error) => report.fail(&error),
            }
        }
        self.report.tables.push(report);
        Ok(())
    }
}

fn source_warnings(pairing: &Pairing, sources: &Sources<'_>) -> Vec<Error> {
    let mut warnings = Vec::new();
    for Part { source, .. } in &pairing.parts {
        warnings.extend(source.hazards.iter().map(|hazard| hazard.clone().at(source)));
    }
    if !pairing.has_every_source {
        warnings.push(Error::unexplained(
            "other servers, databases or tables may fill it too, so a row that this source lacks is no difference",
        ));
    }
    for Origin { source, .. } in &sources.unseen {
        warnings.push(Error::conflict(
            format!("the source has no {source} that this user may see, so its rows count as extra"),
            "Grant SELECT on it. If it is gone for good, a repair deletes them with --force",
        ));
    }
    warnings
}

/// What keeps a table from being compared, or makes the comparison mean nothing.
fn obstacle(
    whole: &Manifest,
    sources: &Sources<'_>,
    parts: &[Part],
    settings: &TableSettings,
) -> Option<Error> {
    let table = sources.table;
    let name = &table.name;
    if sources.has_namesake() && !settings.may_merge {
        let mixed = Suspicion::of_table(SuspicionKind::NameReused);
        return Some(Error::conflict(mixed.kind.cause(), mixed.remedy(name)));
    }
    if parts.is_empty() {
        return Some(Error::conflict(
            "the source has no table that its messages name, or this user may not see it",
            format!(
                "If it was dropped, run {}. If it was renamed, run {}, or drop it once the new name has a table",
                table_command("drop", &[name]),
                table_command("rename", &[name, "NEW"]),
            ),
        ));
    }
    if let Err(error) = table.check_rules(table.topics().next().unwrap_or_default(), &settings.rules) {
        return Some(error);
    }
    if !table.topics().map(|topic| table.history.rules_of(topic).shaping).all_equal() {
        return Some(Error::conflict(
            "its topics have different filters or masks",
            "Give them the same to compare it",
        ));
    }
    for topic in table.topics() {
        if let Some(failure) = whole.topics.get(topic).and_then(|record| record.ledger.failure.as_ref()) {
            return Some(
                Error::conflict(&failure.cause, &failure.remedy).at(format!("topic {topic} has stopped")),
            );
        }
    }
    // Whoever has declared a key has vouched for it.
    if !settings.key.is_empty() {
        return None;
    }
    parts.iter().find_map(|part| other_key(table, &part.source))
}

/// An error if the source table has a primary key, and the table's key includes none of its unique keys.
fn other_key(table: &TableManifest, source: &SourceTable) -> Option<Error> {
    let primary_key = source.primary_key()?;
    let is_in_key = |&at: &usize| {
        let present = table.history.present_name(&source.columns[at].name);
        table.key_names().any(|name| present.is_some_and(|present| present.eq_ignore_ascii_case(name)))
    };
    if source.unique_keys.iter().any(|key| key.iter().all(is_in_key)) {
        return None;
    }
    let key = primary_key.iter().map(|&at| &source.columns[at].name).join(",");
    Some(Error::conflict(
        format!("its key is ({}) and that of {source} is ({key})", table.key_names().join(",")),
        format!(
            "Run {}. If a column of the key was only renamed, see `freshet table rename-column`",
            table_command("rekey", &[&table.name, &key])
        ),
    ))
}
