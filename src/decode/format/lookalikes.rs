//! Messages that pass for one of the formats, and would be stored wrongly if they were read as that.

use crate::decode::wire::token::Fields;
use crate::model::{Error, Result};

/// Checks a message that would otherwise be taken for a plain row.
pub fn refuse_wrapped_message(message: &Fields<'_>) -> Result<()> {
    // A CloudEvent has an `id` of its own, as a plain row would.
    if ["specversion", "id", "source", "type"].iter().all(|name| message.has(name)) {
        return Err(Error::bad_record(
            "it is a CloudEvent, and Freshet does not read the change inside",
            "Have the connector use JsonConverter in place of CloudEventsConverter. To store the events \
             themselves, set decode.format=json or avro",
        ));
    }
    // Apicurio's ExtJsonConverter puts the id of a schema where JsonConverter puts the schema.
    if message.has("schemaId") && message.has_only(&["schemaId", "payload"]) {
        return Err(Error::bad_record(
            "it is wrapped as Apicurio's ExtJsonConverter does it, which Freshet does not read",
            "Have the connector use Apicurio's AvroConverter, or JsonConverter",
        ));
    }
    Ok(())
}

/// Checks a row before it gets a layout. `key` names its key's columns.
pub fn refuse_wrapped_values(row: &Fields<'_>, key: &[&str]) -> Result<()> {
    let is_cell = |name: &&str| {
        row.token(name).fields().is_some_and(|cell| cell.0.len() == 2 && cell.has_only(&["value", "set"]))
    };
    if key.iter().any(is_cell) {
        return Err(Error::bad_record(
            "its columns are wrapped as {value, set}, as YugabyteDB's connector sends them",
            "Add the connector's PGCompatible transform, and have it send whole rows with REPLICA IDENTITY FULL",
        ));
    }
    if let [(name, inner)] = &row.0[..]
        && name.ends_with(".Value")
        && inner.is_object()
    {
        return Err(Error::bad_record(
            "it is Avro that has been printed as JSON, with each union wrapped in the name of its type",
            "Read the topic itself with `freshet run`, and set schema.registry.url",
        ));
    }
    Ok(())
}
