//! The part of `freshet verify` that compares the search indexes with the tables.

use itertools::Itertools;

use crate::cli::output::{counted, say, say_printable};
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Result};
use crate::search::{self, Difference};

/// Compares the search indexes that follow a topic's tables, or all of them. It prints `limit` differences of each.
pub fn verify(config: &Config, topic: Option<&str>, limit: u64) -> Result<()> {
    let mut index = Index::for_command(config);
    let known = index.read(|tx| tx.ledger().followers().all())?;
    for name in known.keys().filter(|name| !config.search_indexes().contains_key(*name)) {
        say(&format!("search index {name} is not compared, since --config has no search/{name}.properties"));
    }
    let mut differing = Vec::new();
    let mut failures = Vec::new();
    for (name, settings) in config.search_indexes().iter() {
        let topics = index.read(|tx| tx.documents().topics(&settings.follower.documents.table_names()))?;
        if topic.is_some_and(|topic| !topics.contains(topic)) {
            continue;
        }
        let mut shown = 0;
        let verdict = search::verify(settings, &mut index, &mut |id, difference| {
            shown += 1;
            if shown <= limit {
                say_printable(&format!("search index {name}, document {id}: {}", describe(difference)));
            }
        });
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(error) => {
                failures.push(error.at(format!("search index {name}")));
                continue;
            }
        };
        say(&format!(
            "search index {name}: {} equal, {} not",
            counted(verdict.equal, "document"),
            verdict.differing
        ));
        if verdict.differing > 0 {
            if let Some(awaited) = &verdict.awaited {
                say(&format!("search index {name} has not caught up: {awaited}"));
            }
            differing.push(name.clone());
        }
    }
    if let Some(last) = failures.pop() {
        for failure in &failures {
            say_printable(&failure.to_string());
        }
        return Err(last);
    }
    if differing.is_empty() {
        return Ok(());
    }
    let commands = differing.iter().map(|name| format!("`freshet search rebuild {name}`")).join(" and ");
    Err(Error::conflict(
        "some documents differ from the tables",
        format!("Unless they are on their way, run {commands}"),
    ))
}

fn describe(difference: Difference) -> String {
    match difference {
        Difference::Missing => "it is missing".into(),
        Difference::Extra => "the table has no such row".into(),
        Difference::Unequal(fields) => format!("it differs in {}", fields.join(", ")),
        Difference::NotRead(cause) => cause,
    }
}
