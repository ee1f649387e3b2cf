//! A JSON Schema as Confluent's JsonSchemaConverter writes one, which keeps Connect's types in keywords of its own.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value as Json;

use super::schema::{ConnectType, Schema};
use crate::model::{Error, Result};

/// Each field has its position under this keyword.
const POSITION: &str = "connect.index";
/// Wrappers that may stand around a type. More can only be a circle of references.
const MAX_WRAPPERS: usize = 8;

/// `None` if Connect did not write it. Such a schema says too little to be worth more than the values themselves.
pub fn compile(text: &str) -> Result<Option<Schema>> {
    let root: Json = serde_json::from_str(text).map_err(|error| {
        Error::bad_record(format!("not a JSON Schema: {error}"), "Correct the producer's schema")
    })?;
    let document = Document(&root);
    let fields = document.unwrapped(&root).0["properties"].as_object();
    if !fields.is_some_and(|fields| fields.values().any(|field| field.get(POSITION).is_some())) {
        return Ok(None);
    }
    Schema::of(&document.record(&root, &["before", "after"])).map(Some)
}

struct Document<'a>(&'a Json);

impl<'a> Document<'a> {
    /// A type without the references and the choice of NULL around it, and whether it had that choice.
    fn unwrapped(&self, mut node: &'a Json) -> (&'a Json, bool) {
        let mut is_optional = false;
        for _ in 0..MAX_WRAPPERS {
            let referred = node["$ref"].as_str().and_then(|path| self.0.pointer(path.strip_prefix('#')?));
            node = match (referred, node["oneOf"].as_array().map(Vec::as_slice)) {
                (Some(referred), _) => referred,
                (None, Some([null, other] | [other, null])) if null["type"] == "null" => {
                    is_optional = true;
                    other
                }
                _ => break,
            };
        }
        (node, is_optional)
    }

    /// An object with its fields. Of those, only `images` get their own fields, since any other is one column.
    fn record(&self, node: &'a Json, images: &[&str]) -> ConnectType {
        let fields = self.unwrapped(node).0["properties"].as_object().map(|fields| {
            let in_order = fields.iter().sorted_by_key(|(_, field)| field[POSITION].as_u64());
            let convert = |(name, field): (&String, &'a Json)| ConnectType {
                field: Some(name.clone()),
                ..if images.contains(&name.as_str()) { self.record(field, &[]) } else { self.column(field) }
            };
            in_order.map(convert).collect()
        });
        ConnectType { fields, ..self.column(node) }
    }

    fn column(&self, node: &'a Json) -> ConnectType {
        let items = self.unwrapped(node).0.get("items").map(|items| Arc::new(self.shallow(items)));
        ConnectType { items, ..self.shallow(node) }
    }

    fn shallow(&self, wrapped: &'a Json) -> ConnectType {
        let (node, is_optional) = self.unwrapped(wrapped);
        let ty = match (node["connect.type"].as_str(), node["type"].as_str()) {
            (Some(own), _) => own,
            (None, Some("object")) => "struct",
            (None, Some("integer")) => "int64",
            (None, Some("number")) => "float64",
            (None, Some(same)) => same,
            (None, None) => "union",
        };
        ConnectType {
            name: node["title"].as_str().map(String::from),
            optional: Some(is_optional),
            default: wrapped.get("default").or(node.get("default")).cloned(),
            parameters: node["connect.parameters"].as_object().cloned().map(Arc::new),
            ..ConnectType::of_type(ty)
        }
    }
}
