//! Which table a source table's changes go to, and how the catalog records where they came from.

use std::collections::HashMap;

use itertools::Itertools;

use super::layout::check_name;
use super::source::SourceTable;
use crate::decode::source_name::SourceName;
use crate::model::{Error, Origin, Result, Shape};

pub struct Targets {
    /// `table.name`, with its placeholders.
    template: String,
    pub topic: String,
    /// False if the topic is only the name under which a dump is loaded.
    pub is_kafka: bool,
    /// The present name of each table that has been renamed, by the name that the template may still give.
    renamed: HashMap<String, String>,
    /// The tables that each source table has filled before, by [`Origin::source`]. Where there is just one, it wins
    /// over the template. This is empty unless changes are being read again.
    filled: HashMap<String, Vec<String>>,
}

impl Targets {
    /// `remembered` are the tables that the topic has filled.
    pub fn new(
        template: &str,
        topic: &str,
        is_kafka: bool,
        remembered: &[Shape],
        keeps_filled: bool,
    ) -> Self {
        let mut renamed = HashMap::new();
        let mut filled: HashMap<String, Vec<String>> = HashMap::new();
        for shape in remembered {
            renamed.extend(shape.former_names.iter().map(|former| (former.clone(), shape.table.clone())));
            if keeps_filled && shape.origin.has_rows() {
                filled.entry(shape.origin.source.clone()).or_default().push(shape.table.clone());
            }
        }
        Self { template: template.to_owned(), topic: topic.to_owned(), is_kafka, renamed, filled }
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

    /// The name of the source table's target.
    pub fn of(&self, source: SourceName<&str>) -> Result<String> {
        let named = self.filled_in(source)?;
        if !self.filled.is_empty()
            && let Some(filled) =
                self.filled.get(&source.path()).or_else(|| self.filled.get(&self.flat_source(source)))
            && let [only] = &filled[..]
        {
            return Ok(only.clone());
        }
        Ok(self.renamed.get(&named).cloned().unwrap_or(named))
    }

    /// Like [`Self::of`], and it refuses a name that is not allowed.
    pub fn checked(&self, source: SourceName<&str>) -> Result<String> {
        let name = self.of(source)?;
        check_name(&name)?;
        Ok(name)
    }

    /// Where the table's changes come from. The catalog stores this, so its spelling must not change.
    pub fn origin(&self, source: &SourceTable<'_>) -> Origin {
        Origin {
            topic: self.origin_topic().to_owned(),
            source: if source.is_flat { self.flat_source(source.name) } else { source.name.path() },
            key_schema: source.key_schema.and_then(|schema| schema.name.clone()),
            is_flat: source.is_flat,
            ..Origin::default()
        }
    }

    /// The topic as an origin names it, which is empty for a dump.
    pub fn origin_topic(&self) -> &str {
        if self.is_kafka { &self.topic } else { "" }
    }

    /// Flat rows are told apart by their topic, since what else they name depends on Debezium's `add.fields`.
    fn flat_source(&self, name: SourceName<&str>) -> String {
        ["rows of", self.origin_topic(), name.schema, name.table]
            .iter()
            .filter(|part| !part.is_empty())
            .join(" ")
    }

    /// The template with its placeholders replaced. It takes one pass, so braces in a source's names stay text.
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
