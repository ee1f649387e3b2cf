//! Shapes what is stored, as a table's [`Rules`] say.
//!
//! A [`Shaper`] does its part as changes leave the decoder, so that nothing later sees a masked value or a row that the
//! filter leaves out. It also gives rows with no key an id, and makes the *journal*: the table `TABLE_history`.
//! Soft deletes and the names of columns are left to the index, so the archive has deletes and names as they were sent.

mod expression;
mod filter;
mod index_spec;
pub mod journal;
mod masker;
mod predicate;
pub mod removals;
mod rules;
mod scalar;
mod shaper;
mod stamp;

pub use self::filter::Filter;
pub use self::index_spec::{IndexSpec, Indexing, Unbuildable};
pub use self::masker::Masker;
pub use self::predicate::{Predicate, Verdict};
pub use self::rules::{Applied, RuleBook, Rules};
pub use self::shaper::Shaper;
pub use self::stamp::{Stamp, Stamps};

#[cfg(test)]
mod tests;
