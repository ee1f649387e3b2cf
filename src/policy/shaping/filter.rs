//! `table.filter`: which rows a table keeps.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use regex::Regex;

use super::expression::{Expression, Standard, parse_whole};
use super::scalar::{Scalar, is_ordered};
use crate::model::{Column, ColumnType, Error, FormerColumns, Result, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    condition: Expression,
    columns: Vec<String>,
}

/// A filter for rows of certain columns.
pub struct Predicate {
    test: Test,
    /// Each column that it reads, with its position in a row. One that the rows lack is one past their last.
    inputs: Vec<(usize, Column)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Matches,
    Fails,
    /// The change left out all that the filter reads, so its row matches if it did before.
    AsBefore,
    /// It depends on a value that the change left out, and on another that may be new.
    Undecided,
}

/// Each number is a position in [`Predicate::inputs`].
enum Test {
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

/// What a test may come to. That is one thing, unless it reads a value that was left out.
#[derive(Clone, Copy)]
struct Outcomes {
    true_: bool,
    false_: bool,
    null: bool,
}

/// The error is the reason in a few words.
impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let condition = Expression::of(&parse_whole(text, |parser| parser.parse_expr())?)?;
        let columns = condition.columns().into_iter().unique().map(String::from).collect();
        let filter = Self { condition, columns };
        filter.bind(&[]).map_err(|error| error.cause)?;
        Ok(filter)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.condition.sql(&Standard))
    }
}

impl Filter {
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn reads(&self, column: &str) -> bool {
        self.columns.iter().any(|own| own.eq_ignore_ascii_case(column))
    }

    /// It fails if the filter compares a column with something of another type.
    pub fn bind(&self, columns: &[Column]) -> Result<Predicate> {
        self.bind_renamed(columns, &FormerColumns::default())
    }

    /// Which of the columns a filter means by a name: the one that has it, or else one that has had it.
    pub fn position(name: &str, columns: &[Column], former: &FormerColumns) -> Option<usize> {
        former.names_of(name).find_map(|name| {
            let exact = columns.iter().position(|column| column.name == name);
            exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
        })
    }

    /// Like [`Self::bind`], for changes that may have a column under another of its names.
    pub fn bind_renamed(&self, columns: &[Column], former: &FormerColumns) -> Result<Predicate> {
        let input = |name: &String| match Self::position(name, columns, former) {
            Some(at) => (at, columns[at].clone()),
            None => (columns.len(), Column::new(name, ColumnType::Unknown)),
        };
        let inputs: Vec<_> = self.columns.iter().map(input).collect();
        let test = Binder { names: &self.columns, inputs: &inputs }.test(&self.condition)?;
        Ok(Predicate { test, inputs })
    }
}

struct Binder<'a> {
    names: &'a [String],
    inputs: &'a [(usize, Column)],
}

