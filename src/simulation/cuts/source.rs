//! A source database's random transactions, and its state after each.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;

/// Each mirrored table that has rows, with those as sorted text.
pub type State = BTreeMap<String, Vec<String>>;

pub const KEYLESS: &str = "log";
const UNMIRRORED: &str = "other";

#[derive(Clone, Copy)]
pub enum Step {
    Put { id: i64, value: i64 },
    Delete { id: i64 },
    Truncate,
}

pub struct History {
    /// The rows that the tables `a` and `b` begin with.
    pub snapshot: Vec<(&'static str, Step)>,
    pub transactions: Vec<Vec<(&'static str, Step)>>,
    /// The rows that an incremental snapshot reads after each transaction.
    pub chunks: Vec<Vec<(&'static str, Step)>>,
    /// The state after the snapshot, and then that after each transaction.
    pub states: Vec<State>,
}

#[derive(Default)]
struct Tables(BTreeMap<&'static str, Vec<(i64, i64)>>);

impl Tables {
    fn apply_all(&mut self, steps: &[(&'static str, Step)]) {
        for &(table, step) in steps {
            let rows = self.0.entry(table).or_default();
            match step {
                Step::Put { id, value } => {
                    rows.retain(|row| table == KEYLESS || row.0 != id);
                    rows.push((id, value));
                }
                Step::Delete { id } => rows.retain(|row| row.0 != id),
                Step::Truncate => rows.clear(),
            }
        }
    }

    fn rows_of(&self, table: &'static str) -> Vec<(&'static str, Step)> {
        self.0[table].iter().map(|&(id, value)| (table, Step::Put { id, value })).collect()
    }

    fn state(&self) -> State {
        let mirrored = self.0.iter().filter(|(table, rows)| **table != UNMIRRORED && !rows.is_empty());
        let text =
            |rows: &[(i64, i64)]| rows.iter().map(|(id, value)| format!("{id}|{value}")).sorted().collect();
        mirrored.map(|(table, rows)| (table.to_string(), text(rows))).collect()
    }
}

impl History {
    /// With `truncates_alone` a truncate is a transaction by itself, as in MySQL.
    pub fn generate(random: &mut Rng, has_keyless: bool, has_truncates: bool, truncates_alone: bool) -> Self {
        let mut tables = Tables::default();
        let snapshot: Vec<_> =
            (0..8).map(|id| (["a", "b"][id as usize / 4], Step::Put { id, value: 0 })).collect();
        tables.apply_all(&snapshot);
        let mut history =
            Self { snapshot, transactions: Vec::new(), chunks: Vec::new(), states: vec![tables.state()] };
        let mut value = 0;
        let has_incremental_snapshot = random.u8(..3) == 0;
        for number in 0..30 {
            let mut names = vec!["a", "a", "b", "b", UNMIRRORED];
            names.extend(has_keyless.then_some(KEYLESS));
            names.extend((number > 15).then_some("late"));
            let mut steps = Vec::new();
            let size = if random.u8(..15) == 0 { 80 } else { random.usize(..5) };
            for _ in 0..size {
                let table = names[random.usize(..names.len())];
                let id = random.i64(0..8);
                value += 1;
                let step = match random.u8(..16) {
                    0 if has_truncates && (steps.is_empty() || !truncates_alone) => Step::Truncate,
                    1..4 if table != KEYLESS => Step::Delete { id },
                    // Two equal rows are two rows.
                    _ if table == KEYLESS => Step::Put { id, value: 0 },
                    _ => Step::Put { id, value },
                };
                steps.push((table, step));
                if truncates_alone && matches!(step, Step::Truncate) {
                    break;
                }
            }
            tables.apply_all(&steps);
            history.transactions.push(steps);
            let reads_chunk = has_incremental_snapshot && random.u8(..4) == 0;
            history.chunks.push(if reads_chunk {
                tables.rows_of(["a", "b"][random.usize(..2)])
            } else {
                Vec::new()
            });
            history.states.push(tables.state());
        }
        history
    }
}
