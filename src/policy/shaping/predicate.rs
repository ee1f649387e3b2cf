//! Judges a row by a filter, in SQL's logic of true, false and NULL, even if the change left some columns out.

use std::cmp::Ordering;

use regex::Regex;

use super::scalar::Scalar;
use crate::model::{Column, Value};

/// A filter that has been prepared for rows of certain columns.
pub struct Predicate {
    pub(super) test: Test,
    pub(super) inputs: Vec<Input>,
}

/// A column that a filter reads.
pub(super) struct Input {
    /// Its position in a row. If the rows lack it, this is one past their last column.
    pub at: usize,
    pub column: Column,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Matches,
    Fails,
    /// The change left out all that the filter reads, so its row matches if it did before.
    AsBefore,
    /// The result depends on a value that the change left out, and on another that may be new.
    Undecided,
}

/// Each number is a position in [`Predicate::inputs`].
pub(super) enum Test {
    Constant(Option<bool>),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Is(Box<Self>, Option<bool>),
    IsNull(usize),
    /// It is true for the orders that are listed.
    Compare(usize, &'static [Ordering], Scalar<'static>),
    CompareColumns(usize, &'static [Ordering], usize),
    /// The values are sorted. With a NULL among them, the test is NULL where it would be false.
    In {
        input: usize,
        values: Vec<Scalar<'static>>,
        has_null: bool,
    },
    Like(usize, Regex),
}

/// The results that a test may have. There is only one, unless the test reads a value that the change left out.
#[derive(Clone, Copy)]
struct Outcomes {
    true_: bool,
    false_: bool,
    null: bool,
}

impl Predicate {
    /// `value` is given a position in the row, and gives `None` if the change left that column out.
    pub fn judge<'a>(&self, value: &dyn Fn(usize) -> Option<Value<'a>>) -> Verdict {
        match self.run(&self.test, value) {
            Outcomes { true_: false, .. } => Verdict::Fails,
            Outcomes { false_: false, null: false, .. } => Verdict::Matches,
            _ if self.inputs.iter().all(|input| value(input.at).is_none()) => Verdict::AsBefore,
            _ => Verdict::Undecided,
        }
    }

    fn run<'a>(&self, test: &Test, value: &dyn Fn(usize) -> Option<Value<'a>>) -> Outcomes {
        let scalar = |input: usize| {
            let Input { at, column } = &self.inputs[input];
            value(*at).map(|value| Scalar::of_value(column, value))
        };
        // The outer `None` is a value that was left out, and the inner one is NULL.
        let known = match test {
            Test::Not(inner) => return self.run(inner, value).not(),
            Test::And(both) => return self.run(&both[0], value).and(self.run(&both[1], value)),
            Test::Or(both) => return self.run(&both[0], value).or(self.run(&both[1], value)),
            Test::Is(inner, what) => return self.run(inner, value).is(*what),
            Test::Constant(outcome) => Some(*outcome),
            Test::IsNull(input) => value(self.inputs[*input].at).map(|value| Some(value == Value::Null)),
            Test::Compare(input, orders, other) => {
                scalar(*input).map(|own| Some(orders.contains(&own?.compare(other))))
            }
            Test::CompareColumns(input, orders, other) => scalar(*input)
                .zip(scalar(*other))
                .map(|(own, other)| Some(orders.contains(&own?.compare(&other?)))),
            Test::In { input, values, has_null } => scalar(*input).map(|own| {
                let own = own?;
                let is_found = values.binary_search_by(|listed| listed.compare(&own)).is_ok();
                (is_found || !has_null).then_some(is_found)
            }),
            Test::Like(input, pattern) => {
                value(self.inputs[*input].at).map(|value| Some(pattern.is_match(value.as_text()?)))
            }
        };
        known.map_or(Outcomes { true_: true, false_: true, null: true }, Outcomes::only)
    }
}

impl Outcomes {
    fn only(outcome: Option<bool>) -> Self {
        Self { true_: outcome == Some(true), false_: outcome == Some(false), null: outcome.is_none() }
    }

    fn not(self) -> Self {
        Self { true_: self.false_, false_: self.true_, null: self.null }
    }

    fn and(self, other: Self) -> Self {
        Self {
            true_: self.true_ && other.true_,
            false_: self.false_ || other.false_,
            null: (self.null && (other.true_ || other.null)) || (other.null && self.true_),
        }
    }

    fn or(self, other: Self) -> Self {
        self.not().and(other.not()).not()
    }

    fn is(self, what: Option<bool>) -> Self {
        let all = [(Some(true), self.true_), (Some(false), self.false_), (None, self.null)];
        let may_be =
            |is_it: bool| all.iter().any(|&(outcome, is_possible)| is_possible && (outcome == what) == is_it);
        Self { true_: may_be(true), false_: may_be(false), null: false }
    }
}
