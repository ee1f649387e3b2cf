//! Remedies for causes that both databases can report.

/// The database refused a row for one of its values.
pub const REFUSED_REMEDY: &str = "Loosen the column's type or constraint in the index, or drop a secondary index whose expression fails on the value, \
    then start the topic again";

/// A column must be changed or dropped, and something that the user made depends on it.
pub const DEPENDENT_REMEDY: &str = "Drop the view or other object that uses the column, start the topic or run the command \
    again, and then create that object anew";

pub const FOREIGN_KEY_REMEDY: &str = "Drop the foreign key. Under whole transactions it can stay, once the group is consistent, if it is \
    DEFERRABLE and has no action. Then start the topic again";
