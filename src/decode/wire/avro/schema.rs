//! An Avro schema, compiled once: how its data is laid out, and what that means in Connect's terms.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use crate::decode::wire::limits::excerpt;
use crate::decode::wire::schema::{ConnectType, Schema};
use crate::model::{Error, Result};

pub struct WriterSchema {
    pub root: AvroType,
    /// Records, enums and fixeds, which may refer to themselves.
    pub named: Vec<AvroType>,
    pub schema: Arc<Schema>,
}

#[derive(Clone)]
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
    /// A position in [`WriterSchema::named`].
    Named(usize),
}

/// One type in both of its forms.
struct Compiled {
    /// How its values are laid out.
    avro: AvroType,
    /// What they mean.
    connect: ConnectType,
}

#[derive(Default)]
struct Compiler {
    named: Vec<AvroType>,
    /// By full name, each named type's position in `named`, and its meaning.
    known: HashMap<String, (usize, ConnectType)>,
}

impl WriterSchema {
    /// The last text is the schema. Those before it define the types that it refers to.
    pub fn compile(texts: &[String]) -> Result<Self> {
        let refuse = |cause: String| {
            Error::bad_record(format!("not an Avro schema: {cause}"), "Correct the producer's schema")
        };
        let mut compiler = Compiler::default();
        let mut last = Compiled { avro: AvroType::Null, connect: ConnectType::default() };
        for text in texts {
            let json = serde_json::from_str(text).map_err(|error| refuse(error.to_string()))?;
            last = compiler.compile(&json, "").map_err(refuse)?;
        }
        Ok(Self { root: last.avro, named: compiler.named, schema: Arc::new(Schema::of(&last.connect)?) })
    }
}

/// Each error says what is wrong with the schema.
impl Compiler {
    fn compile(&mut self, json: &Json, namespace: &str) -> Result<Compiled, String> {
        let mut compiled = match (json, &json["type"]) {
            (Json::String(name), _) => return self.refer(name, namespace),
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (_, Json::String(kind)) => match kind.as_str() {
                "record" | "error" | "enum" | "fixed" => return self.define(json, kind, namespace),
                "array" => {
                    let item = self.compile(&json["items"], namespace)?;
                    Compiled {
                        avro: AvroType::Array(item.avro.into()),
                        connect: ConnectType {
                            items: Some(item.connect.into()),
                            ..ConnectType::of_type("array")
                        },
                    }
                }
                "map" => {
                    let value = self.compile(&json["values"], namespace)?;
                    Compiled { avro: AvroType::Map(value.avro.into()), connect: ConnectType::of_type("map") }
                }
                name => self.refer(name, namespace)?,
            },
            (_, Json::Null) => return Err(format!("{} has no type", excerpt(&json.to_string()))),
            (_, inner) => self.compile(inner, namespace)?,
        };
        annotate(&mut compiled.connect, json);
        Ok(compiled)
    }

    /// A primitive type, or a named one that has been defined.
    fn refer(&self, name: &str, namespace: &str) -> Result<Compiled, String> {
        let (avro, wire) = match name {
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
                let (at, connect) =
                    known.ok_or_else(|| format!("the type {} is not defined", excerpt(name)))?;
                return Ok(Compiled { avro: AvroType::Named(*at), connect: connect.clone() });
            }
        };
        Ok(Compiled { avro, connect: ConnectType::of_type(wire) })
    }

    /// A union of null and one type is that type. Any other holds whichever JSON value its branch gives.
    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<Compiled, String> {
        let mut types = Vec::new();
        let mut non_null = Vec::new();
        for branch in branches {
            let Compiled { avro, connect } = self.compile(branch, namespace)?;
            types.push(avro);
            if connect.ty != "null" {
                non_null.push(connect);
            }
        }
        let connect = if non_null.len() == 1 { non_null.remove(0) } else { ConnectType::of_type("union") };
        Ok(Compiled { avro: AvroType::Union(types), connect })
    }

    /// Defines a record, an enum or a fixed, and returns a reference to it.
    fn define(&mut self, json: &Json, kind: &str, namespace: &str) -> Result<Compiled, String> {
        let name = json["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        let list = |member: &str| json[member].as_array().ok_or_else(|| format!("{name} has no {member}"));
        // The name is entered before the definition is read, since a record may refer to itself.
        let at = self.named.len();
        self.named.push(AvroType::Null);
        self.known.insert(name.clone(), (at, ConnectType::of_type("struct")));
        let Compiled { avro, mut connect } = match kind {
            "enum" => {
                let symbols =
                    list("symbols")?.iter().map(|symbol| symbol.as_str().unwrap_or_default().into());
                Compiled { avro: AvroType::Enum(symbols.collect()), connect: ConnectType::of_type("string") }
            }
            "fixed" => {
                let size = json["size"].as_u64().ok_or_else(|| format!("{name} has no size"))?;
                Compiled { avro: AvroType::Fixed(size as usize), connect: ConnectType::of_type("bytes") }
            }
            _ => self.record(&name, list("fields")?)?,
        };
        annotate(&mut connect, json);
        self.named[at] = avro;
        self.known.insert(name, (at, connect.clone()));
        Ok(Compiled { avro: AvroType::Named(at), connect })
    }

    fn record(&mut self, name: &str, fields: &[Json]) -> Result<Compiled, String> {
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let mut avro_fields = Vec::new();
        let mut connect_fields = Vec::new();
        for field in fields {
            let field_name =
                field["name"].as_str().ok_or_else(|| format!("a field of {name} has no name"))?;
            let Compiled { avro, connect } = self.compile(&field["type"], namespace)?;
            let optional = Some(matches!(avro, AvroType::Union(_) | AvroType::Null));
            let default = connect_default(&field["default"], &connect);
            avro_fields.push((field_name.to_owned(), avro));
            connect_fields.push(ConnectType {
                field: Some(field_name.to_owned()),
                optional,
                default,
                ..connect
            });
        }
        let connect = ConnectType {
            name: Some(name.to_owned()),
            fields: Some(connect_fields.into()),
            ..ConnectType::of_type("struct")
        };
        Ok(Compiled { avro: AvroType::Record(avro_fields), connect })
    }
}

/// Avro writes a default of bytes with one character for each, where Connect has base64.
fn connect_default(default: &Json, ty: &ConnectType) -> Option<Json> {
    match default {
        Json::Null => None,
        Json::String(text) if ty.ty == "bytes" => {
            Some(BASE64_STANDARD.encode(text.chars().map(|char| char as u8).collect::<Vec<u8>>()).into())
        }
        _ => Some(default.clone()),
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// Copies a type's logical name and parameters. Connect's own name for a type wins over Avro's, so that a
/// column is the same in JSON and in Avro.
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
