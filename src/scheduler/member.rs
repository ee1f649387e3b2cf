//! What a group of topics has decided for one of them.

use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// The group's transaction topic, which is a member too.
    pub leader: String,
    pub is_leader: bool,
    /// Whether its head lanes run. They do only while those of every member can.
    pub may_read: bool,
    pub has_room: bool,
    /// The partitions that are so far ahead that they wait for the others.
    pub paused: BTreeSet<i32>,
    /// The topic is winding down, and a cut must be written first.
    pub awaits_cut: bool,
    /// For the leader: when the group's next cut is due, and the memory of the whole group's heads.
    pub cut_at: Option<Instant>,
    pub bytes: usize,
}

impl Member {
    /// The topic `name` as a member that may not read yet.
    pub fn new(name: &str, leader: &str) -> Self {
        Self { leader: leader.to_owned(), is_leader: name == leader, ..Self::default() }
    }
}
