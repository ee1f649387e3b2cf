//! Include and exclude lists.

use regex::Regex;

use super::syntax::{list, whole_match};

/// As in Debezium, a pattern must match a whole name, in any case.
#[derive(Clone, Debug)]
pub struct NameFilter {
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl NameFilter {
    /// Both lists must have been validated. An empty one is no list.
    pub(super) fn new(include: &str, exclude: &str) -> Self {
        Self { include: compile(include).ok(), exclude: compile(exclude).ok() }
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_none() && self.exclude.is_none()
    }

    /// Whether the lists let in a table or a column, given all the names that it may go by.
    pub fn keeps(&self, names: &[String]) -> bool {
        self.include.as_ref().is_none_or(|include| matches(include, names)) && !self.excludes(names)
    }

    pub fn excludes(&self, names: &[String]) -> bool {
        self.exclude.as_ref().is_some_and(|exclude| matches(exclude, names))
    }
}

impl PartialEq for NameFilter {
    fn eq(&self, other: &Self) -> bool {
        let text = |filter: &Self| {
            [&filter.include, &filter.exclude].map(|list| list.as_ref().map(Regex::to_string))
        };
        text(self) == text(other)
    }
}

fn matches(list: &Regex, names: &[String]) -> bool {
    names.iter().any(|name| list.is_match(name))
}

/// Joins a list of patterns into one. The error says what was expected.
pub(super) fn compile(patterns: &str) -> Result<Regex, String> {
    let patterns = list(patterns);
    if patterns.is_empty() {
        return Err("regular expressions, separated by commas".into());
    }
    for pattern in &patterns {
        whole_match(pattern)?;
    }
    whole_match(&format!("(?is:{})", patterns.join("|")))
}
