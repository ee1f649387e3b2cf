//! What a MySQL statement does to tables, as far as their mirrors need to know.
//!
//! An `ALTER TABLE` is read clause by clause, since most clauses change no value, and the parser does not know all
//! of those.

use sqlparser::ast::{ColumnDef, ColumnOption, Expr, UnaryOperator, Value};
use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// A longer statement is not read. The parser's trees take far more memory than their text.
const MAX_BYTES: usize = 256 << 10;
/// Nor is one with more tables, or clauses about columns, than this. Each is compared with all the others.
const MAX_PARTS: usize = 4096;
/// The words that follow `ADD` or `DROP` in a clause that is about something other than a column.
const NO_COLUMNS: [&str; 10] = [
    "INDEX",
    "KEY",
    "UNIQUE",
    "PRIMARY",
    "FOREIGN",
    "FULLTEXT",
    "SPATIAL",
    "CONSTRAINT",
    "CHECK",
    "PARTITION",
];

#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    /// `None` for the database that the statement was run in.
    pub database: Option<String>,
    pub table: String,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Create(TableName),
    Alter(TableName, Vec<Clause>),
    Rename { from: TableName, to: TableName },
    Drop(TableName),
    DropDatabase(String),
}

#[derive(Debug, PartialEq)]
pub enum Clause {
    RenameColumn {
        from: String,
        to: String,
    },
    AddColumn(NewColumn),
    DropColumn(String),
    /// It adds or removes rows with no change being sent, as dropping a partition does.
    MovesRows,
}

#[derive(Debug, PartialEq)]
pub struct NewColumn {
    pub name: String,
    /// Its type, which is empty if it could not be read.
    pub declaration: String,
    pub default: OlderRows,
    /// False with `IF NOT EXISTS`, since the statement may then have done nothing.
    pub is_sure: bool,
}

/// What MySQL gives a new column in the rows that are there.
#[derive(Debug, PartialEq)]
pub enum OlderRows {
    Null,
    Literal(String),
    /// The type's own zero, in a column that is `NOT NULL` and has no default.
    Zero,
    Unknown,
}

/// `None` if the statement cannot be read. One that concerns no table's rows has no steps.
pub fn read(sql: &str) -> Option<Vec<Step>> {
    if sql.len() > MAX_BYTES {
        return None;
    }
    let mut parser = Parser::new(&MySqlDialect {}).try_with_sql(sql).ok()?;
    let mut all = Vec::new();
    let mut database = None;
    // The statements in a routine's body are not run when it is defined.
    while parser.peek_token_ref().token != Token::EOF && !defines_routine(&parser) {
        // MariaDB's `SET STATEMENT ... FOR` may come before any statement.
        if take_word(&mut parser, &["SET"]) {
            return None;
        }
        if take_word(&mut parser, &["USE"]) {
            database = Some(parser.parse_identifier().ok()?.value);
        } else {
            all.extend(steps(&mut parser).ok()?.into_iter().map(|step| step.run_in(&database)));
        }
        while !matches!(parser.get_current_token().token, Token::SemiColon | Token::EOF) {
            parser.advance_token();
        }
    }
    let parts = |step: &Step| if let Step::Alter(_, clauses) = step { clauses.len() } else { 1 };
    (all.iter().map(parts).sum::<usize>() <= MAX_PARTS).then_some(all)
}

impl Step {
    /// Gives the database of a `USE` to the names that have none.
    fn run_in(mut self, database: &Option<String>) -> Self {
        let names = match &mut self {
            Self::Create(name) | Self::Alter(name, _) | Self::Drop(name) => vec![name],
            Self::Rename { from, to } => vec![from, to],
            Self::DropDatabase(_) => Vec::new(),
        };
        for name in names.into_iter().filter(|name| name.database.is_none()) {
            name.database.clone_from(database);
        }
        self
    }
}

