//! Finds the records whose rows the database refuses, so that the rest of their batch can go on.

use std::collections::BTreeMap;

use crate::index::{Index, Transaction};
use crate::model::{Error, ErrorKind, Result, Tablet};

/// By partition and offset.
pub type Refusals = BTreeMap<(i32, i64), Error>;

impl Index {
    /// The first `most` of them, by halving. Nothing is committed.
    pub fn find_refused(&mut self, tablets: &[Tablet], most: usize) -> Result<Refusals> {
        let mut found = Refusals::new();
        self.transact(|tx| {
            tx.db.script("SAVEPOINT search")?;
            tx.sift(tablets, most, &mut found)?;
            tx.db.script("ROLLBACK TO search")
        })?;
        Ok(found)
    }
}

impl Transaction<'_> {
    /// What passes stays written, since a later change may be good only on top of it.
    fn sift(&mut self, tablets: &[Tablet], most: usize, found: &mut Refusals) -> Result<()> {
        if found.len() >= most {
            return Ok(());
        }
        self.db.script("SAVEPOINT trial")?;
        let error = match self.write(tablets) {
            Ok(()) => return self.db.script("RELEASE trial"),
            Err(error) if error.kind == ErrorKind::BadRecord => error,
            Err(error) => return Err(error),
        };
        self.db.script("ROLLBACK TO trial; RELEASE trial")?;
        let (first, second) = match tablets {
            [only] if only.rows() == 1 => {
                let version = only.version(0);
                found.entry((version.partition as i32, version.offset as i64)).or_insert(error);
                return Ok(());
            }
            [only] => {
                let half = only.rows() / 2;
                (&[only.slice(0, half)][..], &[only.slice(half, only.rows() - half)][..])
            }
            many => many.split_at(many.len() / 2),
        };
        self.sift(first, most, found).and_then(|()| self.sift(second, most, found))
    }
}
