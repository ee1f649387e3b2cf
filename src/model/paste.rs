//! Commands that a remedy gives, spelled so that they can be pasted into a shell.

use std::borrow::Cow;

use itertools::Itertools;

/// The command that mends any difference from the source. Only the operator knows the URL.
pub const REPAIR_COMMAND: &str = "`freshet verify --source URL --repair`";

/// Such as `` `freshet table retype orders total text` ``. `verb` may have flags after it.
pub fn table_command(verb: &str, names: &[&str]) -> String {
    let end_of_flags = if names.iter().any(|name| name.starts_with('-')) { " --" } else { "" };
    // Only a NUL cannot be quoted, and no table or column has one in its name.
    let mut quoted = names.iter().map(|name| shlex::try_quote(name).unwrap_or(Cow::Borrowed("''")));
    format!("`freshet table {verb}{end_of_flags} {}`", quoted.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_any_name_back_as_it_was() {
        let names = ["orders", "it's $(here); a", "--force", "int32[]"];
        let command = table_command("retype", &names);
        let words = shlex::split(command.trim_matches('`')).unwrap();
        assert_eq!(words, [&["freshet", "table", "retype", "--"][..], &names].concat());
    }
}
