//! What a table's columns were once called. Decoders and filters need this, since they look columns up by name
//! before the table's history is applied to a change.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FormerColumns {
    /// For each column that has been renamed, all of its names.
    pub aliases: Vec<Vec<String>>,
    /// The columns that an operator has dropped. Changes may still bring them.
    pub dropped: Vec<String>,
}

impl FormerColumns {
    /// This name, and then the column's others.
    pub fn names_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let group = self.aliases.iter().find(|names| names.iter().any(|own| own.eq_ignore_ascii_case(name)));
        [name].into_iter().chain(group.into_iter().flatten().map(String::as_str))
    }

    pub fn are_one(&self, name: &str, other: &str) -> bool {
        self.names_of(name).any(|own| own.eq_ignore_ascii_case(other))
    }

    pub fn is_dropped(&self, name: &str) -> bool {
        self.dropped.iter().any(|own| own == name)
    }
}
