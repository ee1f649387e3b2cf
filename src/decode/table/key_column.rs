//! A column of a key. Whatever is read loosely elsewhere is refused here, since two keys must never become one.

use super::columns::ColumnReader;
use crate::config::TableSettings;
use crate::decode::value::{cell, time};
use crate::decode::wire::surrogates::has_half_a_pair;
use crate::decode::wire::token::Token;
use crate::model::{ColumnType, Encoding, Error, Result, Value};

pub struct KeyColumn {
    /// Its position among the layout's columns.
    pub at: usize,
    pub name: String,
    encoding: Encoding,
    /// The value of `table.column.NAME.if.null`.
    stand_in: Option<Value<'static>>,
    /// Whether two different tokens can be read as the same value of the column's type.
    may_blur: bool,
}

impl KeyColumn {
    pub fn new(at: usize, reader: &ColumnReader, settings: &TableSettings) -> Result<Self> {
        let ty = reader.encoding.column_type();
        let read_stand_in = |text: &String| {
            let value = cell::read(Token::Text(text), &reader.encoding).filter(|value| *value != Value::Null);
            value.map(Value::into_owned).ok_or_else(|| {
                let cause = format!("table.column.{}.if.null is not of the column's type, {ty}", reader.name);
                Error::conflict(cause, "Set it to a value as the messages would spell it")
            })
        };
        Ok(Self {
            at,
            name: reader.name.clone(),
            encoding: reader.encoding.clone(),
            stand_in: settings.stand_ins.get(&reader.name).map(read_stand_in).transpose()?,
            may_blur: matches!(
                ty,
                ColumnType::Text | ColumnType::Json | ColumnType::Timestamp | ColumnType::TimestampTz
            ),
        })
    }

    /// `None` if the token is no value that a stored key could have. It takes a number in quotes even for an inferred
    /// column, since a key may be serialised unlike its row.
    pub fn read<'a>(&self, token: Token<'a>) -> Option<Value<'a>> {
        let mut value = cell::read(token, &self.encoding)?;
        self.settle(&mut value, || Some(token), true).ok()?;
        Some(value)
    }

    /// Checks a value that was read from `token`, and puts the stand-in in place of NULL. `is_nullable` says
    /// that a NULL is the source's own, and no filler for a value that the message left out.
    #[inline]
    pub fn settle<'t>(
        &self,
        value: &mut Value<'_>,
        token: impl FnOnce() -> Option<Token<'t>>,
        is_nullable: bool,
    ) -> Result<()> {
        let name = &self.name;
        if *value == Value::Null {
            *value = match (token(), &self.stand_in) {
                (Some(Token::Null), Some(stand_in)) if is_nullable => stand_in.clone(),
                (Some(Token::Null), Some(_)) => return Err(null_in_delete(name)),
                (Some(Token::Null), None) if is_nullable => return Err(null_in_key(name)),
                _ => return Err(no_key_value(name)),
            };
            return Ok(());
        }
        if self.stand_in.as_ref().is_some_and(|stand_in| stand_in == value) {
            return Err(Error::bad_record(
                format!("key column {name} holds the value that table.column.{name}.if.null gives to NULL"),
                "Choose a value that the column never holds, write to a new table with table.name, and run `freshet topic reset`",
            ));
        }
        if self.may_blur { self.check_exact(value, token().unwrap_or_default()) } else { Ok(()) }
    }

    fn check_exact(&self, value: &Value<'_>, token: Token<'_>) -> Result<()> {
        let name = &self.name;
        match (value, token) {
            (Value::Int(_), _) if time::is_finer_than_micros(token) => Err(Error::finer_key(name)),
            (Value::Text(_), Token::Json(json)) if has_half_a_pair(json) => Err(Error::bad_record(
                format!("key column {name} holds half a surrogate pair, which no database can store"),
                "Correct the producer, and set errors.tolerance=all to set this record aside",
            )),
            _ => Ok(()),
        }
    }
}

pub fn no_key_value(name: &str) -> Error {
    Error::bad_record(
        format!("key column {name} is absent or NULL"),
        "Set table.key to columns that every change carries, or have the source send whole rows: \
         binlog_row_image=FULL on MySQL, REPLICA IDENTITY FULL on PostgreSQL",
    )
}

fn null_in_delete(name: &str) -> Error {
    Error::bad_record(
        format!(
            "key column {name} is NULL in a delete, as PostgreSQL also sends a column that it has left out"
        ),
        "Have the column in the records' keys, with the connector's message.key.columns and REPLICA IDENTITY FULL",
    )
}

fn null_in_key(name: &str) -> Error {
    Error::bad_record(
        format!(
            "key column {name} is nullable at the source, and is NULL here, which a primary key cannot hold"
        ),
        format!(
            "Set table.column.{name}.if.null to a value that the column never holds, to be stored for NULL"
        ),
    )
}
