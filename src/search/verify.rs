//! Compares what readers of a search index get with the documents that the tables make.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::client::Client;
use super::ids::{id_of, is_hashed, values_of};
use super::source::SourceWriter;
use crate::config::SearchSettings;
use crate::follow::{Batch, Batches, Goal};
use crate::index::{Document, Index, Join, Page};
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
    source: Option<Json>,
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
    let first_ids = comparison.open_scroll()?;
    comparison.go_through_rows()?;
    comparison.go_through_ids(first_ids)?;
    comparison.confirm()?;
    Ok(comparison.verdict)
}

impl Comparison<'_> {
    fn go_through_rows(&mut self) -> Result<()> {
        let mut after: Option<String> = None;
        loop {
            let page = Page::after(after.as_deref(), PAGE);
            let (keys, end) = self.index.read(|tx| tx.documents().page(self.join, page))?;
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
    fn go_through_ids(&mut self, mut page: Json) -> Result<()> {
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            let mut keys = Vec::new();
            for id in hits
                .iter()
                .filter_map(|hit| hit["_id"].as_str())
                .filter(|id| !self.hashed.contains(*id))
                .collect_vec()
            {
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
            page = self.client.send_json(Method::POST, "_search/scroll", &next)?.json()?;
        }
        self.client
            .send_json(Method::DELETE, "_search/scroll", &json!({"scroll_id": page["_scroll_id"]}))
            .map(drop)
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
                match difference
                    .filter(|_| document.key != later.key || this.expected(document) == this.expected(later))
                {
                    Some(difference) => this.add(&id_of(&this.key_types, &document.key), difference),
                    None => this.verdict.equal += u64::from(later.contents.is_some()),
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
        let difference = |(document, found): (&Document, Option<Json>)| match (self.expected(document), found)
        {
            (None, None) => None,
            (None, Some(_)) => Some(Difference::Extra),
            (Some(_), None) => Some(Difference::Missing),
            (Some(expected), Some(found)) => {
                let names = [&expected, &found]
                    .into_iter()
                    .filter_map(Json::as_object)
                    .flat_map(|it| it.keys())
                    .unique();
                let unequal =
                    names.filter(|name| !is_same(&expected[name], &found[name])).cloned().collect_vec();
                (!unequal.is_empty()).then_some(Difference::Unequal(unequal))
            }
        };
        Ok(documents.iter().zip(self.fetch(&ids)?).map(difference).collect())
    }

    fn expected(&self, document: &Document) -> Option<Json> {
        let mut bytes = Vec::new();
        SourceWriter::new(self.join).write(&mut bytes, document.contents.as_ref()?);
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    fn fetch(&self, ids: &[String]) -> Result<Vec<Option<Json>>> {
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

/// A document that was sent before a column was added has no field for it, which is as good as null.
fn is_same(one: &Json, other: &Json) -> bool {
    match (one, other) {
        (Json::Object(a), Json::Object(b)) => {
            a.keys().chain(b.keys()).all(|name| is_same(&one[name], &other[name]))
        }
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        _ => one == other,
    }
}
