//! The write path against both databases. PostgreSQL's tests are ignored unless asked for, and then
//! need `FRESHET_TEST_POSTGRES`.

mod errors;
mod guesses;
mod ledger;
mod migrations;
mod order;
mod races;
pub mod shaped;
pub mod source;
mod swept;
mod unindexed;

use std::collections::BTreeSet;

use super::Index;
use crate::config::{Config, IndexUrl, TableSettings};
use crate::model::{Result, Tablet};
use crate::policy::shaping::Indexing;

/// An empty index, which goes when this does.
pub struct Scratch {
    url: IndexUrl,
    _dir: tempfile::TempDir,
    drop_schema: Option<String>,
}

impl Scratch {
    pub fn sqlite() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { url: IndexUrl::Sqlite(dir.path().join("index.db")), _dir: dir, drop_schema: None }
    }

    pub fn postgres() -> Self {
        let server =
            std::env::var("FRESHET_TEST_POSTGRES").expect("run scripts/test.sh, which starts PostgreSQL");
        let schema = format!("test_{:016x}", fastrand::u64(..));
        let joiner = if server.contains('?') { '&' } else { '?' };
        let url = IndexUrl::parse(&format!("{server}{joiner}options=-csearch_path%3D{schema}")).unwrap();
        Index::new(&url, None).transact(|tx| tx.query(&format!("CREATE SCHEMA {schema}"), &[])).unwrap();
        Self {
            url,
            _dir: tempfile::tempdir().unwrap(),
            drop_schema: Some(format!("DROP SCHEMA {schema} CASCADE")),
        }
    }

    pub fn open(&self) -> Index {
        let mut index = Index::new(&self.url, None);
        index.initialise(1).unwrap();
        index
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(sql) = &self.drop_schema {
            let _ = Index::new(&self.url, None).transact(|tx| tx.query(sql, &[]));
        }
    }
}

fn settings() -> TableSettings {
    Config::load(None, &[]).unwrap().topic("", &Default::default()).table
}

/// Gives the tablets' topics an entry, as registering them would, and makes their tables.
pub fn prepare(index: &mut Index, tablets: &[Tablet], settings: &TableSettings) -> Result<()> {
    let topics: BTreeSet<&str> = tablets.iter().map(|tablet| tablet.shape().origin.topic.as_str()).collect();
    for topic in topics {
        let sql = "INSERT INTO _freshet_topics VALUES ($1, '{}') ON CONFLICT (name) DO NOTHING";
        index.transact(|tx| tx.query(sql, &[topic.into()]))?;
    }
    index.prepare(tablets, settings, Indexing::Now).map(drop)
}

pub fn write(index: &mut Index, tablets: &[Tablet]) -> Result<()> {
    prepare(index, tablets, &settings())?;
    index.transact(|tx| tx.rows().write(tablets))
}
