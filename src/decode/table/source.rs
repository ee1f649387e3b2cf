//! A source table, as one message describes it.

use std::sync::Arc;

use crate::config::TableSettings;
use crate::decode::event::SourceName;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::Token;
use crate::model::{Millis, Origin, SourceTag};

#[derive(Clone, Copy, Default)]
pub struct SourceTable<'a> {
    pub name: SourceName<&'a str>,
    pub schema: Option<&'a Arc<Schema>>,
    /// The names of the key's columns.
    pub key: &'a [&'a str],
    pub key_schema: Option<&'a Schema>,
    /// A NULL in the key is the source's own, and no filler for a value that the message left out.
    pub is_key_nullable: bool,
    /// The message is just the row, with no envelope.
    pub is_flat: bool,
    /// Fields such as `__op` are Debezium's own, and are no columns.
    pub is_flattened: bool,
    /// A column that the message lacks keeps its value.
    pub keeps_absent: bool,
    /// The name of Debezium's connector.
    pub connector: Token<'a>,
    /// The message is Canal's, TiCDC's or Maxwell's.
    pub is_binlog: bool,
    /// The record's timestamp, or else the message's.
    pub dated_ms: Option<Millis>,
}

impl SourceTable<'_> {
    /// Whether the message is a flattened document of MongoDB's, whose schema was made up from its own values.
    pub fn is_document(&self) -> bool {
        self.is_flat && self.schema.is_some_and(|schema| schema.column("_id").is_some())
    }

    pub fn is_of_connector(&self, names: &[&str]) -> bool {
        self.connector.text().is_some_and(|own| names.contains(&&*own))
    }

    /// Changes say which source table they are of if they may share their target, or if statements may come that
    /// concern only some tables. A row with no envelope does not name its source table for sure.
    pub fn tag(&self, origin: &Origin, settings: &TableSettings) -> Option<SourceTag> {
        let is_needed = settings.may_merge || self.is_binlog;
        (is_needed && origin.has_rows() && !self.is_flat).then(|| SourceTag::of(&origin.source))
    }

    /// Whether the column lists let a column in that is not of the key.
    pub fn keeps_column(&self, column: &str, settings: &TableSettings) -> bool {
        settings.columns.keeps(&self.column_names(column, settings))
    }

    /// Every name by which a column list may mean the column.
    pub fn column_names(&self, column: &str, settings: &TableSettings) -> Vec<String> {
        [self.qualified(Some(column)), vec![format!("{}.{column}", settings.name)]].concat()
    }

    /// Every name by which an include or exclude list may mean the table, or one of its columns.
    pub fn qualified(&self, column: Option<&str>) -> Vec<String> {
        let SourceName { database, schema, table, .. } = self.name;
        let prefixes = [&[][..], &[table], &[schema, table], &[database, table], &[database, schema, table]];
        let mut names = Vec::new();
        for prefix in prefixes {
            let path = [prefix, column.as_slice()].concat();
            if !prefix.contains(&"") && !path.is_empty() {
                names.push(path.join("."));
            }
        }
        names
    }
}
