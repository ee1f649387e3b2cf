//! When to write rows on a guess. A wrong guess costs a second write, so a table that has just had one is not guessed
//! at for a while.

use std::collections::HashMap;

use crate::index::sql::connection::Guess;
use crate::model::TableId;

/// For fewer rows, the extra statements cost more than a guess saves. Tests guess at every size, so that their small
/// histories take these paths.
const MIN_ROWS: usize = if cfg!(test) { 1 } else { 500 };
/// How many chances to guess are passed up after a wrong guess.
const PAUSE: u32 = if cfg!(test) { 1 } else { 8 };

#[derive(Default)]
pub struct Guesses {
    pauses: HashMap<(TableId, Guess), u32>,
}

impl Guesses {
    pub fn should_try(&mut self, table: TableId, guess: Guess, rows: usize) -> bool {
        if rows < MIN_ROWS {
            return false;
        }
        let Some(pause) = self.pauses.remove(&(table, guess)) else { return true };
        if pause > 1 {
            self.pauses.insert((table, guess), pause - 1);
        }
        false
    }

    pub fn was_wrong(&mut self, table: TableId, guess: Guess) {
        self.pauses.insert((table, guess), PAUSE);
    }
}
