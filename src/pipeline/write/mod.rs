//! The transactions that the writers run. They read no clock and reach Kafka only through a `Log`, so the simulation
//! runs them as they are.

mod cut;
mod fenced;
mod jump;
mod reread;
mod spares;
mod turn;
mod writer;

pub use self::reread::KafkaLog;
#[cfg(test)]
pub use self::reread::Log;
pub use self::writer::Writer;
