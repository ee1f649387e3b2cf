//! `table.filter`: which rows a table keeps.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use regex::Regex;

use super::expression::{Expression, Standard, parse_whole};
use super::predicate::{Input, Predicate, Test};
use super::scalar::{Scalar, is_ordered};
use crate::model::{Column, ColumnType, Error, FormerColumns, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    condition: Expression,
    columns: Vec<String>,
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

    /// Prepares the filter for rows of these columns. It fails if the filter compares a column with something of
    /// another type.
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
            Some(at) => Input { at, column: columns[at].clone() },
            None => Input { at: columns.len(), column: Column::new(name, ColumnType::Unknown) },
        };
        let inputs: Vec<_> = self.columns.iter().map(input).collect();
        let test = Binder { names: &self.columns, inputs: &inputs }.test(&self.condition)?;
        Ok(Predicate { test, inputs })
    }
}

/// Turns a condition into a [`Test`].
struct Binder<'a> {
    /// What the condition calls each of `inputs`.
    names: &'a [String],
    inputs: &'a [Input],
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
                let ty = &self.inputs[input].column.ty;
                if !matches!(ty, ColumnType::Text | ColumnType::Uuid | ColumnType::Unknown) {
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
                let own = &self.inputs[input].column.ty;
                let theirs = &self.inputs[other].column.ty;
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
        let column = &self.inputs[input].column;
        if column.ty == ColumnType::Unknown {
            // The column is always NULL, so this is never looked at.
            return Ok(Scalar::Int(0));
        }
        let scalar = if is_ordered(&column.ty) { Scalar::of_literal(column, literal) } else { None };
        scalar.ok_or_else(|| self.mismatch(input, &literal.sql(&Standard)))
    }

    fn mismatch(&self, input: usize, with: &str) -> Error {
        let Column { name, ty, .. } = &self.inputs[input].column;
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
