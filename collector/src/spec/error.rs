//! A fault in something that the user typed, shown with a caret under it.

use crate::text::printable;

/// How many bytes are shown on each side of the fault.
const CONTEXT: usize = 72;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}\n  {before}{after}\n  {}^", " ".repeat(.before.chars().count()))]
pub struct SyntaxError {
    pub message: String,
    before: String,
    after: String,
}

impl SyntaxError {
    /// A fault at byte `offset` of `text`.
    pub fn new(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let offset = text.floor_char_boundary(offset);
        let start = text.floor_char_boundary(offset.saturating_sub(CONTEXT));
        let end = text.ceil_char_boundary(offset + CONTEXT);
        let dots = |cut| if cut { "..." } else { "" };
        let shown = |part: &str| printable(part.as_bytes()).into_owned();
        Self {
            message: shown(&message.into()),
            before: format!("{}{}", dots(start > 0), shown(&text[start..offset])),
            after: format!("{}{}", shown(&text[offset..end]), dots(end < text.len())),
        }
    }
}