/// Whether the next statement creates or alters something that has a body of statements.
fn defines_routine(parser: &Parser<'_>) -> bool {
    const ROUTINES: [&str; 5] = ["PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE"];
    const OTHERS: [&str; 5] = ["TABLE", "DATABASE", "SCHEMA", "INDEX", "VIEW"];
    let tokens = (parser.index()..).map(|at| &parser.token_at(at).token);
    let mut words = tokens
        .take_while(|token| !matches!(token, Token::SemiColon | Token::EOF))
        .filter(|token| matches!(token, Token::Word(_)));
    words.next().is_some_and(|verb| is_word(verb, &["CREATE", "ALTER"]))
        && words
            .find(|word| is_word(word, &ROUTINES) || is_word(word, &OTHERS))
            .is_some_and(|kind| is_word(kind, &ROUTINES))
}

fn steps(parser: &mut Parser<'_>) -> Result<Vec<Step>, ParserError> {
    let Token::Word(verb) = parser.next_token().token else { return Ok(Vec::new()) };
    let replaces = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
    while take_word(parser, &["ONLINE", "IGNORE"]) {}
    let is_of_database = take_word(parser, &["DATABASE", "SCHEMA"]);
    // This also passes over a temporary table, which may have the name of a real one.
    if !is_of_database && !take_word(parser, &["TABLE", "TABLES"]) {
        return Ok(Vec::new());
    }
    skip_if_exists(parser);
    Ok(match (verb.keyword, is_of_database) {
        (Keyword::DROP, true) => vec![Step::DropDatabase(parser.parse_identifier()?.value)],
        (Keyword::DROP, false) => {
            parser.parse_comma_separated(table_name)?.into_iter().map(Step::Drop).collect()
        }
        (Keyword::CREATE, false) => {
            let name = table_name(parser)?;
            if replaces {
                vec![Step::Drop(name.clone()), Step::Create(name)]
            } else {
                vec![Step::Create(name)]
            }
        }
        (Keyword::RENAME, false) => parser.parse_comma_separated(|parser| {
            let from = table_name(parser)?;
            parser.expect_keyword_is(Keyword::TO)?;
            Ok(Step::Rename { from, to: table_name(parser)? })
        })?,
        (Keyword::ALTER, false) => alter_table(parser)?,
        _ => Vec::new(),
    })
}

fn alter_table(parser: &mut Parser<'_>) -> Result<Vec<Step>, ParserError> {
    let name = table_name(parser)?;
    if take_word(parser, &["WAIT"]) {
        parser.advance_token();
    }
    take_word(parser, &["NOWAIT"]);
    let mut clauses = Vec::new();
    let mut renamed = None;
    loop {
        if take_word(parser, &["ADD"]) {
            clauses.extend(added_columns(parser)?);
        } else if take_word(parser, &["CHANGE"]) {
            take_word(parser, &["COLUMN"]);
            skip_if_exists(parser);
            clauses.extend(renamed_column(parser)?);
        } else if take_word(parser, &["RENAME"]) {
            if take_word(parser, &["COLUMN"]) {
                skip_if_exists(parser);
                clauses.extend(renamed_column(parser)?);
            } else if !take_word(parser, &["INDEX", "KEY"]) {
                take_word(parser, &["TO", "AS"]);
                renamed = Some(Step::Rename { from: name.clone(), to: table_name(parser)? });
            }
        } else if take_word(parser, &["DROP"]) {
            clauses.extend(dropped(parser)?);
        } else if take_word(parser, &["TRUNCATE", "EXCHANGE", "DISCARD", "IMPORT"])
            && take_word(parser, &["PARTITION", "TABLESPACE"])
        {
            clauses.push(Clause::MovesRows);
        }
        if skip_clause(parser) != Token::Comma {
            return Ok([Step::Alter(name, clauses)].into_iter().chain(renamed).collect());
        }
    }
}

