//! Bounds on what a message can make Freshet store or print.

/// How deep arrays and objects may nest in one value. SQLite's JSON functions stop at 1,000.
pub const MAX_NESTING: usize = 500;
/// The limit on the fields of one row, counting those that are skipped.
pub const MAX_FIELDS: usize = 20_000;
const MAX_EXCERPT_BYTES: usize = 60;

/// The start of some text, for an error message.
pub fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_EXCERPT_BYTES);
    if end < text.len() { format!("{}...", &text[..end]) } else { text.to_owned() }
}

/// Whether JSON text nests deeper than [`MAX_NESTING`].
pub fn nests_too_deep(json: &str) -> bool {
    // Each level takes two brackets.
    if json.len() <= 2 * MAX_NESTING {
        return false;
    }
    let mut depth = 0usize;
    let mut in_string = false;
    let mut is_escaped = false;
    for byte in json.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING {
            return true;
        }
    }
    false
}
