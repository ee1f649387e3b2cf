//! Waits until what the tables have now is searchable.

use std::collections::BTreeSet;

use crate::config::Config;
use crate::follow::Goal;
use crate::index::{Index, Transaction};
use crate::model::Result;

/// A goal for each search index that has yet to reach it.
pub struct SearchGoals(Vec<Goal>);

impl SearchGoals {
    /// For the search indexes that the ledger or the properties have, and that follow any of these topics' tables. An
    /// empty list stands for all topics.
    pub fn of_topics(index: &mut Index, config: &Config, topics: &[String]) -> Result<Self> {
        let described = config.search_indexes();
        index.read(|tx| {
            let known = tx.ledger().followers().all()?;
            let mut goals = Vec::new();
            for name in known.keys().chain(described.keys()).collect::<BTreeSet<_>>() {
                let tables = match described.get(name) {
                    Some(settings) => settings.follower.documents.table_names(),
                    None => known[name].state.tables.clone(),
                };
                if topics.is_empty() || is_fed_by(tx, &tables, topics)? {
                    goals.push(Goal::set(tx, name, None)?);
                }
            }
            Ok(Self(goals))
        })
    }

    /// For each search index that the properties have, as they describe it.
    pub fn as_described(index: &mut Index, config: &Config) -> Result<Self> {
        let described = config.search_indexes();
        let goals = described.iter().map(|(name, settings)| {
            index.read(|tx| Goal::set(tx, name, Some(&settings.follower.definition)))
        });
        goals.collect::<Result<_>>().map(Self)
    }

    /// What is still waited for, or `None` once all are reached. It fails if that takes a person.
    pub fn awaited(&mut self, index: &mut Index) -> Result<Option<String>> {
        while let Some(goal) = self.0.last() {
            let place = format!("search index {}", goal.follower);
            if let Some(awaited) = index.read(|tx| goal.awaited(tx)).map_err(|error| error.at(&place))? {
                return Ok(Some(format!("{place}: {awaited}")));
            }
            self.0.pop();
        }
        Ok(None)
    }
}

fn is_fed_by(tx: &mut Transaction<'_>, tables: &[String], topics: &[String]) -> Result<bool> {
    let own = tx.documents().topics(tables)?;
    Ok(topics.iter().any(|topic| own.contains(topic)))
}
