//! A set of validated properties, each remembering where it was set.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::file;
use super::kind::{Kind, Validated};
use super::properties::{
    ALL, CLIENT_PROPERTY, MASK, Property, START_FROM, Scope, TOPIC_NAME, TOPIC_PATTERN, for_one_table,
};
use super::syntax::list;
use crate::model::temporal::second_text;
use crate::model::{Error, Result};
use crate::policy::ledger::topic::{Override, Stamp};
use crate::policy::shaping::IndexSpec;

/// Where a property was set.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Default,
    File {
        path: PathBuf,
        line: usize,
    },
    Argument,
    Live(Stamp),
    /// In the words of the controller that read it.
    Reported(String),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Argument => f.write_str("-X"),
            Self::Reported(place) => f.write_str(place),
            Self::Live(Stamp { by, at_ms }) => {
                write!(f, "set by {} at {}", by.escape_debug(), second_text(*at_ms))
            }
        }
    }
}

/// One property's value, and where it was set.
pub struct Entry<'a> {
    pub key: &'a str,
    pub value: &'a str,
    pub place: Place,
}

/// An [`Entry`] as the ledger stores it.
#[derive(Serialize, Deserialize)]
pub(super) struct Reported {
    key: String,
    value: String,
    place: String,
}

/// Values by key, with an alias under its property's main name.
#[derive(Clone, Default, PartialEq)]
pub struct Layer(BTreeMap<String, (Validated, Place)>);

