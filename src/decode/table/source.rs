//! A source table, as one message describes it.

use std::sync::Arc;

use crate::config::TableSettings;
use crate::decode::source_name::SourceName;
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

    /// The tag by which a change's version names its source table. It is needed where source tables may share a
    /// target, or where statements may come that concern only some of them. A row with no envelope gets none, since
    /// its source table is not known for sure.
    pub fn tag(&self, origin: &Origin, settings: &TableSettings) -> Option<SourceTag> {
        let is_needed = settings.may_merge || self.is_binlog;
        (is_needed && origin.has_rows() && !self.is_flat).then(|| SourceTag::of(&origin.source))
    }
}
