//! How the server is to index each field.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::fields::field_name;
use crate::index::{Field, Join};
use crate::model::ColumnType;

/// A keyword may have 32,766 bytes, and a character takes up to four.
const MAX_KEYWORD_CHARS: usize = 8191;

/// Column types that share one of these have the same JSON for the same value.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Boolean,
    Integer,
    Float,
    Decimal,
    Date,
    Text,
    Keyword,
    Binary,
    Json,
}

impl Kind {
    /// `None` while the column has had only NULLs, and so has no type.
    fn of(ty: &ColumnType) -> Option<Self> {
        use ColumnType::*;
        Some(match ty {
            Unknown => return None,
            Array(element) if **element == Bytes => Self::Keyword,
            Array(element) => return Self::of(element),
            Boolean => Self::Boolean,
            Int16 | Int32 | Int53 | Int64 => Self::Integer,
            Float32 | Float64 => Self::Float,
            Decimal => Self::Decimal,
            Date | Timestamp | TimestampNanos | TimestampTz => Self::Date,
            Text => Self::Text,
            Bits | Uuid | Time | TimeTz | Interval => Self::Keyword,
            Bytes => Self::Binary,
            Json => Self::Json,
        })
    }

    /// A value that cannot be indexed, such as NaN or the year 10000, stays in the document all the same.
    fn mapping(self) -> Json {
        let keyword = json!({"type": "keyword", "ignore_above": MAX_KEYWORD_CHARS});
        match self {
            Self::Boolean => json!({"type": "boolean"}),
            Self::Integer => json!({"type": "long"}),
            Self::Float => json!({"type": "double", "ignore_malformed": true}),
            Self::Decimal => {
                json!({"type": "double", "ignore_malformed": true, "fields": {"keyword": keyword}})
            }
            Self::Date => json!({"type": "date", "ignore_malformed": true}),
            Self::Text => json!({"type": "text", "fields": {"keyword": keyword}}),
            Self::Keyword => keyword,
            Self::Binary => json!({"type": "binary"}),
            Self::Json => json!({"type": "object", "enabled": false}),
        }
    }
}

fn kinds<'a>(fields: impl Iterator<Item = Field<'a>>) -> impl Iterator<Item = (String, Kind)> {
    fields.filter_map(|field| Some((field_name(field.name), Kind::of(field.ty)?)))
}

/// By its path, each field's kind.
pub fn field_kinds(join: &Join) -> BTreeMap<String, String> {
    let embedded = join.embedded().iter().flat_map(|embedded| {
        kinds(embedded.fields()).map(|(name, kind)| (format!("{}.{name}", field_name(&embedded.name)), kind))
    });
    kinds(join.fields()).chain(embedded).map(|(path, kind)| (path, format!("{kind:?}"))).collect()
}

/// The request that creates an edition, with the user's own JSON over it.
pub fn definition(join: &Join, own: &Map<String, Json>) -> Json {
    let mapped = |(name, kind): (String, Kind)| (name, kind.mapping());
    let mut properties: Map<String, Json> = kinds(join.fields()).map(mapped).collect();
    for embedded in join.embedded() {
        let inner: Map<String, Json> = kinds(embedded.fields()).map(mapped).collect();
        properties.insert(field_name(&embedded.name), json!({"properties": inner}));
    }
    let mut mappings = json!({"dynamic": false, "properties": properties});
    if let Some(own) = own.get("mappings") {
        override_mapping(&mut mappings, own);
    }
    let mut settings = own.get("settings").cloned().unwrap_or_else(|| json!({}));
    // The follower refreshes whenever it has sent something, so the server need hardly do so as well.
    if !settings.to_string().contains("refresh_interval\"") {
        settings["refresh_interval"] = "30s".into();
    }
    json!({"settings": settings, "mappings": mappings})
}

/// A field's mapping is replaced whole, since its parameters depend on its type. An object keeps the fields that the user
/// does not mention.
fn override_mapping(mapping: &mut Json, own: &Json) {
    let (Some(own_parts), true) = (own.as_object(), mapping["properties"].is_object()) else {
        return mapping.clone_from(own);
    };
    for (part, value) in own_parts {
        match value.as_object().filter(|_| part == "properties") {
            Some(fields) => {
                for (path, own) in fields {
                    // A server takes `a.b` for the field `b` of the object `a`.
                    let (name, own) = match path.split_once('.') {
                        Some((object, rest)) => (object, &json!({"properties": {rest: own}})),
                        None => (path.as_str(), own),
                    };
                    override_mapping(&mut mapping["properties"][name], own);
                }
            }
            None => mapping[part] = value.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_mapping_replaces_a_field_and_adds_to_an_object() {
        let (text, long) = (Kind::Text.mapping(), Kind::Integer.mapping());
        let lines = json!({"properties": {"sku": text, "count": long}});
        let mut mapping = json!({"dynamic": false, "properties": {"id": long, "note": text, "lines": lines}});
        let keyword = json!({"type": "keyword"});
        let own_lines = json!({"type": "nested", "properties": {"sku": keyword}});
        override_mapping(
            &mut mapping,
            &json!({"properties": {"note": keyword, "all": text, "lines": own_lines}}),
        );
        let lines = json!({"type": "nested", "properties": {"sku": keyword, "count": long}});
        let properties = json!({"id": long, "note": keyword, "all": text, "lines": lines});
        assert_eq!(mapping, json!({"dynamic": false, "properties": properties}));

        override_mapping(&mut mapping, &json!({"properties": {"lines.count": text}}));
        assert_eq!(mapping["properties"]["lines"]["properties"], json!({"sku": keyword, "count": text}));
    }
}
