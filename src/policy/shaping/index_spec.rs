//! `table.index.NAME`: a secondary index as a property declares it.

use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, IndexColumn, OrderBySort};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::expression::{Expression, Spelling, Standard, listed, parse_whole};

const METHODS: [&str; 6] = ["btree", "hash", "gin", "gist", "spgist", "brin"];

#[derive(Clone, Debug, PartialEq)]
pub struct IndexSpec {
    /// The property's value, split at its commas. The catalog tells by these whether an index is as declared. If
    /// each is the name of a column, that is all there is to it, however odd the names.
    pub items: Vec<String>,
    definition: Result<Definition, String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Definition {
    method: Option<&'static str>,
    parts: Vec<Part>,
    condition: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq)]
struct Part {
    value: Expression,
    operator_class: Option<String>,
    is_descending: bool,
    has_nulls_first: Option<bool>,
}

pub enum Unbuildable {
    /// The table has no such column yet.
    Lacks(String),
    Invalid(String),
}

/// When the secondary indexes that a table lacks are built.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Indexing {
    Now,
    AfterLoad,
}

/// Spells columns by the names that they have in one table, and text as that table's database needs it.
struct InTable<'a> {
    sql_name: &'a dyn Fn(&str) -> Option<&'a str>,
    text: &'a dyn Fn(&str) -> String,
}

impl Spelling for InTable<'_> {
    fn column(&self, name: &str) -> String {
        Standard.column((self.sql_name)(name).unwrap_or(name))
    }

    fn text(&self, text: &str) -> String {
        (self.text)(text)
    }
}

impl IndexSpec {
    pub fn new(text: &str, items: Vec<String>) -> Self {
        Self { items, definition: Definition::parse(text) }
    }

    /// Why the value cannot be parsed. `None` if it can, or if it may be a list of columns with odd names.
    pub fn fault(&self) -> Option<&str> {
        let is_sql = |item: &String| {
            item.contains(['(', ')', ';', '\''])
                || item.split_whitespace().any(|word| ["where", "using"].contains(&&*word.to_lowercase()))
        };
        match &self.definition {
            Err(why) if self.items.iter().any(is_sql) => Some(why),
            _ => None,
        }
    }

    /// What follows the table's name in `CREATE INDEX`. `sql_name` gives a column's name in the database, and `text`
    /// spells a literal.
    pub fn sql<'a>(
        &self,
        sql_name: &'a dyn Fn(&str) -> Option<&'a str>,
        text: &'a dyn Fn(&str) -> String,
        has_methods: bool,
    ) -> Result<String, Unbuildable> {
        let spelling = InTable { sql_name, text };
        let Some(unknown) = self.items.iter().find(|item| sql_name(item).is_none()) else {
            return Ok(format!("({})", self.items.iter().map(|item| spelling.column(item)).join(", ")));
        };
        let Ok(Definition { method, parts, condition }) = &self.definition else {
            return Err(match self.fault() {
                Some(why) => Unbuildable::Invalid(why.into()),
                None => Unbuildable::Lacks(unknown.clone()),
            });
        };
        let mut columns = parts.iter().map(|part| &part.value).chain(condition).flat_map(Expression::columns);
        if let Some(lacking) = columns.find(|name| sql_name(name).is_none()) {
            return Err(Unbuildable::Lacks(lacking.to_owned()));
        }
        let using = match method {
            None | Some("btree") => String::new(),
            Some(method) if has_methods => format!("USING {method} "),
            Some(method) => {
                return Err(Unbuildable::Invalid(format!("this database has no {method} indexes")));
            }
        };
        let mut sql = format!("{using}({})", parts.iter().map(|part| part.sql(&spelling)).join(", "));
        if let Some(condition) = condition {
            sql += &format!(" WHERE {}", condition.sql(&spelling));
        }
        Ok(sql)
    }
}

impl Definition {
    fn parse(text: &str) -> Result<Self, String> {
        let Parsed { method, parts, condition } = parse_whole(text, read)?;
        Ok(Self {
            method: method.map(|name| listed(&METHODS, &name.value)).transpose()?,
            parts: parts.iter().map(Part::of).try_collect()?,
            condition: condition.as_ref().map(Expression::of).transpose()?,
        })
    }
}

/// A definition as the parser gives it.
struct Parsed {
    method: Option<Ident>,
    parts: Vec<IndexColumn>,
    condition: Option<Expr>,
}

/// `[USING METHOD] PARTS [WHERE CONDITION]`, with or without brackets around the parts.
fn read(parser: &mut Parser<'_>) -> Result<Parsed, ParserError> {
    let method = parser.parse_keyword(Keyword::USING).then(|| parser.parse_identifier()).transpose()?;
    let in_brackets = parser.maybe_parse(|parser| {
        parser.expect_token(&Token::LParen)?;
        let parts = parser.parse_comma_separated(Parser::parse_create_index_expr)?;
        parser.expect_token(&Token::RParen)?;
        if !parser.peek_keyword(Keyword::WHERE) {
            parser.expect_token(&Token::EOF)?;
        }
        Ok(parts)
    })?;
    let parts =
        in_brackets.map_or_else(|| parser.parse_comma_separated(Parser::parse_create_index_expr), Ok)?;
    let condition = parser.parse_keyword(Keyword::WHERE).then(|| parser.parse_expr()).transpose()?;
    Ok(Parsed { method, parts, condition })
}

impl Part {
    fn of(IndexColumn { column, operator_class }: &IndexColumn) -> Result<Self, String> {
        let operator_class = operator_class.as_ref().map(|name| name.to_string().to_lowercase());
        if operator_class.as_ref().is_some_and(|name| !name.ends_with("_ops"))
            || matches!(column.options.sort, Some(OrderBySort::Using(_)))
        {
            return Err(format!("only an operator class, ASC, DESC or NULLS may follow {}", column.expr));
        }
        Ok(Self {
            value: Expression::of(&column.expr)?,
            operator_class,
            is_descending: column.options.sort == Some(OrderBySort::Desc),
            has_nulls_first: column.options.nulls_first,
        })
    }

    fn sql(&self, spelling: &dyn Spelling) -> String {
        let mut sql = match &self.value {
            Expression::Column(name) => spelling.column(name),
            other => format!("({})", other.sql(spelling)),
        };
        if let Some(class) = &self.operator_class {
            sql += &format!(" {}", class.split('.').map(|part| Standard.column(part)).join("."));
        }
        if self.is_descending {
            sql += " DESC";
        }
        if let Some(is_first) = self.has_nulls_first {
            sql += if is_first { " NULLS FIRST" } else { " NULLS LAST" };
        }
        sql
    }
}
