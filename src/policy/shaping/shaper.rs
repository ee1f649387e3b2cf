//! Filters and masks changes of one shape.

use std::sync::Arc;

use super::filter::Filter;
use super::journal::{self, JournalBuilder};
use super::masker::Masker;
use super::predicate::{Predicate, Verdict};
use super::rules::Rules;
use super::stamp::Stamps;
use crate::model::{
    Change, Column, ColumnType, Error, Fill, Key, Mask, Op, ROW_ID, Result, Shape, Suspicion, SuspicionKind,
    Tablet, TabletBuilder, Value, table_command,
};

pub struct Shaper<'a> {
    rules: &'a Rules,
    /// The shape of the changes that come in.
    given: &'a Shape,
    /// The shape of the changes that go out.
    made: Arc<Shape>,
    /// For each column of `made` except an added id: its position in `given`, and what is done to it.
    steps: Vec<(usize, Step)>,
    predicate: Option<Predicate>,
    /// For changes from the archive: what the rules ask for, but earlier rules have already removed.
    pub losses: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Step {
    Keep,
    Mask(Mask),
    /// The value has been masked in another way, so it is not known.
    Forget,
}

impl<'a> Shaper<'a> {
    /// Whether these rules would leave a decoder's changes of this shape as they are.
    pub fn is_needless(shape: &Shape, rules: &Rules) -> bool {
        rules.applied.shaping.is_plain() && !needs_id(shape)
    }

    /// For changes as a decoder has read them. It fails if the rules do not fit their columns.
    pub fn new(given: &'a Shape, rules: &'a Rules) -> Result<Self> {
        let bind = |filter: &Filter| filter.bind_renamed(&given.columns, &given.former_columns);
        let predicate = rules.filter.as_ref().map(bind).transpose()?;
        Self::with(given, rules, predicate, Vec::new())
    }

    /// For changes from the archive, which other rules may have shaped. `is_whole` says whether each
    /// of them has a column of its shape as the source had it.
    pub fn for_archive(given: &'a Shape, rules: &'a Rules, is_whole: impl Fn(&str) -> bool) -> Result<Self> {
        let mut losses = Vec::new();
        let mut predicate = None;
        let has_other_filter = given.shaping.filter != rules.applied.shaping.filter;
        if has_other_filter && given.origin.is_journal {
            if rules.filter.is_some() {
                losses.push("cannot filter a history afresh".to_owned());
            }
        } else if has_other_filter {
            if let Some(old) = &given.shaping.filter {
                losses.push(format!("lacks the rows that failed the filter {old}"));
            }
            if let Some(filter) = &rules.filter {
                let is_known = |name: &&String| {
                    let is_there = given.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
                    is_there && given.shaping.mask_of(name).is_none() && is_whole(name)
                };
                match filter.columns().iter().find(|name| !is_known(name)) {
                    Some(name) => {
                        losses.push(format!("cannot be filtered, since it lacks the values of {name}"))
                    }
                    None => predicate = Some(filter.bind(&given.columns)?),
                }
            }
        }
        Self::with(given, rules, predicate, losses)
    }

    fn with(
        given: &'a Shape,
        rules: &'a Rules,
        predicate: Option<Predicate>,
        mut losses: Vec<String>,
    ) -> Result<Self> {
        let mut steps = Vec::new();
        let mut columns = Vec::new();
        for (at, column) in given.columns.iter().enumerate().filter(|(_, column)| !column.is_hidden) {
            let step = step_for(given, at, rules)?;
            if step == Step::Forget {
                losses.push(format!("has {} only under its earlier mask", column.name));
            }
            columns.push(if let Step::Mask(mask) = &step {
                Masker::column(mask, column)
            } else {
                column.clone()
            });
            steps.push((at, step));
        }
        let position = |given: usize| steps.iter().position(|(at, _)| *at == given);
        let masked = |fills: &[(usize, Fill)]| {
            let masked = |(at, fill): &(usize, Fill)| {
                let column = &given.columns[*at];
                Some((position(*at)?, rules.mask_fill(&column.name, &column.ty, fill)))
            };
            fills.iter().filter_map(masked).collect()
        };
        let mut made = Shape {
            key: given.key.iter().filter_map(|&at| position(at)).collect(),
            fills: masked(&given.fills),
            key_fills: masked(&given.key_fills),
            columns,
            shaping: rules.applied.shaping.clone(),
            ..given.clone()
        };
        if needs_id(given) {
            made.key = vec![made.columns.len()];
            made.columns.push(Column::new(ROW_ID, ColumnType::Bytes));
        }
        Ok(Self { rules, given, made: Arc::new(made), steps, predicate, losses })
    }

