//! Which table a source table's changes go to.

use std::collections::HashMap;

use crate::decode::event::SourceName;
use crate::model::{Error, Result, Shape};

pub struct Targets {
    /// `table.name`, with its placeholders.
    template: String,
    topic: String,
    /// The present name of each table that has been renamed, by the name that the template may still give.
    renamed: HashMap<String, String>,
    /// The tables that each source table has filled, by its origin's name for it, if those count for more than the template.
    filled: HashMap<String, Vec<String>>,
}

impl Targets {
    /// `remembered` are the tables that the topic has filled.
    pub fn new(template: &str, topic: &str, remembered: &[Shape], keeps_filled: bool) -> Self {
        let mut renamed = HashMap::new();
        let mut filled: HashMap<String, Vec<String>> = HashMap::new();
        for shape in remembered {
            renamed.extend(shape.former_names.iter().map(|former| (former.clone(), shape.table.clone())));
            if keeps_filled && shape.origin.has_rows() {
                filled.entry(shape.origin.source.clone()).or_default().push(shape.table.clone());
            }
        }
        Self { template: template.to_owned(), topic: topic.to_owned(), renamed, filled }
    }

    /// The names that a table had before it was renamed.
    pub fn former_names<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        self.renamed.iter().filter(move |(_, present)| *present == table).map(|(former, _)| former.as_str())
    }

    /// The one table that all changes go to, if the template has no placeholder.
    pub fn only(&self) -> Option<&str> {
        (!self.template.contains('{'))
            .then(|| self.renamed.get(&self.template).unwrap_or(&self.template).as_str())
    }

    /// `origins` are the names that an origin may have for the source table.
    pub fn of(&self, source: SourceName<&str>, origins: impl FnOnce() -> [String; 2]) -> Result<String> {
        let named = self.filled_in(source)?;
        let name = self.renamed.get(&named).cloned().unwrap_or(named);
        let filled =
            if self.filled.is_empty() { None } else { origins().iter().find_map(|it| self.filled.get(it)) };
        Ok(match filled.map(Vec::as_slice) {
            Some([only]) => only.clone(),
            _ => name,
        })
    }

    /// It takes one pass, so braces in a source's names stay text.
    fn filled_in(&self, source: SourceName<&str>) -> Result<String> {
        let mut pieces = self.template.split(['{', '}']);
        let mut name = String::new();
        while let Some(literal) = pieces.next() {
            name += literal;
            let Some(placeholder) = pieces.next() else { break };
            let part = match placeholder {
                "schema" if !source.schema.is_empty() => source.schema,
                // MySQL's databases are its schemas.
                "database" | "schema" => source.database,
                "topic" => &self.topic,
                "topic_" => &self.topic.replace('.', "_"),
                _ => source.table,
            };
            if part.is_empty() {
                return Err(Error::bad_record(
                    format!("the message does not name its {placeholder}"),
                    "Set table.name to the target's name",
                ));
            }
            name += part;
        }
        Ok(name)
    }
}
