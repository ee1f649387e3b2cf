//! The vocabulary that every other module shares. Nothing here does I/O.

mod alteration;
mod cells;
mod encoding;
mod error;
mod fill;
mod halves;
mod ids;
mod key;
mod offsets;
mod record;
mod schema;
mod sorted;
mod suspicion;
mod tablet;
pub mod temporal;
mod value;
mod version;

pub use alteration::{Alteration, AlterationKind, Effect, Leeway, Reach};
pub use cells::{Cells, CellsBuilder};
pub use encoding::{BinaryText, Encoding};
pub use error::{Error, ErrorKind, Response, Result, explain};
pub use fill::Fill;
pub use halves::link_halves;
pub use ids::{Epoch, TableId, TopicNumber};
pub use key::Key;
pub use offsets::{LaneKind, Offset, OffsetRange, Span};
pub use record::{Header, Headers, NoHeaders, OwnedRecord, Record};
pub use schema::{Column, ColumnType, Origin, Physical, RESERVED_PREFIX, Shape, Unit};
pub use sorted::{KeyedChange, MAX_TABLES_PER_WRITE, Selection, SortedBatch, TableSelection};
pub use suspicion::{Suspicion, SuspicionKind};
pub use tablet::{Change, Op, Tablet, TabletBuilder};
pub use temporal::Millis;
pub use value::Value;
pub use version::{SourceTag, Version};
