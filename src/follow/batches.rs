//! Reads the documents for a list of keys, as many at a time as there is memory for.

use super::snapshot::read_joined;
use crate::index::{Document, Index, Join, Transaction};
use crate::model::{Key, Result};
use crate::policy::follow::FollowerSettings;

const MAX_KEYS: usize = 5000;

pub struct Batches {
    /// How many documents are likely to fit, going by the last ones.
    keys: usize,
    batch_bytes: usize,
    document_bytes: usize,
}

pub enum Batch {
    /// For the first so many keys.
    Documents(Vec<Document>),
    /// The first key's document is too large to be read at all. This is the cause.
    TooLarge(String),
}

impl Batches {
    pub fn new(settings: &FollowerSettings) -> Self {
        Self { keys: MAX_KEYS, batch_bytes: settings.batch_bytes, document_bytes: settings.document_bytes }
    }

    /// `check` runs in the snapshot that the documents are read from.
    pub fn read(
        &mut self,
        index: &mut Index,
        join: &Join,
        keys: &[Key],
        check: impl Fn(&mut Transaction<'_>) -> Result<()>,
    ) -> Result<Batch> {
        let mut has_shrunk = false;
        let batch = loop {
            let count = self.keys.min(keys.len());
            let max_bytes = if count == 1 { self.document_bytes } else { self.batch_bytes };
            match read_joined(index, join, |tx| {
                check(tx).and_then(|()| tx.documents().read(join, &keys[..count], max_bytes))
            })? {
                Some(documents) => break Batch::Documents(documents),
                None if count == 1 => {
                    break Batch::TooLarge(format!(
                        "it has more than {max_bytes} bytes, an eighth of memory.limit"
                    ));
                }
                None => {
                    self.keys = count / 2;
                    has_shrunk = true;
                }
            }
        };
        if !has_shrunk {
            self.keys = (self.keys + self.keys.div_ceil(4)).min(MAX_KEYS);
        }
        Ok(batch)
    }
}
