//! Finds each table's source tables, and whatever can be said without reading a row.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::columns;
use super::pairing::{Pairing, Part};
use super::report::{Notice, Report, TableReport};
use super::request::Request;
use crate::config::{Config, TableSettings};
use crate::index::Transaction;
use crate::model::{Error, Origin, Result, table_command};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::source::{Description, SourceTable};

pub struct Survey {
    /// The tables that can be compared.
    pub pairings: Vec<Pairing>,
    pub report: Report,
    /// Every topic that brings changes from this source, whether it is compared or not.
    pub kindred_topics: BTreeSet<String>,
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
        let report = Report { source: request.url.to_string(), ..Report::default() };
        let mut survey = Self { pairings: Vec::new(), report, kindred_topics: BTreeSet::new() };
        let mut brought = BTreeSet::new();
        let by_name = source.tables.iter().into_group_map_by(|table| table.name.as_str());
        for table in whole.tables.iter().filter(|table| !table.key.is_empty()) {
            let mut parts: Vec<Part> = Vec::new();
            for origin in table.origins.iter().filter(|origin| origin.has_rows()) {
                // A table's name may have dots of its own.
                let text = if origin.is_flat && origin.table_names().is_empty() {
                    &origin.topic
                } else {
                    &origin.source
                };
                let endings = text.match_indices(['.', ' ']).map(|(at, _)| &text[at + 1..]);
                for found in
                    endings.filter_map(|name| by_name.get(name)).flatten().filter(|it| it.is_named_by(origin))
                {
                    survey.kindred_topics.insert(origin.topic.clone());
                    brought.insert(found.path());
                    if parts.iter().all(|part| part.source.path() != found.path()) {
                        parts.push(Part {
                            source: (*found).clone(),
                            origin: origin.clone(),
                            columns: Vec::new(),
                        });
                    }
                }
            }
            if request.topic.is_none_or(|topic| table.topics().any(|own| own == topic)) {
                let topic = table.topics().next().unwrap_or_default();
                let settings = config.topic(topic, &whole.overrides(topic)).table;
                survey.add_table(tx, whole, table, parts, &settings, source)?;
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
            let others =
                source.tables.iter().filter(|table| table.expects_topic && !brought.contains(&table.path()));
            survey.report.tables_without_topic = others.map(SourceTable::to_string).sorted().collect();
        }
        Ok(survey)
    }

    fn add_table(
        &mut self,
        tx: &mut Transaction<'_>,
        whole: &Manifest,
        table: &TableManifest,
        parts: Vec<Part>,
        settings: &TableSettings,
        source: &Description,
    ) -> Result<()> {
        let mut report = TableReport {
            name: table.name.clone(),
            sources: parts.iter().map(|part| part.source.to_string()).collect(),
            ..TableReport::default()
        };
        let origins: Vec<&Origin> = table.origins.iter().filter(|origin| origin.has_rows()).collect();
        if origins.iter().any(|origin| !settings.keeps_table(origin)) {
            report.skipped = Some("the lists of tables now leave it out");
        } else if parts.is_empty() && !origins.iter().any(|origin| is_in_database(origin, source)) {
            report.skipped = Some("it is from another database");
        } else if !table.relatives.is_empty() && parts.iter().any(|part| part.source.is_partitioned) {
            report.skipped = Some("its rows are compared under its partitions' names");
        } else if let Some(fault) =
            tx.schema().fault(&table.name)?.or_else(|| obstacle(whole, table, &parts, settings))
        {
            report.fail(&fault);
        } else {
            let entry = tx.ledger().catalog().existing(&table.name)?;
            let generated: Vec<usize> =
                entry.columns.iter().positions(|column| column.own.is_generated).collect();
            let mut pairing = Pairing {
                number: self.report.tables.len(),
                table: table.clone(),
                columns: Vec::new(),
                unread: Vec::new(),
                has_every_source: has_every_source(&origins, source),
                parts,
            };
            pairing.table.history.excluded = tx.schema().excluded(&table.name, settings)?;
            for part in &pairing.parts {
                report
                    .warnings
                    .extend(part.source.hazards.iter().map(|it| Notice::of(&it.clone().at(&part.source))));
            }
            if !pairing.has_every_source {
                let cause = "other servers or databases fill it too, so a row that this source lacks is no difference";
                report.warnings.push(Notice::of(&Error::unexplained(cause)));
            }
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

/// Whether an origin names a database that this source has tables in.
fn is_in_database(origin: &Origin, source: &Description) -> bool {
    let path = format!(".{}", origin.source);
    source
        .tables
        .iter()
        .map(|table| &table.database)
        .dedup()
        .any(|database| path.contains(&format!(".{database}.")))
}

/// One connector's tables that are not there have been dropped or renamed. Another's may be on another server.
fn has_every_source(origins: &[&Origin], source: &Description) -> bool {
    let mut servers =
        origins.iter().filter(|origin| !origin.is_flat).map(|origin| origin.source.split('.').next());
    let is_here = |origin: &&Origin| {
        is_in_database(origin, source) || source.tables.iter().any(|it| it.is_named_by(origin))
    };
    servers.all_equal() && origins.iter().all(is_here)
}

/// What keeps a table from being compared, or makes the comparison mean nothing.
fn obstacle(
    whole: &Manifest,
    table: &TableManifest,
    parts: &[Part],
    settings: &TableSettings,
) -> Option<Error> {
    let name = &table.name;
    if parts.is_empty() {
        return Some(Error::conflict(
            "the source no longer has it, or this user may not see it",
            format!(
                "If it was dropped, run {}. If it was renamed, run {}, or drop it once the new name has a table",
                table_command("drop", &[name]),
                table_command("rename", &[name, "NEW"]),
            ),
        ));
    }
    for topic in table.topics() {
        if let Some(failure) = whole.topics.get(topic).and_then(|record| record.ledger.failure.as_ref()) {
            return Some(
                Error::conflict(&failure.cause, &failure.remedy).at(format!("topic {topic} has stopped")),
            );
        }
    }
    let is_in_key = |source: &SourceTable, &at: &usize| {
        let present = table.history.present_name(&source.columns[at].name);
        table.key_names().any(|name| present.is_some_and(|present| present.eq_ignore_ascii_case(name)))
    };
    let has_other_key = |source: &&SourceTable| {
        source.has_primary_key
            && !source.unique_keys.iter().any(|key| key.iter().all(|at| is_in_key(source, at)))
    };
    // Whoever has declared a key has vouched for it.
    let source =
        parts.iter().map(|part| &part.source).find(has_other_key).filter(|_| settings.key.is_empty())?;
    let key = source.unique_keys[0].iter().map(|&at| &source.columns[at].name).join(",");
    Some(Error::conflict(
        format!("its key is ({}) and that of {source} is ({key})", table.key_names().join(",")),
        format!(
            "Run {}. If a column of the key was only renamed, see `freshet table rename-column`",
            table_command("rekey", &[name, &key])
        ),
    ))
}
