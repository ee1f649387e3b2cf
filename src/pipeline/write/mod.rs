//! The transactions that the writers run. They read no clock and never wait for Kafka, so the simulation
//! runs them as they are.

mod fenced;
mod jump;
mod spares;
mod turn;
mod writer;

pub use self::writer::Writer;
