//! `freshet baseline`, `freshet compact` and `freshet rebuild`.

use std::sync::Arc;

use super::args::RebuildArgs;
use super::output::{Progress, say, say_printable};
use crate::archive::{self, Archive, Baseline, Compaction, Copied, Rebuild};
use crate::config::{Config, IndexUrl};
use crate::index::Index;
use crate::model::{Error, Result};

pub fn compact(config: &Arc<Config>, topic: Option<&str>, start_over: bool) -> Result<()> {
    let mut index = Index::for_command(config);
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
    let mut index = Index::for_command(config);
    let archive = Archive::open(config, &mut index)?;
    archive.attach(&mut index, "")?;
    let done = archive.baseline(&mut index, topic)?;
    for Baseline { table, rows } in &done {
        say_printable(&format!("{table}: archived {rows} rows"));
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
    let rebuilt = archive::rebuild(config, &request)?;
    drop(bar);
    say_printable(&format!("rebuilt {} from {} changes", rebuilt.tables.join(", "), rebuilt.changes));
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
