//! Compares what readers of a search index get with the documents that the tables make.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::client::Client;
use super::ids::{id_of, is_hashed, values_of};
use super::source::SourceWriter;
use crate::config::SearchSettings;
use crate::follow::{Batch, Batches, Goal, read_joined};
use crate::index::{Document, Index, Join};
use crate::model::{ColumnType, Error, Key, Result};

const PAGE: usize = 2000;
/// How long a difference is given to turn out to be a change that was on its way.
const PATIENCE: Duration = Duration::from_secs(15);

pub enum Difference {
    Missing,
    /// The server has a document, and the table no row.
    Extra,
    /// In these fields.
    Unequal(Vec<String>),
    /// With the cause.
    NotRead(String),
}

#[derive(Default)]
pub struct Verdict {
    pub equal: u64,
    pub differing: u64,
    /// Why the follower had not caught up when some of those were found, if it had not.
    pub awaited: Option<String>,
}

struct Comparison<'a> {
    name: &'a str,
    client: Client,
    index: &'a mut Index,
    join: &'a Join,
    key_types: Vec<&'a ColumnType>,
    batches: Batches,
    /// The keys that seem to differ. They are looked at again once the follower has caught up.
    suspects: Vec<Key>,
    /// The ids that are hashed, of the rows that the table has. No key can be had from those.
    hashed: HashSet<String>,
    verdict: Verdict,
    report: &'a mut dyn FnMut(&str, Difference),
}

#[derive(Deserialize)]
struct Got {
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
    error: Option<Json>,
}

/// `report` is given the id of each document that differs.
pub fn verify(
    settings: &SearchSettings,
    index: &mut Index,
    report: &mut dyn FnMut(&str, Difference),
) -> Result<Verdict> {
    let follower = &settings.follower;
    let join = index.read(|tx| tx.documents().join(&follower.name, &follower.documents))?;
    let mut comparison = Comparison {
        name: &follower.name,
        client: Client::new(&settings.server)?,
        index,
        join: &join,
        key_types: join.key_fields().map(|field| field.ty).collect(),
        batches: Batches::new(follower),
        suspects: Vec::new(),
        hashed: HashSet::new(),
        verdict: Verdict::default(),
        report,
    };
    // The ids are listed as of this moment, so none is of a row that comes after the table is read.
    let mut ids = comparison.open_scroll()?;
    let outcome = comparison.go_through_rows().and_then(|()| comparison.go_through_ids(&mut ids));
    // If this fails, the server drops the scroll by itself in the end.
    let _ = comparison.client.send_json(
        Method::DELETE,
        "_search/scroll",
        &json!({"scroll_id": ids["_scroll_id"]}),
    );
    outcome?;
    comparison.confirm()?;
    Ok(comparison.verdict)
}

