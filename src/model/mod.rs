//! The vocabulary that every other module shares. Nothing here does I/O.

mod alteration;
mod cast;
mod cells;
mod column_type;
mod correction;
mod encoding;
mod error;
mod former;
mod halves;
mod ids;
mod key;
mod mark;
mod offsets;
mod paste;
mod position;
mod record;
mod schema;
mod shaping;
mod sorted;
mod suspicion;
mod tablet;
mod tablet_builder;
pub mod temporal;
mod value;
mod version;

pub use alteration::{Alteration, AlterationKind, Effect, Fill, Leeway, Reach};
pub use cells::{Cells, CellsBuilder};
pub use column_type::{ColumnType, Nature, Physical, Unit};
pub use correction::{Correction, Corrections};
pub use encoding::{BinaryText, Encoding};
pub use error::{Error, ErrorKind, Response, Result, explain, root_cause};
pub use former::FormerColumns;
pub use halves::link_halves;
pub use ids::{Epoch, TableId, TopicNumber};
pub use key::Key;
pub use mark::{
    Evidence, Mark, Marked, SnapshotRow, SnapshotStage, TableCount, TableHash, TransactionEnd,
    TransactionPart,
};
pub use offsets::{Anchor, LaneKind, Offset, OffsetRange, Span};
pub use paste::{REPAIR_COMMAND, table_command};
pub use position::{Series, SourcePosition};
pub use record::{Header, Headers, NoHeaders, OwnedRecord, Record};
pub use schema::{Column, Origin, RESERVED_PREFIX, Shape};
pub use shaping::{DELETED_AT, DIGEST, Mask, ROW_ID, Shaping};
pub use sorted::{KeyedChange, MAX_TABLES_PER_WRITE, Selection, SortedBatch, TableSelection};
pub use suspicion::{Suspicion, SuspicionKind};
pub use tablet::{Op, Tablet};
pub use tablet_builder::{Change, TabletBuilder};
pub use temporal::Millis;
pub use value::Value;
pub use version::{SKEW_MS, SourceTag, Version};
