//! What befalls the shop besides the common faults: its search server, its connector, and what its operators do.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;

use super::source::Source;
use crate::fleet::Fleet;
use crate::proxy::{Condition, Link};
use crate::schedule::{Blow, Fault};
use crate::support::db::Db;
use crate::support::services::Private;
use crate::support::wait_until;

pub struct Shop<'a> {
    pub fleet: &'a Fleet<'a>,
    pub source: &'a Source,
    pub search_server: &'a Private,
    /// The controllers' way to the search server.
    pub search_link: Arc<Link>,
    /// Of the search index, and the prefix of the topics.
    pub name: &'a str,
    pub config: PathBuf,
    /// The secondary indexes that reloads have asked for.
    pub new_indexes: Mutex<Vec<String>>,
}

impl Shop<'_> {
    pub fn faults(&self, has_whole_transactions: bool) -> Vec<Fault<'_>> {
        let fault = |name, inflict| Fault::new(name, self, inflict);
        let mut faults = vec![
            fault("crash the search server", Self::crash_search_server),
            fault("cut or stall the search server's link", Self::break_search_link),
            fault("rebuild the search index", Self::rebuild_search_index),
            fault("rename a column and rename it back", Self::rename_column),
            fault("refill a table", Self::refill_table),
            fault("damage rows and repair them", Self::repair),
            fault("reload the properties", Self::reload),
        ];
        // Outside a group, what a connector sends again rewinds rows for a moment, and is in the history twice.
        if has_whole_transactions {
            faults.push(fault("crash the connector", |shop, _| shop.source.crash_connector()));
        }
        faults
    }

    fn crash_search_server(&self, _: Blow) {
        self.search_server.crash();
        self.search_server.restart();
    }

    fn break_search_link(&self, mut blow: Blow) {
        let condition = if blow.random.bool() { Condition::Cut } else { Condition::Stalled };
        self.search_link.set_for(condition, blow.duration);
    }

    fn rebuild_search_index(&self, mut blow: Blow) {
        self.operate(&["search", "rebuild", self.name], &mut blow);
    }

    fn rename_column(&self, mut blow: Blow) {
        let (table, column) = if blow.random.bool() { ("orders", "note") } else { ("stock", "label") };
        self.operate(&["table", "rename-column", table, column, "remark"], &mut blow);
        sleep(blow.duration / 2);
        self.operate(&["table", "rename-column", table, "remark", column], &mut blow);
    }

    fn refill_table(&self, mut blow: Blow) {
        let table = if blow.random.bool() { "visits" } else { "stock" };
        self.operate(&["table", "refill", table], &mut blow);
    }

    /// The source never changes these rows, so only the repair, or a refill, can put them right.
    fn repair(&self, mut blow: Blow) {
        let id = blow.random.i64(1001..1200);
        for damage in [
            format!("UPDATE stock SET amount = -1 WHERE id = {id}"),
            format!("DELETE FROM stock WHERE id = {id} + 1"),
        ] {
            wait_until("the damage", || Db::at(&self.fleet.index_url).try_rows(&damage).is_ok());
        }
        let topic = format!("{}.public.stock", self.name);
        self.operate(&["verify", &topic, "--source", &self.source.url, "--repair"], &mut blow);
    }

    fn reload(&self, mut blow: Blow) {
        let index = format!("new{}", blow.random.u32(..));
        let text =
            format!("stream.kafka.topic.name={}.public.visits\ntable.index.{index}=pages\n", self.name);
        std::fs::write(self.config.join("topics/visits.properties"), text).unwrap();
        self.new_indexes.lock().push(format!("visits_{index}"));
        // The others must notice by themselves.
        self.fleet.hang_up(blow.seat);
    }

    /// Half of the time the command is first killed on its way. Then it is run until it succeeds, since another fault may
    /// make it fail.
    fn operate(&self, words: &[&str], blow: &mut Blow) {
        let mut may_be_done = false;
        if blow.random.bool() {
            let _killed = self.fleet.command(words);
            sleep(Duration::from_millis(blow.random.u64(..1500)));
            may_be_done = true;
        }
        wait_until(&format!("{words:?} to succeed"), || {
            let output = self.fleet.command(words).finish();
            self.fleet
                .tell(format!("{words:?} exits with {:?}: {}{}", output.code, output.stdout, output.stderr));
            let is_done = output.code == Some(0) || (may_be_done && output.stderr.contains("has no column"));
            may_be_done = true;
            if !is_done {
                sleep(Duration::from_millis(500));
            }
            is_done
        });
    }
}
