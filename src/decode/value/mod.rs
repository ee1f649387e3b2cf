//! Turns one token into one typed value, exactly.

pub mod cell;
mod decimal;
pub mod infer;
pub mod time;
pub mod toast;
