//! Turns one token into one typed value, exactly.

pub mod cell;
mod decimal;
pub mod infer;
mod time;
pub mod toast;