    /// The tablet's changes as they are to be stored, and those of its journal. `stamps` must have every record of
    /// a table with no key. A record that they lack has no row in a journal.
    pub fn apply(&self, tablet: &Tablet, stamps: &Stamps) -> Vec<Tablet> {
        let has_journal = self.made.shaping.has_journal && !self.given.is_archived;
        if tablet.is_statement() {
            let mut alterations = tablet.alterations().to_vec();
            for alteration in &mut alterations {
                self.rules.mask_addition(&mut alteration.kind);
            }
            let statement = tablet.clone().altering(alterations);
            let of_journal = if has_journal { journal::statement(&statement) } else { None };
            return [statement].into_iter().chain(of_journal).collect();
        }
        let is_keyless = self.made.key_names().eq([ROW_ID]);
        let mut builder = TabletBuilder::new(self.made.clone());
        let mut journal = has_journal.then(|| JournalBuilder::new(&self.made));
        let mut values = Vec::new();
        let mut missing = Vec::new();
        for row in 0..tablet.rows() {
            let version = tablet.version(row);
            let stamp = stamps.get(&version.place());
            let op = self.judge(tablet, row, is_keyless, &mut builder);
            self.read(tablet, row, op, &mut values, &mut missing);
            if needs_id(self.given) {
                values.push(stamp.map_or(Value::Null, |stamp| stamp.id(version)));
            }
            let link = if op == Op::Evict { None } else { tablet.link(row).map(|link| self.mask_key(&link)) };
            let change = Change { op, version, values: &values, missing: &missing, link: link.as_ref() };
            builder.push(&change);
            let never_matched = op == Op::Evict && (is_keyless || tablet.op(row) == Op::Create);
            if !never_matched && let (Some(journal), Some(stamp)) = (&mut journal, stamp) {
                journal.push(&change, stamp);
            }
        }
        let is_kept =
            |it: &&Suspicion| !self.given.columns.iter().any(|own| own.is_hidden && own.name == it.column);
        let shaped =
            builder.finish().map(|made| made.suspecting(tablet.suspicions().iter().filter(is_kept).cloned()));
        shaped.into_iter().chain(journal.and_then(JournalBuilder::finish)).collect()
    }

    /// The operation that a change has once the filter has judged it.
    fn judge(&self, tablet: &Tablet, row: usize, is_keyless: bool, builder: &mut TabletBuilder) -> Op {
        let op = tablet.op(row);
        // A delete carries its whole row only in a table with no key.
        let has_row = matches!(op, Op::Create | Op::Update | Op::Amend) || (is_keyless && op == Op::Delete);
        let predicate = match &self.predicate {
            Some(predicate) if has_row => predicate,
            _ => return op,
        };
        let width = self.given.columns.len();
        let value = |at: usize| match tablet.is_missing(at, row) {
            true => None,
            false => Some(if at < width { tablet.value(at, row) } else { Value::Null }),
        };
        match (predicate.judge(&value), op) {
            (Verdict::Matches, _) => op,
            (Verdict::Fails, _) => Op::Evict,
            (Verdict::AsBefore, Op::Update | Op::Amend) => Op::Amend,
            (Verdict::AsBefore | Verdict::Undecided, _) => {
                builder.suspect(Suspicion::of_table(SuspicionKind::FilterUndecided));
                // A row that has moved to a new key would otherwise be gone.
                if op == Op::Create { op } else { Op::Amend }
            }
        }
    }

    /// Fills in a change's values, and the columns that it leaves out.
    fn read<'t>(
        &self,
        tablet: &'t Tablet,
        row: usize,
        op: Op,
        values: &mut Vec<Value<'t>>,
        missing: &mut Vec<usize>,
    ) {
        values.clear();
        missing.clear();
        for (made, (at, step)) in self.steps.iter().enumerate() {
            let is_wanted = op != Op::Evict || self.made.key.contains(&made);
            values.push(match step {
                Step::Keep if is_wanted => tablet.value(*at, row),
                Step::Mask(mask) if is_wanted => self.mask(mask, *at, tablet.value(*at, row)),
                _ => Value::Null,
            });
            let is_left_out = match step {
                Step::Mask(Mask::Null) => false,
                Step::Forget => !self.given.origin.is_journal,
                _ => tablet.is_missing(*at, row),
            };
            if is_left_out && !op.is_removal() {
                missing.push(made);
            }
        }
        if op != Op::Evict && tablet.is_missing(self.given.columns.len(), row) {
            missing.push(self.made.columns.len());
        }
    }

    fn mask(&self, mask: &Mask, at: usize, value: Value<'_>) -> Value<'static> {
        self.rules.masker.apply(mask, &self.given.columns[at].ty, value)
    }

    fn mask_key(&self, key: &Key) -> Key {
        Key::of(key.values().zip(&self.made.key).map(|(value, &made)| match &self.steps[made] {
            (at, Step::Mask(mask)) => self.mask(mask, *at, value),
            _ => value,
        }))
    }
}

fn needs_id(shape: &Shape) -> bool {
    shape.key.is_empty() && !shape.columns.is_empty()
}

/// How a column gets from the mask that it has, if any, to the one that the rules ask for.
fn step_for(given: &Shape, at: usize, rules: &Rules) -> Result<Step> {
    let name = &given.columns[at].name;
    let step = match (given.shaping.mask_of(name), rules.applied.shaping.mask_of(name)) {
        (had, wanted) if had == wanted || given.columns[at].is_own() => return Ok(Step::Keep),
        (None, Some(mask)) | (_, Some(mask @ Mask::Null)) => Step::Mask(mask.clone()),
        (Some(Mask::Hash(_) | Mask::Last(_)), Some(Mask::Redact)) => Step::Mask(Mask::Redact),
        _ => Step::Forget,
    };
    let is_hashed = matches!(step, Step::Mask(Mask::Hash(_)));
    let identifies_row =
        given.key.contains(&at) || (given.key_names().eq([ROW_ID]) && !given.origin.is_journal);
    if is_hashed && !rules.masker.has_secret() {
        Err(Error::conflict(
            format!("column {name} is to be hashed, and there is no secret"),
            "Set table.mask.secret",
        ))
    } else if step == Step::Forget && identifies_row {
        Err(Error::conflict(
            format!("column {name} tells its rows apart, and the archive has it only under its earlier mask"),
            format!(
                "Set that back. Or run {}, and snapshot the table again",
                table_command("drop", &[&given.table])
            ),
        ))
    } else if given.key.contains(&at) && !is_hashed {
        Err(Error::conflict(
            format!("column {name} is part of the key, and its mask would make two rows one"),
            format!("Set table.column.{name}.mask to hash, or to none"),
        ))
    } else {
        Ok(step)
    }
}
