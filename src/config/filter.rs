//! Include and exclude lists.

use regex::Regex;

use super::kind::{list, whole_match};

/// As in Debezium, a pattern must match a whole name, in any case.
#[derive(Clone, Debug)]
pub struct NameFilter {
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl NameFilter {
    /// From lists that have been validated.
    pub(super) fn new(include: &str, exclude: &str) -> Self {
        Self { include: compile(include).ok(), exclude: compile(exclude).ok() }
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_none() && self.exclude.is_none()
    }

    /// `names` are the ways to name one thing.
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

/// The error says what was expected.
pub(super) fn compile(patterns: &str) -> Result<Regex, String> {
    let patterns = list(patterns);
    if patterns.is_empty() {
        return Err("regular expressions, separated by commas".into());
    }
    patterns.iter().try_for_each(|pattern| whole_match(pattern).map(drop))?;
    whole_match(&format!("(?is:{})", patterns.join("|")))
}
