//! The schema part.

pub mod adopted;
pub mod evolve;
pub mod preview;
pub mod restore;
pub mod secondary;
