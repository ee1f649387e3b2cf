//! Freshet keeps database tables and their secondary indexes fresh from CDC topics in Kafka.
//!
//! Its interface is the `freshet` command; this library is only what that binary calls.
//! `docs/architecture.md` describes the modules, each of which imports only from the rows below its own.

// Entry
mod cli;
mod demo;
mod http;
// Assembly
mod controller;
// Wiring
mod audit;
mod control;
mod edit;
mod pipeline;
mod supplement;
mod wait;
// Search indexes
mod search;
// Archiving, following the tables, and reading the source
mod archive;
mod follow;
mod source;
// Edges
mod decode;
mod index;
mod kafka;
mod segment;
// Deciding and telling
mod scheduler;
mod telemetry;
// Support
mod config;
mod status;
mod threads;
// Rules
mod policy;
// Base
mod model;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

#[cfg(test)]
mod simulation;

pub use cli::main;
