//! Text that came from a traced program, and text that a user mistyped.

use std::borrow::Cow;
use std::fmt::Write;

/// An error in how a command was written. The program exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl From<anyhow::Error> for UsageError {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// Whether `c` is a terminal control, breaks a line, or reorders the text around it.
pub fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `bytes` as one line that is safe to print: control characters and invalid UTF-8 are
/// written as escapes.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(steers)
    {
        return Cow::Borrowed(text);
    }
    let mut line = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let _ = match c {
                '\n' | '\r' | '\t' => write!(line, "{}", c.escape_default()),
                c if c.is_ascii_control() => write!(line, "\\x{:02x}", c as u32),
                c if steers(c) => write!(line, "{}", c.escape_unicode()),
                c => line.write_char(c),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(line, "\\x{byte:02x}");
        }
    }
    Cow::Owned(line)
}

/// Serialized JSON with escapes for the control characters that JSON itself lets through.
pub fn harmless_json(json: impl ToString) -> String {
    escape_in_json(&json.to_string(), |c| c >= '\u{7f}' && steers(c))
}

/// `json` with `\uXXXX` for each character that is `unwanted`.
pub fn escape_in_json(json: &str, unwanted: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match unwanted(c) {
            true => _ = write!(text, "\\u{:04x}", c as u32),
            false => text.push(c),
        }
    }
    text
}

/// `bytes` up to their first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// `"; did you mean a, b or c?"` with the names nearest to `wrong`, or nothing if none is near.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    suggest(&nearest(wrong, names))
}

/// As [`did_you_mean`], but if none is near it lists them all, as in `"; the keys are a, b"`.
pub fn did_you_mean_or_list(wrong: &str, names: &[&str], introduction: &str) -> String {
    match &nearest(wrong, names.iter().copied())[..] {
        [] => format!("; {introduction} {}", names.join(", ")),
        near => suggest(near),
    }
}

/// Those of `names` that are near `wrong`, the nearest first.
pub fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut near: Vec<(usize, &str)> = names
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(wrong, name), name))
        .filter(|&(distance, name)| {
            distance <= wrong.len().div_ceil(4) || wrong.len() > 2 && name.contains(wrong)
        })
        .collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().map(|(_, name)| name).collect()
}

/// `"; did you mean a, b or c?"` with the first of `names`, or nothing if there is none.
pub fn suggest(names: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = names.iter().take(3).map(AsRef::as_ref).collect();
    match names.split_last() {
        None => String::new(),
        Some((only, [])) => format!("; did you mean {only}?"),
        Some((last, others)) => format!("; did you mean {} or {last}?", others.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_become_escapes() {
        assert_eq!(printable("a\u{202e}b".as_bytes()), r"a\u{202e}b");
        assert_eq!(harmless_json("\n\u{2066}é"), "\n\\u2066é");
        assert_eq!(printable("plain é".as_bytes()), "plain é");
        assert_eq!(
            printable(b"a\n\x1b[2J\xff\xc2\x9b"),
            r"a\n\x1b[2J\xff\u{9b}"
        );
    }

    #[test]
    fn near_names_come_nearest_first() {
        let names = ["sched:sched_switch", "sched:sched_waking", "kmem:kfree"];
        assert_eq!(
            did_you_mean("sched:sched_swich", names),
            "; did you mean sched:sched_switch or sched:sched_waking?"
        );
        assert_eq!(did_you_mean("zzzzzz", names), "");
    }
}