/// `None` if only the name's case or the column's type changes.
fn renamed_column(parser: &mut Parser<'_>) -> Result<Option<Clause>, ParserError> {
    let from = parser.parse_identifier()?.value;
    take_word(parser, &["TO"]);
    let to = parser.parse_identifier()?.value;
    Ok((!from.eq_ignore_ascii_case(&to)).then_some(Clause::RenameColumn { from, to }))
}

/// Whether the words after `ADD` or `DROP` begin a clause about something other than a column.
fn is_of_no_column(parser: &Parser<'_>) -> bool {
    let is_at = |at: usize, words: &[&str]| is_word(&parser.peek_nth_token_ref(at).token, words);
    // These two of MariaDB's begin with a word that may also name a column.
    let is_period = is_at(0, &["PERIOD"]) && is_at(1, &["FOR", "IF"]);
    let is_versioning = is_at(0, &["SYSTEM"]) && is_at(1, &["VERSIONING"]);
    is_at(0, &NO_COLUMNS) || is_period || is_versioning
}

fn dropped(parser: &mut Parser<'_>) -> Result<Option<Clause>, ParserError> {
    if take_word(parser, &["PARTITION"]) {
        return Ok(Some(Clause::MovesRows));
    }
    if is_of_no_column(parser) {
        return Ok(None);
    }
    take_word(parser, &["COLUMN"]);
    skip_if_exists(parser);
    Ok(Some(Clause::DropColumn(parser.parse_identifier()?.value)))
}

fn added_columns(parser: &mut Parser<'_>) -> Result<Vec<Clause>, ParserError> {
    take_word(parser, &["COLUMN"]);
    let is_sure = !skip_if_exists(parser);
    let is_list = parser.consume_token(&Token::LParen);
    let mut clauses = Vec::new();
    loop {
        if !is_of_no_column(parser) {
            clauses.push(Clause::AddColumn(added_column(parser, is_sure)?));
        }
        if !is_list || skip_clause(parser) != Token::Comma {
            return Ok(clauses);
        }
    }
}

fn added_column(parser: &mut Parser<'_>, is_sure: bool) -> Result<NewColumn, ParserError> {
    let definition =
        if is_short(parser) { parser.maybe_parse(|parser| parser.parse_column_def())? } else { None };
    let Some(definition) = definition else {
        let name = parser.parse_identifier()?.value;
        return Ok(NewColumn { name, declaration: String::new(), default: OlderRows::Unknown, is_sure });
    };
    // The parser stops at an option that it does not know, and a default may come after that.
    let is_whole = take_word(parser, &["FIRST", "AFTER"])
        || matches!(parser.peek_token().token, Token::Comma | Token::RParen | Token::SemiColon | Token::EOF);
    let declaration = definition.data_type.to_string();
    let is_numbered = declaration.eq_ignore_ascii_case("serial");
    Ok(NewColumn {
        default: if is_whole && !is_numbered { older_rows(&definition) } else { OlderRows::Unknown },
        declaration,
        is_sure,
        name: definition.name.value,
    })
}

/// Whether the clause is short enough to parse. Dropping the tree of a long expression would overflow the stack.
fn is_short(parser: &Parser<'_>) -> bool {
    const MAX_TOKENS: usize = 2000;
    let mut depth = 0;
    (parser.index()..).take(MAX_TOKENS).any(|at| ends_clause(&parser.token_at(at).token, &mut depth))
}

fn older_rows(definition: &ColumnDef) -> OlderRows {
    let mut found = OlderRows::Null;
    for option in &definition.options {
        match &option.option {
            ColumnOption::Default(expression) => found = literal(expression),
            ColumnOption::NotNull if found == OlderRows::Null => found = OlderRows::Zero,
            // The last is AUTO_INCREMENT.
            ColumnOption::Generated { .. } | ColumnOption::Identity(_) | ColumnOption::DialectSpecific(_) => {
                return OlderRows::Unknown;
            }
            _ => {}
        }
    }
    found
}

