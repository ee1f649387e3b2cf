//! The small pieces of syntax that the values of properties share.

use regex::Regex;

/// Trims white space, and the invisible marks that come along with pasted text.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

/// Takes off the quotes that people put around a value out of habit.
pub fn unquote(text: &str) -> &str {
    let inside = |(open, close): (char, char)| {
        text.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains(close))
    };
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(inside).unwrap_or(text)
}

/// A whole number, which may have underscores between its digits.
pub fn integer(text: &str) -> Option<i64> {
    text.replace('_', "").parse().ok()
}

/// The items of a comma-separated list, trimmed and unquoted. Empty ones are dropped.
pub fn list(text: &str) -> Vec<String> {
    text.split(',')
        .map(|item| unquote(trim(item)))
        .filter(|item| !item.is_empty())
        .map(String::from)
        .collect()
}

/// Whether Kafka's rules for a name's length and characters allow it.
pub fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Compiles a pattern that must match a whole name, as in Kafka's Java client.
/// The error says what was expected.
pub fn whole_match(pattern: &str) -> Result<Regex, String> {
    // It is compiled by itself first, since the added brackets could balance a pattern such as `a)(b`.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        format!(
            "a regular expression ({})",
            error.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}
