//! The names that one search index has on its server.
//!
//! | Name | Is |
//! |---|---|
//! | `NAME` | The alias that readers use |
//! | `freshet.NAME.ID.EDITION` | An edition. `ID` tells which SQL index it follows |
//! | `freshet.NAME.ID.EDITION.PASS` | The alias that its owner writes through. Removing it shuts later requests out |

pub struct Names {
    pub readers: String,
    prefix: String,
}

/// What a name of this search index stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Named {
    Edition(i64),
    Writer { pass: i64 },
}

impl Names {
    pub fn new(name: &str, index_id: &str) -> Self {
        Self { readers: name.to_owned(), prefix: format!("freshet.{name}.{index_id:.8}.") }
    }

    pub fn pattern(&self) -> String {
        format!("{}*", self.prefix)
    }

    pub fn edition(&self, edition: i64) -> String {
        format!("{}{edition}", self.prefix)
    }

    pub fn writer(&self, edition: i64, pass: i64) -> String {
        format!("{}{edition}.{pass}", self.prefix)
    }

    /// `None` for a name that is someone else's.
    pub fn read(&self, name: &str) -> Option<Named> {
        let rest = name.strip_prefix(&self.prefix)?;
        match rest.split_once('.') {
            None => Some(Named::Edition(rest.parse().ok()?)),
            Some((edition, pass)) => {
                edition.parse::<i64>().and(pass.parse()).ok().map(|pass| Named::Writer { pass })
            }
        }
    }
}