fn literal(expression: &Expr) -> OlderRows {
    match expression {
        Expr::Nested(inner) => literal(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match literal(expr) {
            OlderRows::Literal(number) => OlderRows::Literal(format!("-{number}")),
            _ => OlderRows::Unknown,
        },
        Expr::Value(value) => match &value.value {
            Value::Null => OlderRows::Null,
            Value::Boolean(flag) => OlderRows::Literal(u8::from(*flag).to_string()),
            Value::Number(text, _) | Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => {
                OlderRows::Literal(text.clone())
            }
            Value::SingleQuotedByteStringLiteral(bits) => u64::from_str_radix(bits, 2)
                .map_or(OlderRows::Unknown, |number| OlderRows::Literal(number.to_string())),
            _ => OlderRows::Unknown,
        },
        _ => OlderRows::Unknown,
    }
}

fn table_name(parser: &mut Parser<'_>) -> Result<TableName, ParserError> {
    let first = parser.parse_identifier()?.value;
    if !parser.consume_token(&Token::Period) {
        return Ok(TableName { database: None, table: first });
    }
    Ok(TableName { database: Some(first), table: parser.parse_identifier()?.value })
}

/// Takes the next token if it is one of these words, not in quotes.
fn take_word(parser: &mut Parser<'_>, words: &[&str]) -> bool {
    let is_one = is_word(&parser.peek_token_ref().token, words);
    if is_one {
        parser.advance_token();
    }
    is_one
}

fn is_word(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(word)
        if word.quote_style.is_none() && words.iter().any(|wanted| word.value.eq_ignore_ascii_case(wanted)))
}

fn skip_if_exists(parser: &mut Parser<'_>) -> bool {
    parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS])
        || parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS])
}

/// Takes the rest of a clause, and the token that ends it, which it returns.
fn skip_clause(parser: &mut Parser<'_>) -> Token {
    let mut depth = 0;
    loop {
        let token = parser.next_token().token;
        if ends_clause(&token, &mut depth) {
            return token;
        }
    }
}

