//! A search index as a follower's target. Each edition is an index on the server, and aliases lead to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json, json};

use super::bulk::{Address, Lines, Sender};
use super::client::{Client, Reply};
use super::fields::check_names;
use super::names::{Named, Names};
use super::{ids, mapping};
use crate::config::SearchSettings;
use crate::follow::{Arrangement, Outcome, Target};
use crate::index::{Document, Join};
use crate::model::{Error, Key, Result};

/// How long the searches that have begun on an old edition get before it is deleted.
const SEARCHES_END: Duration = Duration::from_secs(1);

pub struct SearchTarget {
    client: Client,
    sender: Sender,
    names: Names,
    own_mapping: Map<String, Json>,
    /// The old editions that the server would not delete, as it will not during a snapshot. They hold nothing up.
    undeleted: Mutex<BTreeSet<i64>>,
}

/// By index, its aliases.
type Listing = BTreeMap<String, Aliases>;

#[derive(Deserialize)]
struct Aliases {
    aliases: BTreeMap<String, IgnoredAny>,
}

impl SearchTarget {
    pub fn new(settings: &SearchSettings, index_id: &str) -> Result<Self> {
        Ok(Self {
            client: Client::new(&settings.server)?,
            sender: Sender::new(&settings.server),
            names: Names::new(&settings.follower.name, index_id),
            own_mapping: settings.mapping.clone(),
            undeleted: Mutex::default(),
        })
    }

    /// Says where the server is, and whether it has the search index.
    pub fn check(&self) -> Result<String> {
        self.list(&self.names.pattern())?;
        let shown = self.shown(false)?;
        Ok(format!("{}, {}", self.client.place(), if shown.is_empty() { "not made yet" } else { "made" }))
    }

    fn list(&self, name: &str) -> Result<Listing> {
        let reply = self.client.send(Method::GET, &format!("{name}/_alias?expand_wildcards=all"), None)?;
        if reply.status == StatusCode::NOT_FOUND && reply.refusal().is_of_index() {
            Ok(Listing::new())
        } else {
            reply.json()
        }
    }

    /// The indexes that readers get now.
    fn shown(&self, may_be_others: bool) -> Result<Vec<String>> {
        let name = &self.names.readers;
        let shown: Vec<String> = self.list(name)?.into_keys().collect();
        if shown.contains(name) {
            return Err(Error::conflict(
                format!("the search server has an index {name}, so there can be no alias of that name"),
                "Delete that index, or rename the search index's properties file",
            ));
        }
        match shown.iter().find(|index| self.names.read(index).is_none()) {
            Some(other) if !may_be_others => Err(Error::conflict(
                format!("the alias {name} leads to {other}, which does not follow these tables"),
                format!(
                    "If it is to be replaced, run `freshet search rebuild {name}`. Otherwise rename the search index's properties file"
                ),
            )),
            _ => Ok(shown),
        }
    }

    fn delete(&self, index: &str) -> Result<()> {
        let reply = self.client.send(Method::DELETE, index, None)?;
        if reply.status == StatusCode::NOT_FOUND { Ok(()) } else { reply.json::<IgnoredAny>().map(drop) }
    }

    /// The actions that leave each edition with an alias for this pass, and none for an earlier one.
    fn writer_actions(&self, own: &Listing, arrangement: &Arrangement<'_>) -> Vec<Json> {
        let mut actions = Vec::new();
        for edition in &arrangement.editions {
            let index = self.names.edition(edition.number);
            let wanted = self.names.writer(edition.number, arrangement.pass);
            let aliases = own.get(&index).into_iter().flat_map(|it| it.aliases.keys()).collect_vec();
            for alias in &aliases {
                if matches!(self.names.read(alias), Some(Named::Writer { pass }) if pass < arrangement.pass) {
                    actions.push(json!({"remove": {"index": index, "alias": alias}}));
                }
            }
            if !aliases.contains(&&wanted) {
                actions.push(json!({"add": {"index": index, "alias": wanted}}));
            }
        }
        actions
    }
}

impl Target for SearchTarget {
    fn fields(&self, join: &Join) -> Result<BTreeMap<String, String>> {
        check_names(join)?;
        Ok(mapping::field_kinds(join))
    }

    fn label(&self, join: &Join, key: &Key) -> String {
        ids::id_of(&join.key_fields().map(|field| field.ty).collect_vec(), key)
    }

