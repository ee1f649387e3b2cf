//! `freshet baseline`, `freshet compact`, `freshet rebuild` and `freshet verify`.

use std::sync::Arc;

use itertools::Itertools;

use super::args::RebuildArgs;
use super::output::{Progress, counted, printable, say};
use crate::archive::{
    self, Archive, Baseline, ColumnDifference, Compaction, Copied, Difference, Rebuild, Verdict,
};
use crate::config::{Config, IndexUrl};
use crate::index::Index;
use crate::model::{Error, Result};
use crate::status::SuspectColumn;

pub fn compact(config: &Arc<Config>, topic: Option<&str>, start_over: bool) -> Result<()> {
    let mut index = Index::new(&config.settings.index_url, None);
    let archive = Archive::open(config, &mut index)?;
    if start_over {
        archive.start_over(&mut index)?;
        say("the archive is empty; controllers archive again what Kafka still has");
        return Ok(());
    }
    archive.attach(&mut index, "")?;
    let Compaction { merged, dropped_changes, swept_files } = archive.compact(&mut index, topic, true)?;
    say(&format!(
        "merged away {merged} segments, dropped {dropped_changes} old changes, deleted {swept_files} files"
    ));
    Ok(())
}

pub fn baseline(config: &Arc<Config>, topic: Option<&str>) -> Result<()> {
    let mut index = Index::new(&config.settings.index_url, None);
    let archive = Archive::open(config, &mut index)?;
    archive.attach(&mut index, "")?;
    let done = archive.baseline(&mut index, topic)?;
    for Baseline { table, rows } in &done {
        say(&printable(&format!("{table}: archived {rows} rows")));
    }
    if done.is_empty() {
        say("no table has adopted rows that the archive lacks");
    }
    Ok(())
}

pub fn rebuild(config: &Arc<Config>, args: &RebuildArgs) -> Result<()> {
    let into = args.into.as_deref().map(IndexUrl::parse).transpose();
    let into = into.map_err(|expected| Error::usage("--into cannot be that", format!("Give {expected}")))?;
    let into = into.map(|url| url.in_schema(config.settings.index_url.schema()));
    let bar = Progress::of("changes");
    let request = Rebuild {
        topic: args.topic.as_deref(),
        table: None,
        into,
        archive: args.archive.as_deref(),
        is_forced: args.force,
        progress: &|done, total| bar.show(done, total),
        has_lost: false.into(),
    };
    let rebuilt = archive::rebuild(config, &request);
    drop(bar);
    let rebuilt = rebuilt?;
    say(&printable(&format!("rebuilt {} from {} changes", rebuilt.tables.join(", "), rebuilt.changes)));
    if rebuilt.has_left_cut {
        say(
            "the partitions' archives end in different transactions, so the tables are not consistent until `freshet run` has reached a cut",
        );
    }
    if let Some(Copied { from, to }) = rebuilt.copied {
        say(&format!("the new index has its own copy of their files in {to}; {from} is unchanged"));
    }
    Ok(())
}

pub fn verify(config: &Arc<Config>, topic: Option<&str>, limit: u64) -> Result<()> {
    let mut shown = 0;
    let verdicts = archive::verify(config, topic, &mut |table, key, difference| {
        shown += 1;
        if shown <= limit {
            say(&printable(&describe_difference(table, key, &difference)));
        }
    })?;
    for verdict in &verdicts {
        say(&printable(&describe_verdict(verdict)));
        for suspicion in &verdict.suspicions {
            say(&printable(&SuspectColumn::of(suspicion, &verdict.table).describe(&verdict.table)));
        }
    }
    if verdicts.is_empty() {
        say("there is no table yet");
    }
    let unread = verdicts.iter().filter(|verdict| verdict.fault.is_some()).count();
    match verdicts.iter().map(|verdict| verdict.differing).sum::<u64>() {
        0 if unread == 0 => Ok(()),
        0 => Err(Error::conflict(
            format!("{} could not be read", counted(unread as i64, "table")),
            "See above",
        )),
        rows => Err(Error::conflict(
            format!("{rows} rows differ from the log"),
            "Find out what else writes to these tables, then run `freshet rebuild`",
        )),
    }
}

fn describe_verdict(
    Verdict { table, equal, differing, unchecked, fault, is_excluded, .. }: &Verdict,
) -> String {
    match (fault, unchecked) {
        (Some(fault), _) => fault.to_string(),
        _ if *is_excluded => format!("{table}: not checked, since the lists of tables now leave it out"),
        (None, 0) => format!("{table}: {equal} rows equal, {differing} not"),
        (None, rows) => format!(
            "{table}: {equal} rows equal, {differing} not, {rows} not checked, since their changes are in an open gap or \
             in neither Kafka nor the archive"
        ),
    }
}

pub fn describe_difference(table: &str, key: &str, difference: &Difference) -> String {
    match difference {
        Difference::Missing => format!("missing    {table} ({key})"),
        Difference::Extra => format!("extra      {table} ({key})"),
        Difference::Different(columns) => {
            let describe = |ColumnDifference { name, expected, found }: &_| {
                format!("{name} is {found} and should be {expected}")
            };
            format!("different  {table} ({key}): {}", columns.iter().map(describe).join("; "))
        }
    }
}
