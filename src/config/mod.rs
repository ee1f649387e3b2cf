//! Properties: declared once, read from files and the command line, validated before anything starts.
//!
//! `properties` declares each one, with the `kind` of value that it takes. A `layer` holds the validated
//! values from one place, such as a file. [`Config`] stacks the layers, and `settings` turns the result into
//! the typed values that the rest of Freshet uses.

mod connection;
mod connector;
mod file;
mod filter;
mod kind;
mod layer;
mod load;
mod password_file;
mod postgres_url;
pub mod properties;
mod reload;
mod rotating;
mod rules;
mod search;
mod secret;
mod settings;
mod start;
mod syntax;
mod topics;
mod transforms;
mod url;
mod validate;

pub use self::connection::{KafkaSettings, RegistrySettings, StoreSettings, read_pem};
pub use self::connector::translate;
pub use self::file::{expand, read_text};
pub use self::layer::Entry;
pub use self::load::Config;
pub use self::postgres_url::{PostgresUrl, Verify};
pub use self::search::{Credentials, SearchServer, SearchSettings};
pub use self::secret::Secret;
pub use self::settings::{
    Absent, Format, KeyFormat, Serializer, Settings, TableSettings, TopicSettings, WindowRules,
};
pub use self::start::StartFrom;
pub use self::syntax::is_topic_name;
pub use self::topics::{NO_MATCH, TopicProperties};
pub use self::url::{IndexUrl, SourceUrl, StoreUrl};
pub use self::validate::check_live;

#[cfg(test)]
mod tests;
