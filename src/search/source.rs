//! A document as JSON, on one line.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::de::IgnoredAny;

use super::fields::field_name;
use crate::index::{Contents, Field, Join};
use crate::model::{ColumnType, Value};
use crate::policy::follow::Relation;

pub struct SourceWriter<'a> {
    own: Members<'a>,
    embedded: Vec<(Vec<u8>, Relation, Members<'a>)>,
}

/// Each field's name as JSON, with the colon after it, and its type.
type Members<'a> = Vec<(Vec<u8>, &'a ColumnType)>;

impl<'a> SourceWriter<'a> {
    pub fn new(join: &'a Join) -> Self {
        let member = |field: Field<'a>| (label(field.name), field.ty);
        let embedded = join
            .embedded()
            .iter()
            .map(|it| (label(&it.name), it.relation, it.fields().map(member).collect()));
        Self { own: join.fields().map(member).collect(), embedded: embedded.collect() }
    }

    pub fn write(&self, out: &mut Vec<u8>, contents: &Contents) {
        out.push(b'{');
        write_members(out, &self.own, &contents.values);
        for ((label, relation, members), rows) in self.embedded.iter().zip(&contents.embedded) {
            out.extend_from_slice(label);
            match (relation, rows.first()) {
                (Relation::Parent, None) => out.extend_from_slice(b"null,"),
                (Relation::Parent, Some(row)) => write_object(out, members, row),
                (Relation::Children, _) => {
                    out.push(b'[');
                    rows.iter().for_each(|row| write_object(out, members, row));
                    close(out, b']');
                    out.push(b',');
                }
            }
        }
        close(out, b'}');
    }
}

fn label(column: &str) -> Vec<u8> {
    let mut label = Vec::new();
    put(&mut label, &field_name(column));
    label.push(b':');
    label
}

/// This and each of its members are followed by a comma, which [`close`] takes back.
fn write_object(out: &mut Vec<u8>, members: &Members<'_>, values: &[Value<'_>]) {
    out.push(b'{');
    write_members(out, members, values);
    close(out, b'}');
    out.push(b',');
}

fn write_members(out: &mut Vec<u8>, members: &Members<'_>, values: &[Value<'_>]) {
    for ((label, ty), value) in members.iter().zip(values) {
        out.extend_from_slice(label);
        write_value(out, ty, value.borrowed());
        out.push(b',');
    }
}

fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// A decimal is a string, so that no reader rounds it.
fn write_value(out: &mut Vec<u8>, ty: &ColumnType, value: Value<'_>) {
    match (ty, value) {
        (ColumnType::Json, Value::Text(text)) => put_json(out, &text),
        // PostgreSQL gives every element as text.
        (ColumnType::Array(_), Value::Text(text)) => {
            put_json(out, ty.parse(&text).as_ref().and_then(Value::as_text).unwrap_or(&text));
        }
        (ColumnType::TimestampNanos, Value::Text(text)) => put(out, &text.replacen(' ', "T", 1)),
        (_, Value::Text(text)) => put(out, &text),
        (_, Value::Bytes(bytes)) => put(out, &BASE64_STANDARD.encode(bytes)),
        (_, value) => put(out, &ty.element(value)),
    }
}

/// Its numbers keep their digits. Text that is no JSON, as SQLite allows, becomes a string.
fn put_json(out: &mut Vec<u8>, text: &str) {
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return put(out, &text);
    }
    // In valid JSON a line break can only be white space.
    out.extend(text.bytes().map(|byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
}

pub fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("strings and JSON can always be written to memory");
}
