//! The threads that no change waits for on its way into the index.

pub mod archiver;
pub mod checkpointer;
pub mod compactor;
pub mod followers;
pub mod index_builder;
mod lag_metrics;
pub mod lag_sampler;
pub mod ledger_poll;
pub mod reloader;
pub mod search_sampler;