/// Shows only the keys, since values may be secrets.
impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Layer {
    /// A controller's file may also hold defaults for topics; a topic's file holds only its own.
    pub(super) fn from_file(path: &Path, scope: Scope) -> Result<Self> {
        let mut layer = Self::default();
        for line in file::read(path)? {
            let place = Place::File { path: path.to_owned(), line: line.number };
            layer.set_line(&line.text, scope, &place).map_err(|error| error.at(place))?;
        }
        Ok(layer)
    }

    pub(super) fn from_arguments(arguments: &[String]) -> Result<Self> {
        let mut layer = Self::default();
        for argument in arguments {
            layer
                .set_line(argument, Scope::Controller, &Place::Argument)
                .map_err(|error| error.at(Place::Argument))?;
        }
        Ok(layer)
    }

    /// A topic's live overrides. One that only a newer release knows is ignored.
    pub(super) fn from_overrides(overrides: &BTreeMap<String, Override>) -> Self {
        let mut layer = Self::default();
        for (key, Override { value, stamp }) in overrides {
            if let Some(property) = Property::find(key)
                && let Ok(parsed) = property.kind.parse(value)
            {
                layer.0.insert(key.clone(), (parsed, Place::Live(stamp.clone())));
            }
        }
        layer
    }

    /// Each of a topic's properties that has a value, with that value and where it came from.
    pub fn effective(&self) -> Vec<Entry<'_>> {
        let mut values = Vec::new();
        for property in ALL.iter().filter(|property| property.scope == Scope::Topic) {
            let is_its = |key: &str| Property::find(key).is_some_and(|own| own.name == property.name);
            let set = self.0.iter().filter(|(key, _)| is_its(key));
            values.extend(set.map(|(key, (parsed, place))| Entry {
                key,
                value: shown(property, parsed),
                place: place.clone(),
            }));
            if !self.is_set(property) && !property.default.is_empty() {
                values.push(Entry { key: property.name, value: property.default, place: Place::Default });
            }
        }
        values
    }

    /// The properties for topics, without their secrets, for a controller to tell others what it runs.
    pub(super) fn report(&self) -> Vec<Reported> {
        let report = |(key, (parsed, place)): (&String, &(Validated, Place))| {
            let property = Property::find(key).filter(|property| property.scope == Scope::Topic)?;
            Some(Reported {
                key: key.clone(),
                value: shown(property, parsed).into(),
                place: place.to_string(),
            })
        };
        self.0.iter().filter_map(report).collect()
    }

    /// It is good only for [`Self::effective`], since its values are not parsed.
    pub(super) fn from_report(report: &[Reported]) -> Self {
        let entry = |Reported { key, value, place }: &Reported| {
            (key.clone(), (Validated { text: value.clone(), number: 0 }, Place::Reported(place.clone())))
        };
        Self(report.iter().map(entry).collect())
    }

    /// The keys of a controller's own properties that have another value in `other`, or none.
    pub(super) fn controller_keys_unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differs = move |key: &str| {
            let Some(property) = Property::find(key).filter(|property| property.scope == Scope::Controller)
            else {
                return false;
            };
            let text =
                |layer: &'a Self| layer.0.get(key).map_or(property.default, |(parsed, _)| &parsed.text);
            text(self) != text(other)
        };
        self.0.keys().merge(other.0.keys()).dedup().map(String::as_str).filter(move |key| differs(key))
    }

    /// Merges layers. Where several have a key, the last wins.
    pub(super) fn stack<'a>(layers: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(layers.into_iter().flat_map(|layer| layer.0.clone()).collect())
    }

    /// For each table that has a property of its own, this layer as it holds for that table.
    pub(super) fn by_table(&self) -> BTreeMap<&str, Self> {
        let mut layers = BTreeMap::new();
        for (key, value) in &self.0 {
            if let Some((table, key)) = for_one_table(key) {
                let for_all = || {
                    Self(
                        self.0
                            .iter()
                            .filter(|(key, _)| key.starts_with("table."))
                            .map(|(key, value)| (key.clone(), value.clone()))
                            .collect(),
                    )
                };
                layers.entry(table).or_insert_with(for_all).0.insert(key, value.clone());
            }
        }
        layers
    }

    /// The key of a mask that needs a secret.
    pub(super) fn hashing_key(&self) -> Option<&str> {
        let is_mask = |key: &str| Property::find(key).is_some_and(|property| property.name == MASK.name);
        let hashing =
            self.0.iter().find(|(key, (mask, _))| mask.text.eq_ignore_ascii_case("hash") && is_mask(key));
        hashing.map(|(key, _)| key.as_str())
    }

    fn set_line(&mut self, line: &str, scope: Scope, place: &Place) -> Result<()> {
        // The line is not quoted back: it may be a password that lost its key.
        let (key, written) =
            file::split(line).ok_or_else(|| Error::usage("there is no '='", "Write key=value"))?;
        let (key, property) = resolve_key(key, scope)?;
        let value = file::expand(written, |name| std::env::var(name).ok()).map_err(|error| error.at(key))?;
        let parsed = parse_value(property, key, &value, written)?;
        // A later -X is meant to win, but two lines of one file are a mistake.
        if let Some((earlier, first @ Place::File { .. })) = self.0.get(key)
            && *earlier != parsed
        {
            return Err(Error::usage(
                format!("{key} has another value at {first}"),
                "Keep one of the two lines",
            ));
        }
        self.0.insert(key.to_owned(), (parsed, place.clone()));
        Ok(())
    }

    /// Adds a property that follows from another, which was set at `place`.
    pub(super) fn imply(&mut self, key: String, text: String, place: Place) {
        self.0.insert(key, (Validated { text, number: 0 }, place));
    }

    pub fn place(&self, key: &str) -> Place {
        self.0.get(key).map_or(Place::Default, |(_, place)| place.clone())
    }

    pub(super) fn is_set(&self, property: &Property) -> bool {
        self.0.contains_key(property.name)
    }

    /// The property's value, or else its default.
    pub(super) fn text(&self, property: &Property) -> &str {
        self.0.get(property.name).map_or(property.default, |(parsed, _)| &parsed.text)
    }

    /// The same as a number: 0 or 1 for a flag, bytes for a size, and milliseconds for a time.
    pub(super) fn number(&self, property: &Property) -> i64 {
        match self.0.get(property.name) {
            Some((parsed, _)) => parsed.number,
            None => property.kind.parse(property.default).expect("a test parses every default").number,
        }
    }

    pub(super) fn flag(&self, property: &Property) -> bool {
        self.number(property) != 0
    }

    /// The number of a property that zero or less switches off.
    pub(super) fn limit(&self, property: &Property) -> Option<i64> {
        Some(self.number(property)).filter(|number| *number > 0)
    }

    /// The members of a family such as `table.index.*`. Each one's key is only what stands for the `*`.
    pub(super) fn family<'a>(&'a self, property: &'a Property) -> impl Iterator<Item = Entry<'a>> {
        self.0.iter().filter_map(|(key, (parsed, place))| {
            Some(Entry { key: property.wildcard(key)?, value: &parsed.text, place: place.clone() })
        })
    }
}

fn shown<'a>(property: &Property, parsed: &'a Validated) -> &'a str {
    if property.kind.is_secret() { "<hidden>" } else { &parsed.text }
}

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
    let text = parse_value(property, key, value, value)?.text;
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

/// The key under its main name, with its declaration.
fn resolve_key(key: &str, scope: Scope) -> Result<(&str, &'static Property)> {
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
    let misplaced = match (scope, property.scope) {
        (Scope::Controller | Scope::Topic, Scope::Search) => {
            Some(("a search index's property", "Set it in search/NAME.properties, in the folder of --config"))
        }
        (Scope::Search, Scope::Controller | Scope::Topic) => {
            Some(("not a search index's property", ELSEWHERE))
        }
        (Scope::Topic, Scope::Controller) => Some(("not a topic's property", ELSEWHERE)),
        _ => None,
    };
    if let Some((what, remedy)) = misplaced {
        return Err(Error::usage(format!("{key} is {what}"), remedy));
    }
    Ok((if property.alias == Some(key) { property.name } else { key }, property))
}

/// `written` is the value before `${ENV}` was expanded, which is the only form that is shown.
fn parse_value(property: &Property, key: &str, value: &str, written: &str) -> Result<Validated> {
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