    fn editions(&self) -> Result<BTreeSet<i64>> {
        let number = |index: &String| match self.names.read(index) {
            Some(Named::Edition(number)) => Some(number),
            _ => None,
        };
        Ok(self.list(&self.names.pattern())?.keys().filter_map(number).collect())
    }

    fn make(&self, edition: i64, join: &Join) -> Result<()> {
        let definition = mapping::definition(join, &self.own_mapping);
        let reply = self.client.send_json(Method::PUT, &self.names.edition(edition), &definition)?;
        if reply.refusal().kind == "resource_already_exists_exception" {
            Ok(())
        } else {
            check_mapped(&reply)
        }
    }

    fn grow(&self, edition: i64, join: &Join) -> Result<()> {
        let definition = mapping::definition(join, &self.own_mapping);
        let path = format!("{}/_mapping", self.names.edition(edition));
        check_mapped(&self.client.send_json(Method::PUT, &path, &definition["mappings"])?)
    }

    fn arrange(&self, arrangement: &Arrangement<'_>) -> Result<()> {
        let Arrangement { editions, pass, .. } = arrangement;
        let own = self.list(&self.names.pattern())?;
        // Deletes make such an index if their alias has gone, and it stands in the way of the alias.
        for index in own.keys() {
            if matches!(self.names.read(index), Some(Named::Writer { pass: own }) if own <= *pass) {
                self.delete(index)?;
            }
        }

        let mut shown =
            self.shown(editions.is_empty() || editions.iter().any(|edition| edition.was_asked_for))?;
        let is_later = |index: &String| matches!(self.names.read(index), Some(Named::Edition(number)) if number > arrangement.version);
        let mut is_turned = false;
        let mut actions = self.writer_actions(&own, arrangement);
        // An owner may have turned readers to the next edition, and ended before it could store that.
        let is_next =
            |index: &String| editions.iter().skip(1).any(|next| self.names.edition(next.number) == *index);
        if let Some(first) = editions.first()
            && let wanted = self.names.edition(first.number)
            && (shown.is_empty() || (first.is_filled && shown != [wanted.clone()]))
            && !shown.iter().any(|index| is_later(index) || is_next(index))
        {
            let alias = &self.names.readers;
            actions.extend(shown.iter().map(|index| json!({"remove": {"index": index, "alias": alias}})));
            actions.push(json!({"add": {"index": wanted, "alias": alias}}));
            is_turned = !shown.is_empty();
            shown = vec![wanted];
        }
        if !actions.is_empty() {
            self.client
                .send_json(Method::POST, "_aliases", &json!({"actions": actions}))?
                .json::<IgnoredAny>()?;
        }

        if is_turned {
            std::thread::sleep(SEARCHES_END);
        }
        for index in own.keys().filter(|index| !shown.contains(index) && !is_later(index)) {
            if let Some(Named::Edition(number)) = self.names.read(index)
                && editions.iter().all(|edition| edition.number != number)
                && let Err(error) = self.delete(index)
                && self.undeleted.lock().insert(number)
            {
                tracing::warn!(index, "an old index cannot be deleted yet: {error}");
            }
        }
        Ok(())
    }

    fn send(
        &self,
        edition: i64,
        pass: i64,
        join: &Join,
        documents: &[&Document],
        version: i64,
    ) -> Result<Vec<Outcome>> {
        let address = Address {
            client: &self.client,
            alias: self.names.writer(edition, pass),
            index: self.names.edition(edition),
        };
        self.sender.send(&address, &Lines::of(join, documents, version))
    }

    fn publish(&self, edition: i64) -> Result<()> {
        let path = format!("{}/_refresh", self.names.edition(edition));
        let answer: Json = self.client.send(Method::POST, &path, None)?.json()?;
        if answer["_shards"]["failed"] == 0 {
            return Ok(());
        }
        Err(Error::outage(
            "some shards could not be refreshed",
            "See the search server's log; Freshet goes on once it is well",
        ))
    }
}

fn check_mapped(reply: &Reply) -> Result<()> {
    match reply.json::<IgnoredAny>() {
        Err(error) if error.is_unexplained() => Err(Error::conflict(
            error.cause,
            "Correct the file that search.mapping.file names. If a limit is the cause, raise the limit there",
        )),
        answer => answer.map(drop),
    }
}
