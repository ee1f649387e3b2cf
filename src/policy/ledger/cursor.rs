//! How far a topic has come in the control topic, so that each command takes effect once.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::{Error, Offset};
use crate::policy::unknown::UnknownFields;

/// How many of a topic's latest answers are kept, for senders that are still waiting for theirs.
const ANSWERS_KEPT: usize = 64;

/// A command's place in the control topic.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// The control topic's own id, since its offsets start again if it is made again.
    pub control_id: String,
    pub partition: i32,
    pub offset: Offset,
}

/// Which commands have been run for a topic. Every controller reads every command. The first to move the
/// cursor past one runs it, in the same transaction, and the others then skip it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    control_id: String,
    /// The next offset in each partition of the control topic. A topic's commands can be in several, since
    /// senders may use different partitioners.
    next: BTreeMap<i32, Offset>,
    /// Newest first.
    #[serde(rename = "outcomes")]
    answers: VecDeque<Answer>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    /// The cause and the remedy, if the command was refused. It is stored as a JSON array of the two.
    pub refusal: Option<(String, String)>,
}

impl Cursor {
    /// Whether a command has been run already. Offsets alone cannot tell: when the control topic is created
    /// again, a command may be read once under its old id and once under its new. So the command's id counts too.
    pub fn has_passed(&self, delivery: &Delivery, id: &str) -> bool {
        if !id.is_empty() && self.answer(id).is_some() {
            return true;
        }
        self.control_id == delivery.control_id
            && self.next.get(&delivery.partition).is_some_and(|next| delivery.offset < *next)
    }

    /// Records that a command has been run, or refused.
    pub fn pass(&mut self, delivery: &Delivery, id: &str, refusal: Option<&Error>) {
        if self.control_id != delivery.control_id {
            self.control_id.clone_from(&delivery.control_id);
            self.next.clear();
        }
        self.next.insert(delivery.partition, delivery.offset + 1);
        let refusal = refusal.map(|error| (error.cause.clone(), error.remedy.clone()));
        self.answers.push_front(Answer { id: id.to_owned(), refusal });
        self.answers.truncate(ANSWERS_KEPT);
    }

    pub fn answer(&self, id: &str) -> Option<&Answer> {
        self.answers.iter().find(|answer| answer.id == id)
    }
}
