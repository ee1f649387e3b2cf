//! Documents that have been read from one snapshot, and their way to the editions.

use super::batches::Batch;
use super::round::Round;
use super::target::{Outcome, Target};
use crate::index::{Document, Join};
use crate::model::Result;
use crate::policy::follow::FollowerState;

pub struct Parcel {
    /// It has just this parcel's keys.
    pub round: Round,
    pub batch: Batch,
    /// What the documents were read by. The follower may have a newer one by the time that they are sent.
    pub join: Join,
    /// Taken before they were read.
    pub version: i64,
}

impl Parcel {
    pub fn documents(&self) -> &[Document] {
        match &self.batch {
            Batch::Documents(documents) => documents,
            Batch::TooLarge(_) => &[],
        }
    }

    /// Sends it to each edition that it is for, and gives each key's outcome. A document is done with only if it is in all
    /// of them.
    pub fn send(&self, target: &dyn Target, state: &FollowerState, pass: i64) -> Result<Vec<Outcome>> {
        let documents = match &self.batch {
            Batch::TooLarge(cause) => return Ok(vec![Outcome::Refused(cause.clone())]),
            Batch::Documents(documents) if documents.is_empty() => return Ok(Vec::new()),
            Batch::Documents(documents) => documents,
        };
        let key = self.join.describe_key();
        let live = state.live.as_ref().filter(|live| !self.round.is_from_scan && live.layout.key == key);
        let next = state.next.as_ref().filter(|next| next.is_made);
        // An edition that is known to be wrong, and is being replaced, may well refuse today's documents.
        let editions =
            [live.map(|live| (live.number, state.is_behind)), next.map(|next| (next.number, false))];
        let mut outcomes = vec![Outcome::Done; documents.len()];
        for (edition, may_refuse) in editions.into_iter().flatten() {
            let own = target.send(edition, pass, &self.join, documents, self.version)?;
            for (outcome, own) in outcomes.iter_mut().zip(own) {
                match own {
                    Outcome::Again(_) => *outcome = own,
                    Outcome::Refused(_) if !may_refuse && *outcome == Outcome::Done => *outcome = own,
                    Outcome::Refused(_) | Outcome::Done => {}
                }
            }
        }
        Ok(outcomes)
    }
}
