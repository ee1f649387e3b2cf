//! Whole transactions: where a group's partitions can be cut so that the index gets a state that the source had.
//!
//! The [`Cutter`] is told each record's mark, in any order between partitions, and offers the newest cut.
//! `docs/transactions.md` says what users can count on, and `docs/architecture.md` how the parts fit.
//!
//! | Word | Meaning |
//! |---|---|
//! | run | Records of one transaction that follow each other in a partition |
//! | passed | A transaction is passed once it is complete, and so is every one that committed before it |
//! | stranded | A passed transaction's run lies behind one that is not passed, so there is no cut here |
//! | loose | A change that is applied as it comes, because nothing counts it. The group is then in *doubt* |
//! | waived | A transaction that is passed without being counted, since part of it may have been read before |
//! | counted | A group is counted while no passed transaction can have a record that is yet to come, so that one at a passed position is a copy |
//! | witness | A transaction whose changes were all counted, and which was sent after every record that was not |
//! | numbering | The numbers that a connector gives one table's changes in a transaction. A restart can begin a new one |
//! | barrier | A time before which every partition has been read. It stands in where there is no count |

mod cutter;
mod hold_up;
mod lane;
mod numbering;
mod order;
mod repeats;
mod transaction;

pub use self::cutter::{Cutter, Held, Lead, TopicCut};
pub use self::hold_up::Fault;

#[cfg(test)]
mod tests;
