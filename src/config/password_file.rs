//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use super::file::read_text;

/// The password of the first line that matches a host, a port, a database and a user. As in libpq, a file that
/// cannot be read has none.
pub fn find(path: &Path, wanted: [&str; 4]) -> Option<String> {
    let text = read_text(path).ok()?;
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let is_match = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        if is_match { fields.into_iter().nth(4) } else { None }
    })
}

/// A backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            "\u{feff}#db:*:*:*:no\r\ndb:1\r\ndb:2:*:me:other\r\n*:1:shop:me:a\\:b\\\\\r\n*:*:*:me:last";
        std::fs::write(&file, text).unwrap();
        let password = |port, user| find(file.path(), ["db", port, "shop", user]);
        assert_eq!(
            [password("1", "me"), password("3", "me"), password("1", "you")],
            [Some("a:b\\".into()), Some("last".into()), None]
        );
    }
}
