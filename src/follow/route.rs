//! What the owner of a follower works with.

use super::lease::Lease;
use super::target::Target;
use crate::index::Index;

pub struct Route<'a> {
    pub index: &'a mut Index,
    pub lease: &'a mut Lease,
    pub target: &'a dyn Target,
}
