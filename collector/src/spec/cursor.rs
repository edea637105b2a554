//! A position in the text being parsed.

use super::SyntaxError;

pub(super) type ParseResult<T> = Result<T, SyntaxError>;

#[derive(Clone, Copy)]
pub(super) struct TextCursor<'a> {
    text: &'a str,
    pub at: usize,
}

impl<'a> TextCursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// What has been read since `start`.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.at += c.len_utf8())
    }

    /// Steps over `prefix` if it comes next.
    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (start, rest) = (self.at, self.rest());
        self.at += rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.since(start)
    }

    pub fn skip_spaces(&mut self) {
        self.take_while(char::is_whitespace);
    }

    /// Text between single or double quotes, if a quote comes next. There are no escapes.
    pub fn quoted(&mut self) -> ParseResult<Option<&'a str>> {
        let Some(quote @ ('"' | '\'')) = self.peek() else {
            return Ok(None);
        };
        let start = self.at;
        self.next();
        let inside = self.take_while(|c| c != quote);
        match self.next() {
            Some(_) => Ok(Some(inside)),
            None => Err(self.error_at(start, "this quote is never closed")),
        }
    }

    pub fn expect(&mut self, token: &str, purpose: &str) -> ParseResult<()> {
        if self.eat(token) {
            return Ok(());
        }
        Err(self.error(format!("expected '{token}' {purpose}")))
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        self.error_at(self.at, message)
    }

    pub fn error_at(&self, offset: usize, message: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.text, offset, message)
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
pub(super) fn number(word: &str) -> Result<u64, std::num::ParseIntError> {
    match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse(),
    }
}
