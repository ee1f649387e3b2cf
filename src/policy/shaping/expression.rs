//! The part of SQL that filters and secondary indexes may use.
//!
//! A property can come from anyone who may write to the control topic. So its text is parsed into this tree, which
//! can hold nothing else, and only the tree is ever spelled for a database.

use bigdecimal::BigDecimal;
use itertools::Itertools;
use sqlparser::ast::{
    self, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 100;
const MAX_EXPONENT: u64 = 1000;

const OPERATORS: [&str; 14] =
    ["=", "<>", "<", "<=", ">", ">=", "AND", "OR", "+", "-", "*", "||", "->", "->>"];
const FUNCTIONS: [&str; 19] = [
    "abs",
    "coalesce",
    "date",
    "date_trunc",
    "json_extract",
    "left",
    "length",
    "lower",
    "ltrim",
    "md5",
    "nullif",
    "replace",
    "right",
    "round",
    "rtrim",
    "split_part",
    "substr",
    "to_tsvector",
    "upper",
];
const TYPES: [&str; 11] = [
    "BIGINT",
    "BOOLEAN",
    "DATE",
    "DOUBLE PRECISION",
    "INT",
    "INTEGER",
    "JSONB",
    "NUMERIC",
    "REAL",
    "TEXT",
    "UUID",
];

/// Its operators, functions and types are fixed strings of this file, and never the user's text.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Column(String),
    Null,
    Bool(bool),
    Number(BigDecimal),
    Text(String),
    Not(Box<Self>),
    /// `IS NULL`, `IS TRUE` or `IS FALSE`, perhaps with `NOT`.
    Is {
        value: Box<Self>,
        what: Option<bool>,
        is_negated: bool,
    },
    Binary(Box<Self>, &'static str, Box<Self>),
    In(Box<Self>, Vec<Self>),
    Like {
        value: Box<Self>,
        pattern: String,
        ignores_case: bool,
    },
    Call(&'static str, Vec<Self>),
    Cast(Box<Self>, &'static str),
}

/// How the names of columns and text literals are written in SQL, for a database or for a message.
pub trait Spelling {
    fn column(&self, name: &str) -> String;
    fn text(&self, text: &str) -> String;
}

/// Parses the text with `read`, which must use all of it. Each error in this file is the reason in a few words.
pub fn parse_whole<T>(
    text: &str,
    read: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T, String> {
    if text.len() > MAX_BYTES || text.contains('\0') {
        return Err(format!("it has a NUL, or more than {MAX_BYTES} bytes"));
    }
    let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(text).and_then(|mut parser| {
        let parsed = read(&mut parser)?;
        parser.expect_token(&Token::EOF).map(|_| parsed)
    });
    parsed.map_err(|error| error.to_string().replace("sql parser error: ", ""))
}

impl Expression {
    pub fn of(expr: &Expr) -> Result<Self, String> {
        Self::within(expr, MAX_DEPTH)
    }

    fn within(expr: &Expr, depth: usize) -> Result<Self, String> {
        let depth =
            depth.checked_sub(1).ok_or(format!("it has more than {MAX_DEPTH} operators in a row; use IN"))?;
        let inner = |expr: &Expr| Self::within(expr, depth).map(Box::new);
        let negated_if =
            |is_negated: bool, own: Self| if is_negated { Self::Not(Box::new(own)) } else { own };
        let is =
            |value: &Expr, what, is_negated| inner(value).map(|value| Self::Is { value, what, is_negated });
        let unsupported = || format!("{expr} is not supported");
        Ok(match expr {
            Expr::Identifier(name) => Self::Column(name.value.clone()),
            Expr::Nested(expr) => *inner(expr)?,
            Expr::Value(value) => Self::literal(&value.value).ok_or_else(unsupported)?,
            // Such as DATE '2024-01-01'. The column that it is compared with gives the type.
            Expr::TypedString(typed) => Self::literal(&typed.value.value).ok_or_else(unsupported)?,
            Expr::UnaryOp { op, expr } => match (op, *inner(expr)?) {
                (UnaryOperator::Not, condition) => Self::Not(Box::new(condition)),
                (UnaryOperator::Minus, Self::Number(number)) => Self::Number(-number),
                _ => return Err(unsupported()),
            },
            Expr::IsNull(value) => is(value, None, false)?,
            Expr::IsNotNull(value) => is(value, None, true)?,
            Expr::IsTrue(value) => is(value, Some(true), false)?,
            Expr::IsNotTrue(value) => is(value, Some(true), true)?,
            Expr::IsFalse(value) => is(value, Some(false), false)?,
            Expr::IsNotFalse(value) => is(value, Some(false), true)?,
            Expr::BinaryOp { left, op, right } => {
                Self::Binary(inner(left)?, listed(&OPERATORS, op)?, inner(right)?)
            }
            Expr::Between { expr, negated, low, high } => {
                let bound = |op, end: &Expr| {
                    Ok::<_, String>(Box::new(Self::Binary(operand(expr, depth)?, op, inner(end)?)))
                };
                negated_if(*negated, Self::Binary(bound(">=", low)?, "AND", bound("<=", high)?))
            }
            Expr::In { expr, target: InTarget::List(items), negated, global: false } => {
                let items = items.iter().map(|item| Self::within(item, depth)).try_collect()?;
                negated_if(*negated, Self::In(inner(expr)?, items))
            }
            Expr::Like { negated, any: false, expr: value, pattern, escape_char: None }
            | Expr::ILike { negated, any: false, expr: value, pattern, escape_char: None } => {
                let Self::Text(pattern) = *inner(pattern)? else { return Err(unsupported()) };
                let ignores_case = matches!(expr, Expr::ILike { .. });
                negated_if(*negated, Self::Like { value: inner(value)?, pattern, ignores_case })
            }
            Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                Self::Cast(inner(expr)?, listed(&TYPES, data_type)?)
            }
            Expr::Function(function) => {
                let arguments = plain_arguments(function).ok_or_else(unsupported)?;
                let arguments =
                    arguments.into_iter().map(|argument| Self::within(argument, depth)).try_collect()?;
                Self::Call(listed(&FUNCTIONS, &function.name)?, arguments)
            }
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                let arguments = [expr, from].into_iter().chain(substring_for);
                Self::Call("substr", arguments.map(|argument| Self::within(argument, depth)).try_collect()?)
            }
            Expr::Trim { trim_where: None, trim_what: None, expr, trim_characters: None } => {
                Self::Call("trim", vec![*inner(expr)?])
            }
            _ => return Err(unsupported()),
        })
    }

    fn literal(value: &ast::Value) -> Option<Self> {
        Some(match value {
            ast::Value::Null => Self::Null,
            ast::Value::Boolean(flag) => Self::Bool(*flag),
            ast::Value::Number(digits, _) => Self::Number(exact_number(digits)?),
            ast::Value::SingleQuotedString(text) => Self::Text(text.clone()),
            _ => return None,
        })
    }

    /// The columns that it names, perhaps several times.
    pub fn columns(&self) -> Vec<&str> {
        let parts: Vec<&Self> = match self {
            Self::Column(name) => return vec![name],
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) => Vec::new(),
            Self::Not(value) | Self::Is { value, .. } | Self::Like { value, .. } | Self::Cast(value, _) => {
                vec![value]
            }
            Self::Binary(left, _, right) => vec![left, right],
            Self::In(value, items) => [&**value].into_iter().chain(items).collect(),
            Self::Call(_, arguments) => arguments.iter().collect(),
        };
        parts.into_iter().flat_map(Self::columns).collect()
    }

    pub fn sql(&self, spelling: &dyn Spelling) -> String {
        let list = |items: &[Self]| items.iter().map(|item| item.sql(spelling)).join(", ");
        match self {
            Self::Column(name) => spelling.column(name),
            Self::Null => "NULL".into(),
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_plain_string(),
            Self::Text(text) => spelling.text(text),
            Self::Not(condition) => format!("(NOT {})", condition.sql(spelling)),
            Self::Is { value, what, is_negated } => {
                let what = what.map_or(Self::Null, Self::Bool).sql(spelling);
                format!("({} IS {}{what})", value.sql(spelling), if *is_negated { "NOT " } else { "" })
            }
            Self::Binary(left, op, right) => format!("({} {op} {})", left.sql(spelling), right.sql(spelling)),
            Self::In(value, items) => format!("({} IN ({}))", value.sql(spelling), list(items)),
            Self::Like { value, pattern, ignores_case } => {
                let like = if *ignores_case { "ILIKE" } else { "LIKE" };
                format!("({} {like} {})", value.sql(spelling), spelling.text(pattern))
            }
            Self::Call(function, arguments) => format!("{function}({})", list(arguments)),
            Self::Cast(value, ty) => format!("CAST({} AS {ty})", value.sql(spelling)),
        }
    }
}

/// The value that `BETWEEN` tests. It appears twice in the tree, so its depth is limited, or nested `BETWEEN`s would
/// double the tree at each level.
fn operand(expr: &Expr, depth: usize) -> Result<Box<Expression>, String> {
    Expression::within(expr, depth.min(3)).map(Box::new)
}

pub fn exact_number(digits: &str) -> Option<BigDecimal> {
    let number: BigDecimal = digits.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_EXPONENT).then_some(number)
}

/// Finds a word among those that are allowed, in any case.
pub fn listed(allowed: &[&'static str], word: &impl ToString) -> Result<&'static str, String> {
    let word = word.to_string();
    let found = allowed.iter().copied().find(|own| own.eq_ignore_ascii_case(&word));
    found.ok_or_else(|| format!("{word} is none of {}", allowed.join(", ")))
}

/// `None` unless the call is only a name and a list of values.
fn plain_arguments(function: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let has_clause =
        function.filter.is_some() || function.over.is_some() || list.duplicate_treatment.is_some();
    if has_clause || !list.clauses.is_empty() || !function.within_group.is_empty() {
        return None;
    }
    let values = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

/// Standard SQL.
pub struct Standard;

impl Spelling for Standard {
    fn column(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }
}
