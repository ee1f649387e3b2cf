//! Debezium's messages, in JSON or Avro.

mod boundaries;
mod envelope;
mod holes;
mod stencils;

pub use self::boundaries::Boundaries;
pub use self::envelope::{Envelope, NEW_KEY_HEADER, OLD_KEY_HEADER, skip_reason};
pub use self::holes::{Hole, Holes, Part, Parts};
pub use self::stencils::Stencils;
