//! Checks one key and its value, and says what is wrong with them.

use super::kind::Kind;
use super::properties::{CLIENT_PROPERTY, Property, START_FROM, Scope, TOPIC_NAME, TOPIC_PATTERN};
use super::syntax::list;
use crate::model::{Error, Result};
use crate::policy::shaping::IndexSpec;

/// Checks a key that is to be set or unset live, and the value if there is one. Returns the key's main
/// name. Nothing is expanded: a command must not be able to read a controller's environment.
pub fn check_live<'a>(key: &'a str, value: Option<&str>) -> Result<&'a str> {
    let (key, property) = resolve_key(key, Scope::Topic)?;
    if [TOPIC_NAME.name, TOPIC_PATTERN.name].contains(&key) {
        return Err(Error::usage(
            format!("{key} cannot be changed live"),
            "Use `freshet topic add` or `remove`",
        ));
    }
    let Some(value) = value else { return Ok(key) };
    if property.kind.is_secret() {
        let cause = format!("{key} cannot be set live, since the control topic and the ledger would keep it");
        return Err(Error::usage(cause, "Set it in a file, as ${VARIABLE}"));
    }
    let text = parse_value(property, key, value, value)?;
    if property.kind == Kind::Index
        && let Some(why) = IndexSpec::new(&text, list(&text)).fault()
    {
        return Err(Error::usage(
            format!("{key} is no index: {why}"),
            "Give columns or expressions, with any USING before them and any WHERE after",
        ));
    }
    Ok(key)
}

/// Returns the key under its main name, and its property. It fails if a file of this scope may not have the key.
pub fn resolve_key(key: &str, scope: Scope) -> Result<(&str, &'static Property)> {
    const ELSEWHERE: &str = "Set it in freshet.properties or with -X";
    // Other tools spell this alias as a consumer property, which would otherwise be passed to librdkafka.
    let key = match CLIENT_PROPERTY.wildcard(key) {
        Some(name) if START_FROM.alias == Some(name) => name,
        _ => key,
    };
    let property = Property::find(key).ok_or_else(|| {
        // "password secret=..." would otherwise put the secret in the message.
        let key = key.split_whitespace().next().unwrap_or_default();
        let nearest = Property::nearest(key).replace('*', "NAME");
        let for_table =
            if key.starts_with("tables.") { " Only some properties can be set for one table" } else { "" };
        Error::usage(format!("unknown property {key}"), format!("Did you mean {nearest}?{for_table}"))
    })?;
    let (what, remedy) = match (scope, property.scope) {
        (Scope::Controller | Scope::Topic, Scope::Search) => {
            ("a search index's property", "Set it in search/NAME.properties, in the folder of --config")
        }
        (Scope::Search, Scope::Controller | Scope::Topic) => ("not a search index's property", ELSEWHERE),
        (Scope::Topic, Scope::Controller) => ("not a topic's property", ELSEWHERE),
        _ if property.alias == Some(key) => return Ok((property.name, property)),
        _ => return Ok((key, property)),
    };
    Err(Error::usage(format!("{key} is {what}"), remedy))
}

/// `written` is the value before `${ENV}` was expanded, which is the only form that is shown.
pub fn parse_value(property: &Property, key: &str, value: &str, written: &str) -> Result<String> {
    let commented = !property.kind.is_secret()
        && property.kind != Kind::Filter
        && [" #", "\t#"].iter().any(|mark| written.contains(mark));
    if commented {
        return Err(Error::usage(
            format!("{key} has a comment after its value"),
            "Put the comment on a line of its own",
        ));
    }
    property.kind.parse(value).map_err(|expected| {
        let shown = if property.kind.is_secret() { "that".to_owned() } else { format!("{written:?}") };
        Error::usage(format!("{key} cannot be {shown}"), format!("Give {expected}"))
    })
}
