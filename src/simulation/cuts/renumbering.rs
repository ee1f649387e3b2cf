//! What Debezium sends when it resumes within a PostgreSQL transaction, and its slot is behind its stored offset.

use std::ops::Range;

use serde_json::{Value, json};

use super::message::Message;

/// Messages are known by their position among all that the connector has to send.
pub struct Renumbering {
    /// The END of the transaction before the interrupted one.
    previous_end: usize,
    /// The interrupted transaction's BEGIN and the changes that are not sent again.
    skipped: Range<usize>,
    end: usize,
}

fn has_status(message: &Message, status: &str) -> bool {
    message.value.as_ref().is_some_and(|value| value["status"] == status)
}

impl Renumbering {
    /// `None` unless the connector resumes within a transaction, and not within the first.
    pub fn of_restart(messages: &[Message], resumed: usize) -> Option<Self> {
        let begin = messages[..resumed].iter().rposition(|message| has_status(message, "BEGIN"))?;
        let previous_end = messages[..begin].iter().rposition(|message| has_status(message, "END"))?;
        let end = begin + messages[begin..].iter().position(|message| has_status(message, "END"))?;
        (resumed <= end).then_some(Self { previous_end, skipped: begin..resumed, end })
    }

    pub fn resumed(&self) -> usize {
        self.skipped.end
    }

    /// The previous transaction with no changes, and the interrupted one's BEGIN.
    pub fn prelude(&self, messages: &[Message]) -> [Message; 3] {
        let begin = messages[..self.previous_end].iter().rfind(|message| has_status(message, "BEGIN"));
        let mut end = messages[self.previous_end].clone();
        end.value.as_mut().unwrap()["data_collections"] = json!([]);
        [begin.unwrap().clone(), end, messages[self.skipped.start].clone()]
    }

    /// Gives a message's value the new numbers. Returns whether it is a change whose new number is 1.
    pub fn apply(&self, messages: &[Message], at: usize, value: &mut Value) -> bool {
        let skipped = |topic: &str| {
            let changes = messages[self.skipped.clone()].iter().filter(|message| message.value.is_some());
            changes.filter(|message| message.topic == topic).count() as u64
        };
        let lower = |number: &mut Value, by: u64| *number = json!(number.as_u64().unwrap() - by);
        if at == self.end {
            let counts = value["data_collections"].as_array_mut().unwrap();
            for count in counts.iter_mut() {
                let topic = format!("s.{}", count["data_collection"].as_str().unwrap());
                lower(&mut count["event_count"], skipped(&topic));
            }
            counts.retain(|count| count["event_count"] != 0);
        }
        if at >= self.end {
            return false;
        }
        let number = &mut value["transaction"]["data_collection_order"];
        lower(number, skipped(&messages[at].topic));
        *number == 1
    }
}
