//! `freshet verify`.

mod log;
mod search;
mod source;

use std::sync::Arc;

use super::args::VerifyArgs;
use crate::config::Config;
use crate::model::{Error, Result};

pub fn verify(config: &Arc<Config>, args: &VerifyArgs) -> Result<()> {
    let topic = args.topic.as_deref();
    if topic.is_some_and(|topic| topic.contains("://")) {
        // The error does not quote the URL, which may hold a password.
        return Err(Error::usage("a URL stands in the place of a topic", "Put --source before it"));
    }
    if let Some(url) = &args.source {
        return source::verify(config, url, args);
    }
    log::verify(config, topic, args.limit)?;
    search::verify(config, topic, args.limit)
}
