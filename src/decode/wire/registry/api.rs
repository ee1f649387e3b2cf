//! Which API a registry's URL leads to, and where each keeps a schema.

use serde::Deserialize;

use super::id::SchemaId;

/// The API also decides how records are framed, since a record does not show whether its id has four bytes or eight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    Confluent,
    Apicurio2,
    Apicurio3,
}

/// A schema that another one uses.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Subject {
        subject: String,
        version: i64,
    },
    #[serde(rename_all = "camelCase")]
    Artifact {
        group_id: Option<String>,
        artifact_id: String,
        version: String,
    },
}

/// The segments of some paths under the registry's URL.
pub struct Paths {
    pub schema: Vec<String>,
    /// Where the schema's references are listed. `None` if they come with the schema itself.
    pub references: Option<Vec<String>>,
}

impl Api {
    /// `urls` are those of `schema.registry.url`.
    pub fn of(urls: &str) -> Self {
        match urls.trim_end_matches(['/', ' ']).rsplit_once("/apis/registry/") {
            Some((_, "v2")) => Self::Apicurio2,
            Some((_, "v3")) => Self::Apicurio3,
            _ => Self::Confluent,
        }
    }

    pub fn paths_of_reference(self, reference: &Reference) -> Paths {
        match reference {
            Reference::Subject { subject, version } => {
                Paths::confluent(&["subjects", subject, "versions", &version.to_string()])
            }
            Reference::Artifact { group_id, artifact_id, version } => {
                let group = group_id.as_deref().unwrap_or("default");
                let mut paths =
                    Paths::apicurio(&["groups", group, "artifacts", artifact_id, "versions", version]);
                if self == Self::Apicurio3 {
                    paths.schema.push("content".into());
                }
                paths
            }
        }
    }
}

impl Paths {
    pub fn of(id: SchemaId) -> Self {
        match id {
            SchemaId::Number(number) => Self::confluent(&["schemas", "ids", &number.to_string()]),
            SchemaId::Guid(guid) => Self::confluent(&["schemas", "guids", &guid.to_string()]),
            SchemaId::Global(number) => Self::apicurio(&["ids", "globalIds", &number.to_string()]),
            SchemaId::Content(number) => Self::apicurio(&["ids", "contentIds", &number.to_string()]),
        }
    }

    fn confluent(path: &[&str]) -> Self {
        Self { schema: owned(path), references: None }
    }

    fn apicurio(path: &[&str]) -> Self {
        Self { schema: owned(path), references: Some(owned(&[path, &["references"]].concat())) }
    }
}

fn owned(path: &[&str]) -> Vec<String> {
    path.iter().map(ToString::to_string).collect()
}
