//! Changes that reach the index outside any lane: dumps, and dead letters that are replayed.

#[cfg(test)]
mod altered_sources;
mod dump;
mod load;
mod replay;
#[cfg(test)]
mod samples;

#[cfg(feature = "internals")]
pub use self::dump::Dump;
pub use self::load::Loader;
pub use self::replay::DeadLetters;
