//! Documents that have been read from one snapshot, and their way to the editions.

use itertools::Itertools;

use super::batches::Batch;
use super::round::Round;
use super::target::{Outcome, Target};
use crate::index::{Document, Join};
use crate::model::Result;
use crate::policy::follow::{Edition, FollowerState};

pub struct Parcel {
    /// It has just this parcel's keys.
    pub round: Round,
    pub batch: Batch,
    /// What the documents were read by. The follower may have a newer one by the time that they are sent.
    pub join: Join,
    /// Taken before they were read.
    pub version: i64,
}

pub struct Receipt {
    /// One for each key.
    pub outcomes: Vec<Outcome>,
    /// The edition that readers have has not taken a document, and only the next one will put that right.
    pub is_live_wrong: bool,
}

impl Parcel {
    pub fn documents(&self) -> &[Document] {
        match &self.batch {
            Batch::Documents(documents) => documents,
            Batch::TooLarge(_) => &[],
        }
    }

    /// Sends it to each edition that it is for. A document is done with only if it is in all of them.
    pub fn send(&self, target: &dyn Target, state: &FollowerState, pass: i64) -> Result<Receipt> {
        let key = self.join.describe_key();
        let live = state.live.as_ref().filter(|live| !self.round.is_from_scan && live.layout.key == key);
        let next = state.next_to_feed();
        let documents = match &self.batch {
            Batch::Documents(documents) => documents,
            Batch::TooLarge(cause) => {
                let is_live_wrong = live.is_some() && next.is_some();
                return Ok(Receipt { outcomes: vec![Outcome::Refused(cause.clone())], is_live_wrong });
            }
        };
        let send_to = |edition: Option<&Edition>, documents: &[&Document]| match edition {
            Some(edition) if !documents.is_empty() => {
                target.send(edition.number, pass, &self.join, documents, self.version)
            }
            _ => Ok(vec![Outcome::Done; documents.len()]),
        };
        // The next edition gets each document first, so that readers do not step back when they are turned to it.
        let mut outcomes = send_to(next, &documents.iter().collect_vec())?;
        // For the same reason, the live edition gets no change that its successor is going to lack.
        let is_withheld =
            |outcome: &Outcome| matches!(outcome, Outcome::Refused(_)) && state.accepts_refusals();
        let mut is_live_wrong = live.is_some() && outcomes.iter().any(is_withheld);
        let (documents, settled): (Vec<&Document>, Vec<&mut Outcome>) = documents
            .iter()
            .zip(&mut outcomes)
            .filter(|(_, outcome)| !matches!(outcome, Outcome::Again(_)) && !is_withheld(outcome))
            .unzip();
        for (outcome, own) in settled.into_iter().zip(send_to(live, &documents)?) {
            match own {
                Outcome::Done => {}
                // An edition that is being replaced may well refuse today's documents.
                Outcome::Refused(_) if next.is_some() || state.is_behind => is_live_wrong = true,
                Outcome::Refused(_) | Outcome::Again(_) => *outcome = own,
            }
        }
        Ok(Receipt { outcomes, is_live_wrong })
    }
}
