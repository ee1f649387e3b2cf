//! How commands are encoded as Avro, validated, and assigned to partitions of the control topic.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::Schema;
use serde::{Deserialize, Serialize};

use crate::config::{check_live, is_topic_name};
use crate::model::{Error, Millis, Result};
use crate::policy::control::command::{Action, Command};
use crate::policy::ledger::topic::Stamp;

const VERSION: i32 = 1;
/// A limit on what decoding allocates. It is far above any real command, and low enough that garbage cannot ask for
/// much memory.
const MAX_BYTES: usize = 1 << 20;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    apache_avro::util::max_allocation_bytes(MAX_BYTES);
    Schema::parse_str(include_str!("../../schemas/command.avsc")).expect("a test parses the schema")
});

/// A command as it was read from the control topic.
#[derive(Debug, PartialEq)]
pub struct Received {
    /// It has not been validated yet.
    pub command: Command,
    /// The id of the index that it is for. Empty if the sender named none.
    pub index_id: String,
}

/// The record of `schemas/command.avsc`.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Command")]
struct AvroCommand {
    version: i32,
    topic: String,
    action: AvroAction,
    id: String,
    issued_by: String,
    properties: BTreeMap<String, String>,
    keys: Vec<String>,
    force: bool,
    drop_tables: bool,
    index_id: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Action", rename_all = "UPPERCASE")]
enum AvroAction {
    Add,
    Remove,
    Start,
    Stop,
    Set,
    Unset,
    Jump,
    Rearm,
    Reset,
    Acknowledge,
}

pub fn encode(command: &Command, index_id: &str) -> Result<Vec<u8>> {
    let action = &command.action;
    let message = AvroCommand {
        version: VERSION,
        topic: command.topic.clone(),
        action: match action {
            Action::Add(_) => AvroAction::Add,
            Action::Remove { .. } => AvroAction::Remove,
            Action::Start => AvroAction::Start,
            Action::Stop => AvroAction::Stop,
            Action::Set(_) => AvroAction::Set,
            Action::Unset(_) => AvroAction::Unset,
            Action::Jump { .. } => AvroAction::Jump,
            Action::Rearm => AvroAction::Rearm,
            Action::Reset => AvroAction::Reset,
            Action::Acknowledge => AvroAction::Acknowledge,
        },
        id: command.id.clone(),
        issued_by: command.stamp.by.clone(),
        properties: if let Action::Add(properties) | Action::Set(properties) = action {
            properties.clone()
        } else {
            BTreeMap::new()
        },
        keys: if let Action::Unset(keys) = action { keys.clone() } else { Vec::new() },
        force: *action == Action::Jump { force: true },
        drop_tables: *action == Action::Remove { drop_tables: true },
        index_id: index_id.to_owned(),
    };
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&SCHEMA).build();
    writer
        .and_then(|writer| writer.write_ser_to_vec(&message))
        .map_err(|error| Error::usage(error, "Shorten the command"))
}

/// `timestamp_ms` is that of the Kafka record, which dates the command.
pub fn decode(mut bytes: &[u8], timestamp_ms: Millis) -> Result<Received> {
    let remedy = "Encode it with schemas/command.avsc, or upgrade the controllers";
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&SCHEMA).build();
    let message =
        reader.and_then(|reader| apache_avro::from_value::<AvroCommand>(&reader.read_value(&mut bytes)?));
    let message =
        message.map_err(|_| Error::bad_record("it is not a command that this release knows", remedy))?;
    if message.version != VERSION {
        return Err(Error::bad_record(
            format!("it has version {}, and this release reads {VERSION}", message.version),
            remedy,
        ));
    }
    if !is_topic_name(&message.topic) {
        return Err(Error::bad_record("it names no topic", remedy));
    }
    let action = match message.action {
        AvroAction::Add => Action::Add(message.properties),
        AvroAction::Remove => Action::Remove { drop_tables: message.drop_tables },
        AvroAction::Start => Action::Start,
        AvroAction::Stop => Action::Stop,
        AvroAction::Set => Action::Set(message.properties),
        AvroAction::Unset => Action::Unset(message.keys),
        AvroAction::Jump => Action::Jump { force: message.force },
        AvroAction::Rearm => Action::Rearm,
        AvroAction::Reset => Action::Reset,
        AvroAction::Acknowledge => Action::Acknowledge,
    };
    // These are stored in the ledger, so a sender may not make them long.
    let brief = |text: &str| text[..text.floor_char_boundary(200)].to_owned();
    let stamp = Stamp { by: brief(&message.issued_by), at_ms: timestamp_ms };
    let command = Command { id: brief(&message.id), topic: message.topic, action, stamp };
    Ok(Received { command, index_id: message.index_id })
}

/// The command with each property under its main name, or what is wrong with it. Both the sender and
/// the controller check, since any Kafka client can send one.
pub fn validate(command: &Command) -> Result<Command> {
    if !is_topic_name(&command.topic) {
        return Err(Error::usage(
            format!("{:?} is no topic's name", command.topic),
            "Use letters, digits, '.', '_' and '-'",
        ));
    }
    let mut command = command.clone();
    match &mut command.action {
        Action::Add(properties) | Action::Set(properties) => {
            let checked = properties
                .iter()
                .map(|(key, value)| Ok((check_live(key, Some(value))?.to_owned(), value.clone())));
            *properties = checked.collect::<Result<_>>()?;
        }
        Action::Unset(keys) => {
            *keys = keys.iter().map(|key| check_live(key, None).map(String::from)).collect::<Result<_>>()?
        }
        _ => {}
    }
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(action: Action) -> Command {
        Command {
            id: "1".into(),
            topic: "orders".into(),
            action,
            stamp: Stamp { by: "ops".into(), at_ms: 7 },
        }
    }

    /// Format 1, which every later release must read.
    const STORED: &[u8] = include_bytes!("../../tests/stored/command-1.bin");

    #[test]
    fn a_stored_command_is_read_even_with_fields_appended() {
        let command = command(Action::Set([("table.key".into(), "id".into())].into()));
        let expected = Received { command, index_id: "ix".to_owned() };
        assert_eq!(decode(STORED, 7).unwrap(), expected);
        assert_eq!(decode(&[STORED, b"\x06new"].concat(), 7).unwrap(), expected);
    }

    #[test]
    fn every_action_round_trips() {
        use Action::*;
        let properties = BTreeMap::from([("a".to_owned(), "b".to_owned())]);
        let unset = Unset(vec!["a".into()]);
        for action in [
            Add(properties.clone()),
            Remove { drop_tables: true },
            Start,
            Stop,
            Set(properties),
            unset,
            Jump { force: true },
            Rearm,
            Reset,
            Acknowledge,
        ] {
            let command = command(action);
            assert_eq!(decode(&encode(&command, "").unwrap(), 7).unwrap().command, command);
        }
    }

    #[test]
    fn a_newer_version_an_unknown_action_and_garbage_are_refused() {
        assert!(decode(&[b"\x04", &STORED[1..]].concat(), 0).unwrap_err().cause.contains("version 2"));
        assert!(decode(&[&STORED[..8], b"\x40", &STORED[9..]].concat(), 0).is_err());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = STORED.to_vec();
            bytes[random.usize(..STORED.len())] = random.u8(..);
            bytes.truncate(random.usize(..9));
            assert!(decode(&bytes, 0).is_err());
        }
    }
}
