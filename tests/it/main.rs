//! The `freshet` binary as its users run it. Tests that need real services are ignored unless asked
//! for, and then fail without them; `scripts/test.sh` provides the services and asks.
#![allow(clippy::unwrap_used)]

mod altered;
mod archive;
mod avro;
mod cases;
mod commands;
mod conda;
mod control;
mod damage;
mod dead_letters;
mod debezium;
mod fleet;
mod indexes;
mod jump;
mod keyless;
mod lag;
mod layers;
mod load;
mod logs;
mod maxwell;
mod memory;
mod month;
mod moving;
mod outages;
mod pgbench;
mod premade;
mod remedies;
mod run;
mod secondary;
mod secure;
mod shapes;
mod shaping;
mod source;
mod stops;
mod stored;
mod support;
mod suspect;
mod table_commands;
mod truncates;
mod types;
mod upgrade;
