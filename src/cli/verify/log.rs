//! The part of `freshet verify` that compares the tables with the archive and Kafka.

use std::sync::Arc;

use itertools::Itertools;

use crate::archive::{self, ColumnDifference, Difference, Verdict};
use crate::cli::output::{counted, say, say_printable};
use crate::config::Config;
use crate::model::{Error, Result};
use crate::status::SuspectColumn;

pub fn verify(config: &Arc<Config>, topic: Option<&str>, limit: u64) -> Result<()> {
    let mut shown = 0;
    let verdicts = archive::verify(config, topic, &mut |table, key, difference| {
        shown += 1;
        if shown <= limit {
            say_printable(&describe_difference(table, key, &difference));
        }
    })?;
    for verdict in &verdicts {
        say_printable(&describe_verdict(verdict));
        for suspicion in &verdict.suspicions {
            say_printable(&SuspectColumn::of(suspicion, &verdict.table).describe(&verdict.table));
        }
    }
    if verdicts.is_empty() {
        say("there is no table yet");
    }
    let unread = verdicts.iter().filter(|verdict| verdict.fault.is_some()).count();
    match verdicts.iter().map(|verdict| verdict.differing).sum::<u64>() {
        0 if unread == 0 => Ok(()),
        0 => Err(Error::conflict(format!("{} could not be read", counted(unread, "table")), "See above")),
        rows => Err(Error::conflict(
            format!("{rows} rows differ from the log"),
            "Find out what else writes to these tables, then run `freshet rebuild`",
        )),
    }
}

fn describe_verdict(verdict: &Verdict) -> String {
    let Verdict { table, equal, differing, unchecked, .. } = verdict;
    if let Some(fault) = &verdict.fault {
        fault.to_string()
    } else if verdict.is_excluded {
        format!("{table}: not checked, since the lists of tables now leave it out")
    } else if *unchecked == 0 {
        format!("{table}: {equal} rows equal, {differing} not")
    } else {
        format!(
            "{table}: {equal} rows equal, {differing} not, {unchecked} not checked, since their changes are in an open gap or \
             in neither Kafka nor the archive, as after a repair with no archive"
        )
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
