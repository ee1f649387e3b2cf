//! Keys and values that name their schema in a registry, and the requests that fetch it.

mod api;
mod cache;
mod client;
mod frame;
mod id;

pub use self::cache::Registry;
pub use self::frame::{Framed, KEY, VALUE, blame_framing};
pub use self::id::SchemaId;
