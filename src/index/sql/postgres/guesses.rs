//! When to write rows on a guess. A wrong guess costs a second write, so a table that has just had one is not guessed
//! at for a while.

use std::collections::HashMap;

use crate::index::sql::connection::Guess;
use crate::model::TableId;

/// For fewer rows, the extra statements cost more than a guess saves. Tests guess at every size, so that their small
/// histories take these paths.
pub const MIN_ROWS: usize = if cfg!(test) { 1 } else { 500 };
/// How many chances to guess are passed up after a wrong guess.
const PAUSE: u32 = if cfg!(test) { 1 } else { 8 };
/// Each copy takes a savepoint, and a transaction that has had over 64 of those slows every reader.
const MAX_COPIES: u32 = 48;

/// Gives a row if a user has added something to the table `$1` that could tell a guess from the upsert:
///
/// - A trigger. An upsert fires an insert's triggers even for a row that it updates.
/// - A foreign key to the table itself, which is checked after each statement.
/// - Row-level security, under which COPY is refused.
pub const NEEDS_UPSERT: &str = "SELECT 1 WHERE row_security_active($1::regclass) OR EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = $1::regclass AND (NOT tgisinternal OR tgconstrrelid = tgrelid))";

#[derive(Default)]
pub struct Guesses {
    /// How many more chances to make each guess are to be passed up.
    pauses: HashMap<(TableId, Guess), u32>,
    /// How many times the present transaction has guessed that its rows are all new.
    copies: u32,
}

impl Guesses {
    pub fn begin_transaction(&mut self) {
        self.copies = 0;
    }

    pub fn should_try(&mut self, table: TableId, guess: Guess, rows: usize) -> bool {
        if rows < MIN_ROWS || (guess == Guess::AllNew && self.copies == MAX_COPIES) {
            return false;
        }
        if let Some(pause) = self.pauses.remove(&(table, guess)) {
            if pause > 1 {
                self.pauses.insert((table, guess), pause - 1);
            }
            return false;
        }
        if guess == Guess::AllNew {
            self.copies += 1;
        }
        true
    }

    pub fn was_wrong(&mut self, table: TableId, guess: Guess) {
        self.pauses.insert((table, guess), PAUSE);
    }
}