impl Comparison<'_> {
    fn go_through_rows(&mut self) -> Result<()> {
        let mut after: Option<String> = None;
        loop {
            let (keys, end) = read_joined(self.index, self.join, |tx| {
                tx.documents().page(self.join, after.as_deref(), PAGE)
            })?;
            self.hashed.extend(keys.iter().map(|key| id_of(&self.key_types, key)).filter(|id| is_hashed(id)));
            self.in_batches(&keys, |this, documents| {
                for (document, difference) in documents.iter().zip(this.differences(&documents)?) {
                    match difference {
                        Some(_) => this.suspects.push(document.key.clone()),
                        None => this.verdict.equal += 1,
                    }
                }
                Ok(())
            })?;
            self.confirm_if_many()?;
            after = end;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    fn open_scroll(&self) -> Result<Json> {
        let query = json!({"_source": false, "sort": ["_doc"], "size": PAGE});
        let path = format!("{}/_search?scroll=12h&allow_partial_search_results=false", self.name);
        self.client.send_json(Method::POST, &path, &query)?.json()
    }

    /// Finds the documents that have no row.
    fn go_through_ids(&mut self, page: &mut Json) -> Result<()> {
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            let mut keys = Vec::new();
            for id in hits.iter().filter_map(|hit| hit["_id"].as_str()) {
                if self.hashed.contains(id) {
                    continue;
                }
                let key = values_of(&self.key_types, id).map(|values| self.join.key_of(values));
                match key.filter(|key| id_of(&self.key_types, key) == id) {
                    Some(key) => keys.push(key),
                    None => self.report_if_still_there(id)?,
                }
            }
            self.in_batches(&keys, |this, documents| {
                this.suspects
                    .extend(documents.into_iter().filter(|it| it.contents.is_none()).map(|it| it.key));
                Ok(())
            })?;
            self.confirm_if_many()?;
            let next = json!({"scroll": "5m", "scroll_id": page["_scroll_id"]});
            *page = self.client.send_json(Method::POST, "_search/scroll", &next)?.json()?;
        }
        Ok(())
    }

    /// For an id that no row had.
    fn report_if_still_there(&mut self, id: &str) -> Result<()> {
        self.let_follower_catch_up()?;
        if self.fetch(&[id.to_owned()])?[0].is_some() {
            self.add(id, Difference::Extra);
        }
        Ok(())
    }

    fn confirm_if_many(&mut self) -> Result<()> {
        if self.suspects.len() >= PAGE { self.confirm() } else { Ok(()) }
    }

    /// A suspect differs if the server still has something else after the follower has caught up, and the tables have
    /// stood still for that document meanwhile.
    fn confirm(&mut self) -> Result<()> {
        let suspects = std::mem::take(&mut self.suspects);
        self.in_batches(&suspects, |this, before| {
            this.let_follower_catch_up()?;
            let differences = this.differences(&before)?;
            let keys = before.iter().map(|document| document.key.clone()).collect_vec();
            let mut after = Vec::new();
            this.in_batches(&keys, |_, documents| {
                after.extend(documents);
                Ok(())
            })?;
            for ((document, later), difference) in before.iter().zip(&after).zip(differences) {
                let has_changed =
                    document.key == later.key && this.expected(document) != this.expected(later);
                match difference {
                    Some(difference) if !has_changed => {
                        this.add(&id_of(&this.key_types, &document.key), difference)
                    }
                    _ => this.verdict.equal += u64::from(later.contents.is_some()),
                }
            }
            Ok(())
        })
    }

    /// It gives up for good the first time that waiting does not help.
    fn let_follower_catch_up(&mut self) -> Result<()> {
        let began = Instant::now();
        let goal = self.index.read(|tx| Goal::set(tx, self.name, None))?;
        while self.verdict.awaited.is_none() {
            let Some(awaited) = self.index.read(|tx| goal.unsent(tx))? else { break };
            self.verdict.awaited = (began.elapsed() >= PATIENCE).then_some(awaited);
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn in_batches(
        &mut self,
        mut keys: &[Key],
        mut each: impl FnMut(&mut Self, Vec<Document>) -> Result<()>,
    ) -> Result<()> {
        while let Some(first) = keys.first() {
            match self.batches.read(self.index, self.join, keys, |_| Ok(()))? {
                Batch::Documents(documents) => {
                    keys = &keys[documents.len()..];
                    each(self, documents)?;
                }
                Batch::TooLarge(cause) => {
                    self.add(&id_of(&self.key_types, first), Difference::NotRead(cause));
                    keys = &keys[1..];
                }
            }
        }
        Ok(())
    }

    fn differences(&self, documents: &[Document]) -> Result<Vec<Option<Difference>>> {
        let ids = documents.iter().map(|document| id_of(&self.key_types, &document.key)).collect_vec();
        let difference =
            |(document, found): (&Document, Option<Box<RawValue>>)| match (self.expected(document), found) {
                (None, None) => None,
                (None, Some(_)) => Some(Difference::Extra),
                (Some(_), None) => Some(Difference::Missing),
                (Some(expected), Some(found)) => {
                    let unequal = unequal_fields(&expected, found.get().as_bytes());
                    (!unequal.is_empty()).then_some(Difference::Unequal(unequal))
                }
            };
        Ok(documents.iter().zip(self.fetch(&ids)?).map(difference).collect())
    }

    fn expected(&self, document: &Document) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        SourceWriter::new(self.join).write(&mut bytes, document.contents.as_ref()?);
        Some(bytes)
    }

    fn fetch(&self, ids: &[String]) -> Result<Vec<Option<Box<RawValue>>>> {
        #[derive(Deserialize)]
        struct Answer {
            docs: Vec<Got>,
        }
        let Answer { docs } = self
            .client
            .send_json(Method::POST, &format!("{}/_mget", self.name), &json!({"ids": ids}))?
            .json()?;
        match docs.iter().find_map(|got| got.error.as_ref()) {
            None if docs.len() == ids.len() => Ok(docs.into_iter().map(|got| got.source).collect()),
            error => {
                let reason = error.and_then(|error| error["reason"].as_str()).unwrap_or_default();
                Err(Error::outage(
                    format!("the search server cannot give some documents: {reason}"),
                    "Try again",
                ))
            }
        }
    }

    fn add(&mut self, id: &str, difference: Difference) {
        self.verdict.differing += 1;
        (self.report)(id, difference);
    }
}

/// Each field is compared as text first, since JSON may be too deep to parse, or have too large a number.
fn unequal_fields(expected: &[u8], found: &[u8]) -> Vec<String> {
    let [expected, found] = [expected, found]
        .map(|it| serde_json::from_slice::<BTreeMap<String, &RawValue>>(it).unwrap_or_default());
    let differs = |name: &&String| {
        let texts = [&expected, &found].map(|fields| fields.get(*name).map_or("null", |value| value.get()));
        texts[0] != texts[1]
            && !matches!(texts.map(serde_json::from_str), [Ok(one), Ok(other)] if is_same(&one, &other))
    };
    expected.keys().chain(found.keys()).unique().filter(differs).cloned().collect()
}

/// A document that was sent before a column was added has no field for it, which is as good as null.
fn is_same(one: &Json, other: &Json) -> bool {
    match (one, other) {
        (Json::Object(a), Json::Object(b)) => {
            a.keys().chain(b.keys()).unique().all(|name| is_same(&one[name], &other[name]))
        }
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_json_and_huge_numbers_are_compared_at_once() {
        let nested =
            |depth: usize, inner: &str| format!("{}{inner}{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let unequal = |one: &str, other: &str| unequal_fields(one.as_bytes(), other.as_bytes());
        assert!(unequal(&nested(500, "1e400"), &nested(500, "1e400")).is_empty());
        assert_eq!(unequal(&nested(500, "1e400"), &nested(500, "2e400")), ["a"]);
        assert!(unequal(&nested(100, "{}"), &nested(100, r#"{"added": null}"#)).is_empty());
        assert_eq!(unequal(r#"{"a":1,"b":null,"c":2}"#, r#"{"a":1,"d":3}"#), ["c", "d"]);
    }
}
