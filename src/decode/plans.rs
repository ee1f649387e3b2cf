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
    plans: Vec<Plan>,
    /// Positions in `plans`, most recently used first.
    recent: Vec<usize>,
    /// Of the records that a plan might have taken.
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
        for (rank, &at) in self.recent.iter().enumerate() {
            let plan = &mut self.plans[at];
            if !plan.may_fit(payload, rows) {
                continue;
            }
            if let Some(decoded) = plan.add(record, payload, rows, &mut marking) {
                if rank > 0 {
                    self.recent[..=rank].rotate_right(1);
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

    /// It may take the place of the one that has gone unused for longest.
    pub fn keep(&mut self, plan: Plan) {
        if self.plans.len() < MAX_PLANS {
            self.recent.push(self.plans.len());
            self.plans.push(plan);
        } else {
            self.plans[self.recent[MAX_PLANS - 1]] = plan;
        }
        self.recent.rotate_right(1);
    }
}
