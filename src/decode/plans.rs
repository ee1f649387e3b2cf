//! The plans that a decoder keeps, and when it compiles another.

use super::marks::Marker;
use super::outcome::Decoded;
use super::plan::Plan;
use super::to_rows::RowMaker;
use super::wire::pattern::Payload;
use super::wire::stencil::Misses;
use crate::model::{Mark, Record};

/// About one for each table of a topic.
const MAX_PLANS: usize = 64;
/// Messages with no schema are told apart only by reading them, so only this many plans are tried on one.
const MAX_TRIES: usize = 3;

#[derive(Default)]
pub struct Plans {
    /// Most recently used first.
    #[allow(clippy::vec_box, reason = "any record may reorder the plans, and a box is cheaper to move")]
    plans: Vec<Box<Plan>>,
    /// Counts the records that a plan might have taken, and none did.
    pub misses: Misses,
    #[cfg(test)]
    pub hits: usize,
}

impl Plans {
    pub fn is_empty(&self) -> bool {
        self.plans.is_empty()
    }

    /// `None` leaves the record to the plain path.
    #[inline]
    pub fn add(
        &mut self,
        record: &Record<'_>,
        payload: Payload<'_>,
        rows: &mut RowMaker,
        mut marking: Option<(&mut Marker, &mut Mark)>,
    ) -> Option<Decoded> {
        let mut tries = 0;
        for (rank, plan) in self.plans.iter_mut().enumerate() {
            if !plan.may_fit(payload, rows) {
                continue;
            }
            if let Some(decoded) = plan.add(record, payload, rows, &mut marking) {
                if rank > 0 {
                    self.plans[..=rank].rotate_right(1);
                }
                #[cfg(test)]
                {
                    self.hits += 1;
                }
                return Some(decoded);
            }
            tries += 1;
            if tries == MAX_TRIES {
                break;
            }
        }
        None
    }

    /// If there are too many plans, this drops the one that has gone unused for longest.
    pub fn keep(&mut self, plan: Plan) {
        self.plans.insert(0, Box::new(plan));
        self.plans.truncate(MAX_PLANS);
    }
}