impl Binder<'_> {
    fn test(&self, condition: &Expression) -> Result<Test> {
        use Expression::*;
        let pair = |left, right| Ok::<_, Error>(Box::new([self.test(left)?, self.test(right)?]));
        Ok(match condition {
            Null => Test::Constant(None),
            Bool(flag) => Test::Constant(Some(*flag)),
            Column(_) => self.compare(condition, "<>", &Bool(false))?,
            Not(inner) => Test::Not(Box::new(self.test(inner)?)),
            Binary(left, "AND", right) => Test::And(pair(left, right)?),
            Binary(left, "OR", right) => Test::Or(pair(left, right)?),
            Binary(left, op, right) => self.compare(left, op, right)?,
            Is { value, what, is_negated } => {
                let test = match (&**value, what) {
                    (Column(_), None) => Test::IsNull(self.input(value)?),
                    _ => Test::Is(Box::new(self.test(value)?), *what),
                };
                if *is_negated { Test::Not(Box::new(test)) } else { test }
            }
            In(value, items) => {
                let input = self.input(value)?;
                let literals = items.iter().filter(|item| **item != Null);
                let mut values: Vec<_> = literals.map(|item| self.literal(input, item)).try_collect()?;
                values.sort_by(|a, b| a.compare(b));
                Test::In { input, values, has_null: items.contains(&Null) }
            }
            Like { value, pattern, ignores_case } => {
                let input = self.input(value)?;
                if !matches!(
                    self.inputs[input].1.ty,
                    ColumnType::Text | ColumnType::Uuid | ColumnType::Unknown
                ) {
                    return Err(self.mismatch(input, "LIKE"));
                }
                Test::Like(input, like(pattern, *ignores_case)?)
            }
            Number(_) | Text(_) | Call(..) | Cast(..) => return Err(unsupported(condition)),
        })
    }

    fn compare(&self, left: &Expression, op: &str, right: &Expression) -> Result<Test> {
        use Ordering::*;
        let is_turned = !matches!(left, Expression::Column(_)) && matches!(right, Expression::Column(_));
        let (left, right) = if is_turned { (right, left) } else { (left, right) };
        let orders: &[Ordering] = match (op, is_turned) {
            ("=", _) => &[Equal],
            ("<>", _) => &[Less, Greater],
            ("<", false) | (">", true) => &[Less],
            ("<=", false) | (">=", true) => &[Less, Equal],
            (">", false) | ("<", true) => &[Greater],
            (">=", false) | ("<=", true) => &[Greater, Equal],
            _ => return Err(Error::usage(format!("a filter cannot use {op}"), "Compare the column itself")),
        };
        let input = self.input(left)?;
        match right {
            Expression::Null => Ok(Test::Constant(None)),
            Expression::Column(name) => {
                let other = self.input(right)?;
                let [own, theirs] = [input, other].map(|at| &self.inputs[at].1.ty);
                let is_comparable = (own == theirs && is_ordered(own))
                    || (own.is_number() && theirs.is_number())
                    || [own, theirs].contains(&&ColumnType::Unknown);
                if !is_comparable {
                    return Err(self.mismatch(input, &format!("column {name}, which is {theirs}")));
                }
                Ok(Test::CompareColumns(input, orders, other))
            }
            literal => Ok(Test::Compare(input, orders, self.literal(input, literal)?)),
        }
    }

    fn input(&self, column: &Expression) -> Result<usize> {
        let is_it = |own: &String| matches!(column, Expression::Column(name) if name == own);
        self.names.iter().position(is_it).ok_or_else(|| unsupported(column))
    }

    fn literal(&self, input: usize, literal: &Expression) -> Result<Scalar<'static>> {
        if !matches!(literal, Expression::Bool(_) | Expression::Number(_) | Expression::Text(_)) {
            return Err(unsupported(literal));
        }
        let column = &self.inputs[input].1;
        if column.ty == ColumnType::Unknown {
            // The column is always NULL, so this is never looked at.
            return Ok(Scalar::Int(0));
        }
        let scalar = Scalar::of_literal(column, literal).filter(|_| is_ordered(&column.ty));
        scalar.ok_or_else(|| self.mismatch(input, &literal.sql(&Standard)))
    }

    fn mismatch(&self, input: usize, with: &str) -> Error {
        let Column { name, ty, .. } = &self.inputs[input].1;
        Error::conflict(
            format!("the filter cannot compare column {name}, which is {ty}, with {with}"),
            format!("Correct the filter. If the messages have no schema, set table.column.{name}.type"),
        )
    }
}

fn unsupported(part: &Expression) -> Error {
    Error::usage(
        format!("a filter cannot have {} there", part.sql(&Standard)),
        "Compare a column with a value",
    )
}

/// As in PostgreSQL and MySQL, a backslash makes the next character stand for itself.
fn like(pattern: &str, ignores_case: bool) -> Result<Regex> {
    let mut regex = String::from(if ignores_case { "(?is)^" } else { "(?s)^" });
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        regex += &match character {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => regex::escape(&characters.next().unwrap_or('\\').to_string()),
            other => regex::escape(&other.to_string()),
        };
    }
    Regex::new(&(regex + "$")).map_err(|_| Error::usage("a pattern of LIKE is too long", "Shorten it"))
}

impl Predicate {
    /// `value` is given a position in the row, and gives `None` if the change left that column out.
    pub fn judge<'a>(&self, value: &dyn Fn(usize) -> Option<Value<'a>>) -> Verdict {
        match self.run(&self.test, value) {
            Outcomes { true_: false, .. } => Verdict::Fails,
            Outcomes { false_: false, null: false, .. } => Verdict::Matches,
            _ if self.inputs.iter().all(|(at, _)| value(*at).is_none()) => Verdict::AsBefore,
            _ => Verdict::Undecided,
        }
    }

    fn run<'a>(&self, test: &Test, value: &dyn Fn(usize) -> Option<Value<'a>>) -> Outcomes {
        let scalar = |input: usize| {
            let (at, column) = &self.inputs[input];
            value(*at).map(|value| Scalar::of_value(column, value))
        };
        let known = match test {
            Test::Not(inner) => return self.run(inner, value).not(),
            Test::And(both) => return self.run(&both[0], value).and(self.run(&both[1], value)),
            Test::Or(both) => {
                return self.run(&both[0], value).not().and(self.run(&both[1], value).not()).not();
            }
            Test::Is(inner, what) => return self.run(inner, value).is(*what),
            Test::Constant(outcome) => Some(*outcome),
            Test::IsNull(input) => value(self.inputs[*input].0).map(|value| Some(value == Value::Null)),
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
                value(self.inputs[*input].0).map(|value| Some(pattern.is_match(value.as_text()?)))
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

    fn is(self, what: Option<bool>) -> Self {
        let all = [(Some(true), self.true_), (Some(false), self.false_), (None, self.null)];
        let may_be =
            |is_it: bool| all.iter().any(|&(outcome, is_possible)| is_possible && (outcome == what) == is_it);
        Self { true_: may_be(true), false_: may_be(false), null: false }
    }
}
