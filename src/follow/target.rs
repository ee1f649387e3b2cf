//! What a follower needs of the system that it feeds.

use std::collections::{BTreeMap, BTreeSet};

use crate::index::{Document, Join};
use crate::model::{Error, Key, Result};
use crate::policy::follow::Edition;

/// An edition is known by its number. Every call may be repeated, and may come from an owner that has been superseded
/// and does not know it yet.
pub trait Target: Send + Sync {
    /// See [`Layout::fields`](crate::policy::follow::Layout::fields). It fails if such documents cannot be kept.
    fn fields(&self, join: &Join) -> Result<BTreeMap<String, String>>;

    /// What the system calls a key's document. No two keys have the same.
    fn label(&self, join: &Join, key: &Key) -> String;

    /// The editions that the system has.
    fn editions(&self) -> Result<BTreeSet<i64>>;

    /// Makes an empty edition.
    fn make(&self, edition: i64, join: &Join) -> Result<()>;

    /// Adds the fields that an edition lacks.
    fn grow(&self, edition: i64, join: &Join) -> Result<()>;

    /// Lets in only requests under this pass, turns readers to their edition, and deletes the editions that are done with.
    /// It must leave alone whatever has a higher number than the version, since that is a later owner's.
    fn arrange(&self, arrangement: &Arrangement<'_>) -> Result<()>;

    /// Replaces or deletes each document, unless the edition has it in a version as high. After an error, some of that may
    /// have been done, or may yet be.
    fn send(
        &self,
        edition: i64,
        pass: i64,
        join: &Join,
        documents: &[&Document],
        version: i64,
    ) -> Result<Vec<Outcome>>;

    /// Makes all that has been sent readable.
    fn publish(&self, edition: i64) -> Result<()>;
}

pub struct Arrangement<'a> {
    /// Those that are in use. Readers get the first once it is filled, or at once if they have none.
    pub editions: Vec<&'a Edition>,
    /// It rises with each new owner, and after each request whose fate is unknown.
    pub pass: i64,
    /// The highest that this owner has taken.
    pub version: i64,
}

/// What has become of one document.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// It would be refused again. This is the cause.
    Refused(String),
    /// It was not taken, for a reason that is not its own.
    Again(Error),
}
