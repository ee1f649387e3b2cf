//! `freshet verify --source`.

use std::sync::Arc;

use super::log::describe_difference;
use crate::audit::{self, Notice, Report, Request, ShownDifference, TableReport};
use crate::cli::args::VerifyArgs;
use crate::cli::output::{Progress, counted, say, say_printable};
use crate::config::{Config, SourceUrl, expand};
use crate::model::{Error, Result, explain};

pub fn verify(config: &Arc<Config>, url: &str, args: &VerifyArgs) -> Result<()> {
    let url = SourceUrl::parse(&expand(url, |name| std::env::var(name).ok())?)
        .map_err(|expected| Error::usage("--source cannot be that", format!("Give {expected}")))?;
    let bar = Progress::of("rows");
    let request = Request {
        url,
        topic: args.topic.as_deref(),
        repairs: args.repair,
        is_forced: args.force,
        rate: args.rate,
        settle: args.settle,
        limit: args.limit,
        progress: &|done, total| bar.show(done, total),
    };
    let report = audit::verify(config, &request)?;
    drop(bar);
    if args.json {
        say(&serde_json::json!(report).to_string());
    } else {
        for line in describe(&report) {
            say_printable(&line);
        }
    }
    let problems = report.tables.iter().filter(|table| table.problem.is_some()).count();
    match report.tables.iter().map(TableReport::differing).sum::<u64>() {
        rows @ 1.. if !args.repair => Err(Error::conflict(
            format!("the index differs from the source in {}", counted(rows, "row")),
            "See to any warnings, and then run this again with --repair",
        )),
        _ if problems > 0 => {
            let verb = if args.repair { "repaired" } else { "compared" };
            Err(Error::conflict(
                format!("{} could not be {verb}", counted(problems, "table")),
                "The report says why",
            ))
        }
        _ => Ok(()),
    }
}

fn describe(report: &Report) -> Vec<String> {
    let warning = |Notice { cause, remedy }: &Notice| format!("warning: {}", explain(cause, remedy));
    let difference =
        |ShownDifference { table, key, difference }: &_| describe_difference(table, key, difference);
    let mut lines: Vec<String> = report.differences.iter().map(difference).collect();
    for table in &report.tables {
        lines.push(format!("{}: {}", table.name, outcome(table)));
        lines.extend(table.warnings.iter().map(|notice| format!("  {}", warning(notice))));
        if !table.cleared.is_empty() {
            lines.push(format!("  no longer suspect: {}", table.cleared.join(", ")));
        }
    }
    if !report.tables_without_topic.is_empty() {
        lines.push(format!(
            "warning: no topic brings the source's {}",
            report.tables_without_topic.join(", ")
        ));
    }
    lines.extend(report.warnings.iter().map(warning));
    lines.extend(
        report.acknowledged_topics.iter().map(|topic| format!("the lost ranges of {topic} are made good")),
    );
    lines
}

fn outcome(table: &TableReport) -> String {
    if let Some(why) = table.skipped {
        return format!("skipped, since {why}");
    }
    let problem = table.problem.as_ref().map(|Notice { cause, remedy }| explain(cause, remedy));
    if table.differing() == 0
        && let Some(problem) = &problem
    {
        return format!("not compared: {problem}");
    }
    let mut parts = vec![format!("{} compared", counted(table.source_rows, "row"))];
    if table.differing() == 0 {
        parts.push("no difference".to_owned());
    }
    for (count, what) in [
        (table.missing, "missing"),
        (table.extra, "extra"),
        (table.different, "different"),
        (table.on_their_way, "on their way"),
        (table.repaired, "repaired"),
    ] {
        if count > 0 {
            parts.push(format!("{count} {what}"));
        }
    }
    parts.extend(problem.map(|problem| format!("but {problem}")));
    parts.join(", ")
}
