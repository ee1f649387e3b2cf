//! An Avro schema, compiled once: how its data is laid out, and what that means in Connect's terms.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::decode::wire::schema::{ConnectType, Schema};
use crate::decode::wire::token::excerpt;
use crate::model::{Error, Result};

pub struct WriterSchema {
    pub root: AvroType,
    /// Records, enums and fixeds, which may refer to themselves.
    pub named: Vec<AvroType>,
    pub schema: Arc<Schema>,
}

pub enum AvroType {
    Null,
    Boolean,
    /// `int` too, which is written in the same way.
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Box<AvroType>),
    Map(Box<AvroType>),
    Record(Vec<(String, AvroType)>),
    Union(Vec<AvroType>),
    Named(usize),
}

#[derive(Default)]
struct Compiler {
    named: Vec<AvroType>,
    /// By full name.
    known: HashMap<String, (usize, ConnectType)>,
}

impl WriterSchema {
    /// The last text is the schema. Those before it define the types that it refers to.
    pub fn compile(texts: &[String]) -> Result<Self> {
        let refuse = |cause: String| {
            Error::bad_record(format!("not an Avro schema: {cause}"), "Correct the producer's schema")
        };
        let (mut compiler, mut last) = (Compiler::default(), (AvroType::Null, ConnectType::default()));
        for text in texts {
            let json = serde_json::from_str(text).map_err(|error| refuse(error.to_string()))?;
            last = compiler.compile(&json, "").map_err(refuse)?;
        }
        Ok(Self { root: last.0, named: compiler.named, schema: Arc::new(Schema::of(&last.1)?) })
    }
}

impl Compiler {
    fn compile(&mut self, json: &Json, namespace: &str) -> Result<(AvroType, ConnectType), String> {
        let (ty, mut node) = match (json, &json["type"]) {
            (Json::String(name), _) => return self.refer(name, namespace),
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (_, Json::String(kind)) => match kind.as_str() {
                "record" | "error" | "enum" | "fixed" => return self.define(json, kind, namespace),
                "array" => {
                    let (item, node) = self.compile(&json["items"], namespace)?;
                    (
                        AvroType::Array(item.into()),
                        ConnectType { items: Some(node.into()), ..ConnectType::of_type("array") },
                    )
                }
                "map" => (
                    AvroType::Map(self.compile(&json["values"], namespace)?.0.into()),
                    ConnectType::of_type("map"),
                ),
                name => self.refer(name, namespace)?,
            },
            (_, Json::Null) => return Err(format!("{} has no type", excerpt(&json.to_string()))),
            (_, inner) => self.compile(inner, namespace)?,
        };
        annotate(&mut node, json);
        Ok((ty, node))
    }

    fn refer(&self, name: &str, namespace: &str) -> Result<(AvroType, ConnectType), String> {
        let (ty, wire) = match name {
            "null" => (AvroType::Null, "null"),
            "boolean" => (AvroType::Boolean, "boolean"),
            "int" => (AvroType::Long, "int32"),
            "long" => (AvroType::Long, "int64"),
            "float" => (AvroType::Float, "float"),
            "double" => (AvroType::Double, "double"),
            "bytes" => (AvroType::Bytes, "bytes"),
            "string" => (AvroType::String, "string"),
            _ => {
                let known = self.known.get(&full_name(name, namespace)).or(self.known.get(name));
                let (at, node) = known.ok_or_else(|| format!("the type {} is not defined", excerpt(name)))?;
                return Ok((AvroType::Named(*at), node.clone()));
            }
        };
        Ok((ty, ConnectType::of_type(wire)))
    }

    /// A union of null and one type is that type. Any other holds whichever JSON value its branch gives.
    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<(AvroType, ConnectType), String> {
        let compiled = branches.iter().map(|branch| self.compile(branch, namespace));
        let (types, mut nodes): (Vec<_>, Vec<_>) = compiled.collect::<Result<_, _>>()?;
        nodes.retain(|node| node.ty != "null");
        let node = if nodes.len() == 1 { nodes.remove(0) } else { ConnectType::of_type("union") };
        Ok((AvroType::Union(types), node))
    }

    fn define(
        &mut self,
        json: &Json,
        kind: &str,
        namespace: &str,
    ) -> Result<(AvroType, ConnectType), String> {
        let name = json["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        let list = |member: &str| json[member].as_array().ok_or_else(|| format!("{name} has no {member}"));
        let (at, mut node) = (self.named.len(), ConnectType::of_type("struct"));
        self.named.push(AvroType::Null);
        self.known.insert(name.clone(), (at, node.clone()));
        self.named[at] = match kind {
            "enum" => {
                node = ConnectType::of_type("string");
                AvroType::Enum(
                    list("symbols")?
                        .iter()
                        .map(|symbol| symbol.as_str().unwrap_or_default().into())
                        .collect(),
                )
            }
            "fixed" => {
                node = ConnectType::of_type("bytes");
                AvroType::Fixed(json["size"].as_u64().ok_or_else(|| format!("{name} has no size"))? as usize)
            }
            _ => {
                let (mut types, mut nodes) = (Vec::new(), Vec::new());
                for field in list("fields")? {
                    let own =
                        field["name"].as_str().ok_or_else(|| format!("a field of {name} has no name"))?;
                    let (ty, node) =
                        self.compile(&field["type"], name.rsplit_once('.').map_or("", |split| split.0))?;
                    types.push((own.to_owned(), ty));
                    nodes.push(ConnectType { field: Some(own.to_owned()), ..node });
                }
                node = ConnectType { name: Some(name.clone()), fields: Some(nodes.into()), ..node };
                AvroType::Record(types)
            }
        };
        annotate(&mut node, json);
        self.known.insert(name, (at, node.clone()));
        Ok((AvroType::Named(at), node))
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// Connect's own name for a type wins over Avro's, so that a column is the same in JSON and in Avro.
fn annotate(node: &mut ConnectType, json: &Json) {
    if let Some(name) = json["connect.name"].as_str().or(json["logicalType"].as_str()) {
        node.name = Some(name.to_owned());
    }
    if let Some(narrower @ ("int8" | "int16")) = json["connect.type"].as_str() {
        node.ty = narrower.to_owned();
    }
    let mut parameters = json["connect.parameters"].as_object().cloned().unwrap_or_default();
    if json["logicalType"] == "decimal" {
        parameters.insert("scale".into(), json["scale"].as_i64().unwrap_or(0).into());
    }
    if !parameters.is_empty() {
        node.parameters = Some(parameters.into());
    }
}
