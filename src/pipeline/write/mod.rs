//! The write part.

pub mod batch;
pub mod jump;
pub mod parallel;
pub mod writer;
