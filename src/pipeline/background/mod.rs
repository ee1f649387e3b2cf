//! The background part.

pub mod archiver;
pub mod compactor;
pub mod index_builder;
pub mod lag_sampler;
pub mod ledger_poll;
