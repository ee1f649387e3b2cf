//! `freshet baseline`, `freshet compact`, `freshet rebuild` and `freshet verify`.

use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::args::RebuildArgs;
use super::output::{printable, say};
use crate::archive::{self, Archive, Baseline, ColumnDifference, Compaction, Copied, Difference, Rebuild};
use crate::config::{Config, IndexUrl};
use crate::index::Index;
use crate::model::{Error, Result};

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
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} changes, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let progress = |done: u64, total: u64| {
        bar.set_length(total.max(done));
        bar.set_position(done);
    };
    let request = Rebuild {
        topic: args.topic.as_deref(),
        into,
        archive: args.archive.as_deref(),
        is_forced: args.force,
        progress: &progress,
    };
    let rebuilt = archive::rebuild(config, &request);
    bar.finish_and_clear();
    let rebuilt = rebuilt?;
    say(&printable(&format!("rebuilt {} from {} changes", rebuilt.tables.join(", "), rebuilt.changes)));
    if let Some(Copied { from, to }) = rebuilt.copied {
        say(&format!("the new index has its own copy of their files in {to}; {from} is unchanged"));
    }
    Ok(())
}

pub fn verify(config: &Arc<Config>, topic: Option<&str>, limit: u64) -> Result<()> {
    let mut shown = 0;
    let verdicts = archive::verify(config, topic, &mut |table, key, difference| {
        shown += 1;
        if shown > limit {
            return;
        }
        let line = match difference {
            Difference::Missing => format!("missing    {table} ({key})"),
            Difference::Extra => format!("extra      {table} ({key})"),
            Difference::Different(columns) => {
                let columns = columns
                    .iter()
                    .map(|ColumnDifference { name, expected, found }| {
                        format!("{name} is {found} and should be {expected}")
                    })
                    .join("; ");
                format!("different  {table} ({key}): {columns}")
            }
        };
        say(&printable(&line));
    })?;
    for verdict in &verdicts {
        let unchecked = match verdict.unchecked {
            0 => String::new(),
            rows => format!(
                ", {rows} not checked, since their changes are in an open gap or in neither Kafka nor the archive"
            ),
        };
        say(&printable(&format!(
            "{}: {} rows equal, {} not{unchecked}",
            verdict.table, verdict.equal, verdict.differing
        )));
    }
    if verdicts.is_empty() {
        say("there is no table yet");
    }
    match verdicts.iter().map(|verdict| verdict.differing).sum::<u64>() {
        0 => Ok(()),
        rows => Err(Error::conflict(
            format!("{rows} rows differ from the log"),
            "Find out what else writes to these tables, then run `freshet rebuild`",
        )),
    }
}
