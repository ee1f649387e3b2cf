//! An imaginary bank, whose transfers two controllers mirror at once: topic by topic, and in whole transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::config::Config;
use crate::index::Index;
use crate::kafka::Feeder;
use crate::model::{Error, Result};
use crate::telemetry::now_ms;
use crate::wait::{Request, Waiter};

const TABLES: [&str; 2] = ["checking", "savings"];
const CUSTOMERS: usize = 20;
pub const TRANSFERS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(120);
const TOTAL: &str = "SELECT (SELECT sum(balance) FROM checking) + (SELECT sum(balance) FROM savings)";

pub struct Bank<'a> {
    topics: &'a Topics,
    feeder: &'a Feeder,
    /// What each customer has moved from checking to savings.
    moved: [i64; CUSTOMERS],
    transfers: u64,
}

/// The two tables' topics, and the transaction topic.
pub struct Topics {
    pub checking: String,
    pub savings: String,
    pub transactions: String,
}

impl Topics {
    pub fn beside(shop_topic: &str) -> Self {
        Self {
            checking: format!("{shop_topic}.bank.public.checking"),
            savings: format!("{shop_topic}.bank.public.savings"),
            transactions: format!("{shop_topic}.bank.transaction"),
        }
    }
}

impl<'a> Bank<'a> {
    /// Sends a first transfer, from which the controllers make the tables.
    pub fn open(topics: &'a Topics, feeder: &'a Feeder) -> Result<Self> {
        let mut bank = Self { topics, feeder, moved: [0; CUSTOMERS], transfers: 0 };
        bank.transfer()?;
        feeder.flush()?;
        Ok(bank)
    }

    /// Adds up each mirror's balances after each transfer, and returns how often each total was wrong. The second
    /// mirror is the one that applies whole transactions. Both controllers must be running.
    pub fn count_wrong_totals(&mut self, configs: &[Arc<Config>; 2]) -> Result<[u64; 2]> {
        let everything = Request::new(Vec::new(), Vec::new(), None, PATIENCE)?;
        configs.iter().try_for_each(|config| Waiter::new(config).wait(&everything))?;
        let mut readers = configs.each_ref().map(|config| Index::for_command(config));
        let mut wrong = [0; 2];
        let began = Instant::now();
        for number in 1..=TRANSFERS {
            self.transfer()?;
            for (reader, wrong) in readers.iter_mut().zip(&mut wrong) {
                *wrong += u64::from(reader.read(|tx| tx.query(TOTAL, &[]))?[0][0].as_int() != Some(0));
            }
            std::thread::sleep(Duration::from_millis(2 * number).saturating_sub(began.elapsed()));
        }
        self.feeder.flush()?;
        Waiter::new(&configs[1]).wait(&everything)?;
        let saved = readers[1].read(|tx| tx.query("SELECT sum(balance) FROM savings", &[]))?;
        if wrong[1] > 0 || saved[0][0].as_int() != Some(self.moved.iter().sum()) {
            return Err(Error::conflict(
                "the mirror had a state that the bank never had",
                "Report this as a bug",
            ));
        }
        Ok(wrong)
    }

    /// Sends one transaction as Debezium would.
    fn transfer(&mut self) -> Result<()> {
        self.transfers += 1;
        let customer = self.transfers as usize % CUSTOMERS;
        self.moved[customer] += fastrand::i64(1..100);
        let Topics { checking, savings, transactions } = self.topics;
        let previous = 10 * self.transfers;
        let ts_ms = now_ms();
        let id = |lsn: u64| format!("{}:{lsn}", self.transfers);
        let begin = json!({"status": "BEGIN", "id": id(previous), "event_count": null, "ts_ms": ts_ms});
        self.feeder.send(transactions, "", &begin.to_string())?;
        for (topic, table, sign) in [(checking, TABLES[0], -1), (savings, TABLES[1], 1)] {
            let change = json!({
                "op": "u",
                "after": {"id": customer, "balance": sign * self.moved[customer]},
                "source": {
                    "version": "3.7.1.Final", "schema": "public", "table": table, "lsn": previous + 1, "ts_ms": ts_ms,
                    "sequence": format!(r#"["{previous}","{}"]"#, previous + 1),
                },
                "transaction": {"id": id(previous + 1), "data_collection_order": 1},
            });
            self.feeder.send(topic, &json!({"id": customer}).to_string(), &change.to_string())?;
        }
        let counts =
            TABLES.map(|table| json!({"data_collection": format!("public.{table}"), "event_count": 1}));
        let end = json!({"status": "END", "id": id(previous + 10), "event_count": 2, "data_collections": counts, "ts_ms": ts_ms});
        self.feeder.send(transactions, "", &end.to_string())
    }
}
