//! How memory is shared between topics, and between the lanes of one topic.

pub mod budget;
pub mod fairness;
pub mod fetch_order;
pub mod window;
