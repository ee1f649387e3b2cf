//! Turns one token into one typed value, exactly.

pub mod cell;
pub mod decimal;
pub mod infer;
pub mod shortcut;
pub mod time;
pub mod toast;
