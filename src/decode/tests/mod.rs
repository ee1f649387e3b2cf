mod avro;
mod binlog;
mod debezium;
mod flat;
mod identity;
mod plans;
mod properties;

use super::*;
use crate::config::Config;
use crate::model::{ColumnType, Header, Headers, Key, NoHeaders, Offset, Op, Record, Result, Tablet, Value};

const MARKER: &str = "__debezium_unavailable_value";

fn decoder(properties: &[&str]) -> Decoder {
    decoder_with(properties, &[])
}

/// The schemas are numbered from 1.
fn decoder_with(properties: &[&str], schemas: &[String]) -> Decoder {
    let properties: Vec<String> = properties.iter().map(|text| text.to_string()).collect();
    let config = Config::load(None, &properties).unwrap();
    let settings = config.topic("", &Default::default()).table;
    Decoder::new(
        "shop.public.rows",
        crate::model::TopicNumber(2),
        &settings,
        Vec::new(),
        &Registry::preloaded(schemas).unwrap(),
    )
}

fn feed(
    decoder: &mut Decoder,
    key: impl AsRef<[u8]>,
    value: impl AsRef<[u8]>,
    headers: &dyn Headers,
) -> Result<Decoded> {
    let key = Some(key.as_ref());
    let value = Some(value.as_ref());
    decoder.decode(&Record { partition: 0, offset: Offset::ZERO, timestamp_ms: Some(1), key, value, headers })
}

fn only_tablet(properties: &[&str], value: impl AsRef<[u8]>) -> Tablet {
    let mut decoder = decoder(properties);
    feed(&mut decoder, r#"{"id":1}"#, value, &NoHeaders).unwrap();
    decoder.take().pop().unwrap()
}

fn readable(tablet: &Tablet) -> Value<'_> {
    tablet.shape().columns[1].ty.readable(tablet.value(1, 0))
}

/// Each change as its op, its table and its values. NULLs are left out, `?` is a column that was not
/// carried, and `...` stands for all others.
fn changes(decoder: &mut Decoder) -> Vec<String> {
    let describe = |tablet: &Tablet, row: usize| {
        let shape = tablet.shape();
        let cells = shape.columns.iter().enumerate().filter_map(|(at, column)| {
            let text = match column.ty.readable(tablet.value(at, row)) {
                _ if tablet.is_missing(at, row) => "?".to_owned(),
                Value::Null => return None,
                Value::Bool(value) => value.to_string(),
                Value::Int(value) => value.to_string(),
                Value::Float(value) => value.to_string(),
                Value::Text(text) => text.into_owned(),
                Value::Bytes(bytes) => format!("{bytes:02x?}"),
            };
            Some(format!(" {}={text}", column.name))
        });
        let rest = if tablet.is_missing(shape.columns.len(), row) { " ..." } else { "" };
        format!("{:?} {}{}{rest}", tablet.op(row), shape.table, cells.collect::<String>())
    };
    decoder.take().iter().flat_map(|tablet| (0..tablet.rows()).map(|row| describe(tablet, row))).collect()
}

/// The changes in one message, or else what it was taken for, or why it is bad.
fn outcome(decoder: &mut Decoder, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> String {
    match (feed(decoder, key, value, &NoHeaders), changes(decoder)) {
        (Ok(Decoded::Change(_) | Decoded::Truncate), changes) => changes.join("; "),
        (_, changes) if !changes.is_empty() => panic!("it added {changes:?}"),
        (Ok(Decoded::Skipped(skip)), _) => skip.label().to_owned(),
        (Err(error), _) => error.to_string(),
    }
}

/// A datum in Confluent's framing, by Apache's own encoder.
pub fn framed(id: u8, schema: &str, value: apache_avro::types::Value) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(schema).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&schema).build().unwrap();
    [vec![0, 0, 0, 0, id], writer.write_value_to_vec(value.resolve(&schema).unwrap()).unwrap()].concat()
}

fn record<const N: usize>(fields: [(&str, apache_avro::types::Value); N]) -> apache_avro::types::Value {
    apache_avro::types::Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
}
