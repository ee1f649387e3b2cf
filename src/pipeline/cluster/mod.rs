//! The threads that talk to Kafka about anything but a lane's records.

pub mod dead_letter_sender;
pub mod discovery;
mod group_guard;
mod membership;
pub mod peeker;

pub use self::membership::Membership;