/// `depth` counts the brackets that the clause has opened so far.
fn ends_clause(token: &Token, depth: &mut usize) -> bool {
    match token {
        Token::LParen => *depth += 1,
        Token::RParen if *depth > 0 => *depth -= 1,
        Token::Comma | Token::RParen => return *depth == 0,
        Token::SemiColon | Token::EOF => return true,
        _ => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(table: &str) -> TableName {
        TableName { database: None, table: table.into() }
    }

    fn clauses(sql: &str) -> Vec<Clause> {
        match read(&format!("ALTER TABLE t {sql}")).unwrap().remove(0) {
            Step::Alter(_, clauses) => clauses,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn clauses_that_change_no_value_are_passed_over_whether_or_not_the_parser_knows_them() {
        let harmless = "ENGINE=InnoDB, COMMENT 'a, b', CONVERT TO CHARACTER SET utf8mb4, RENAME INDEX a TO b, \
            ADD UNIQUE KEY k (a, b), DROP PRIMARY KEY, CHANGE a A bigint, ADD PARTITION (PARTITION p VALUES IN (1, 2))";
        let renamed = Clause::RenameColumn { from: "to".into(), to: "b c".into() };
        assert_eq!(
            clauses(&format!("{harmless}, CHANGE COLUMN `to` `b c` int zerofill, ALGORITHM=INPLACE")),
            [renamed]
        );
        assert_eq!(clauses("NOWAIT DROP COLUMN `partition`"), [Clause::DropColumn("partition".into())]);
        let of_mariadb = "ADD SYSTEM VERSIONING, ADD PERIOD FOR p(a, b), DROP PERIOD IF EXISTS FOR p, DROP SYSTEM VERSIONING";
        assert_eq!(clauses(&format!("{of_mariadb}, DROP period")), [Clause::DropColumn("period".into())]);
        assert_eq!(clauses("TRUNCATE PARTITION p0, p1"), [Clause::MovesRows]);
    }

    #[test]
    fn a_new_column_says_what_older_rows_have() {
        let literal = |text: &str| OlderRows::Literal(text.into());
        for (definition, expected) in [
            ("int", OlderRows::Null),
            ("int unsigned NOT NULL AFTER a", OlderRows::Zero),
            ("int DEFAULT -3 NOT NULL COMMENT 'x'", literal("-3")),
            ("varchar(9) CHARACTER SET utf8 COLLATE utf8_bin NOT NULL DEFAULT 'it''s'", literal("it's")),
            ("bit(3) DEFAULT b'101' FIRST", literal("5")),
            ("datetime DEFAULT CURRENT_TIMESTAMP", OlderRows::Unknown),
            ("int NOT NULL AUTO_INCREMENT UNIQUE", OlderRows::Unknown),
            ("int AS (a + 1) STORED", OlderRows::Unknown),
            ("int COLUMN_FORMAT FIXED DEFAULT 1", OlderRows::Unknown),
        ] {
            let found = clauses(&format!("ADD c {definition}"));
            assert!(
                matches!(&found[..], [Clause::AddColumn(NewColumn { default, .. })] if *default == expected),
                "{definition}: {found:?}"
            );
        }
        assert_eq!(clauses("ADD COLUMN (a int, KEY (a), b decimal(4,2)), ADD c text").len(), 3);
    }

    #[test]
    fn statements_are_read_as_servers_and_tools_write_them() {
        assert_eq!(read("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`").unwrap(), []);
        assert_eq!(
            read("DROP TABLE IF EXISTS `a`,b /* generated by server */").unwrap(),
            [Step::Drop(name("a")), Step::Drop(name("b"))]
        );
        assert_eq!(
            read("DROP TABLE a;; use d; DROP TABLE b;").unwrap(),
            [Step::Drop(name("a")), Step::Drop(TableName { database: Some("d".into()), ..name("b") })]
        );
        assert_eq!(read("SET STATEMENT max_statement_time=1 FOR DROP TABLE a"), None);
        assert_eq!(read("DROP VIEW t").unwrap(), []);
        let qualified = TableName { database: Some("d".into()), table: "t".into() };
        assert_eq!(
            read("rename /* gh-ost */ table `d`.`t` to _t_del, _t_gho to t").unwrap(),
            [
                Step::Rename { from: qualified, to: name("_t_del") },
                Step::Rename { from: name("_t_gho"), to: name("t") }
            ]
        );
        assert_eq!(read("ALTER TABLE t ADD 'unclosed"), None);
    }

    #[test]
    fn a_routines_body_is_not_run() {
        for routine in [
            "CREATE DEFINER=`root`@`%` PROCEDURE p() BEGIN SELECT 1; DROP TABLE t; END",
            "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.a = 1; SET NEW.b = 2; END",
            "ALTER EVENT e DO IF true THEN DO 1; DROP TABLE t; END IF",
        ] {
            assert_eq!(read(routine).unwrap(), [], "{routine}");
        }
        assert_eq!(read("CREATE TABLE event (event int)").unwrap(), [Step::Create(name("event"))]);
    }

    #[test]
    fn a_statement_of_too_many_parts_is_not_read() {
        let drops = |count: usize| read(&format!("ALTER TABLE t {}", vec!["DROP a"; count].join(",")));
        assert!(drops(MAX_PARTS).is_some() && drops(MAX_PARTS + 1).is_none());
    }

    #[test]
    fn a_deep_expression_does_not_overflow_the_stack() {
        for expression in ["1+".repeat(100_000) + "1", "(".repeat(100_000)] {
            let steps = read(&format!("ALTER TABLE t ADD c int DEFAULT {expression}"));
            assert!(!format!("{steps:?}").contains("Literal"));
        }
    }
}
