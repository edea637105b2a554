//! Wildcard patterns: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` before a character to take it literally.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::SyntaxError;
use super::cursor::{ParseResult, TextCursor};

/// A set of bytes. Byte `b` is bit `b % 64` of word `b / 64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ByteSet(pub [u64; 4]);

impl ByteSet {
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn of(byte: u8) -> Self {
        Self::default().with(byte..=byte)
    }

    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 != 0
    }

    fn with(mut self, range: RangeInclusive<u8>) -> Self {
        for byte in range {
            self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatternToken {
    /// Any run of bytes. Two never follow each other.
    Star,
    /// One byte from the set.
    Set(ByteSet),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    text: String,
    tokens: Vec<PatternToken>,
}

impl Pattern {
    /// The longest pattern, in bytes. A function's name may be longer, if quoted or without wildcards.
    pub const MAX_LEN: usize = 255;

    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        Self::compile(text).map_err(|(offset, message)| SyntaxError::new(text, offset, message))
    }

    /// `prefix` and then `word`, which stands at `start` in the cursor's text.
    pub(super) fn within(
        cursor: &TextCursor,
        start: usize,
        prefix: &str,
        word: &str,
    ) -> ParseResult<Self> {
        Self::compile(&format!("{prefix}{word}")).map_err(|(offset, message)| {
            cursor.error_at(start + offset.saturating_sub(prefix.len()), message)
        })
    }

    /// The pattern `glob`, which the cursor has just read from `start` on, perhaps with quotes.
    pub(super) fn of_name(cursor: &TextCursor, start: usize, glob: &str) -> ParseResult<Self> {
        let text = cursor.since(start);
        let compiled = match Self::compile_any(glob) {
            // Demangled names are long.
            Ok(pattern) if !pattern.matches_one_name() && !text.contains(['"', '\'']) => {
                Self::compile(glob)
            }
            other => other,
        };
        let compiled = compiled.map_err(|(offset, message)| {
            cursor.error_at(start + if text == glob { offset } else { 0 }, message)
        });
        Ok(Self {
            text: text.to_owned(),
            ..compiled?
        })
    }

    /// The pattern that matches `name` alone.
    pub(super) fn escape(name: &str) -> String {
        let escape = |c| {
            ['\\', c]
                .into_iter()
                .skip(usize::from(!WILDCARDS.contains(&c)))
        };
        name.chars().flat_map(escape).collect()
    }

    fn compile(text: &str) -> Result<Self, (usize, &'static str)> {
        if text.len() > Self::MAX_LEN {
            return Err((Self::MAX_LEN, "a pattern is limited to 255 bytes"));
        }
        Self::compile_any(text)
    }

    fn compile_any(text: &str) -> Result<Self, (usize, &'static str)> {
        let mut tokens = Vec::new();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let offset = text.len() - rest.len();
            let token;
            (token, rest) = next_token(rest).map_err(|message| (offset, message))?;
            if token != PatternToken::Star || tokens.last() != Some(&PatternToken::Star) {
                tokens.push(token);
            }
        }
        let text = text.to_owned();
        Ok(Self { text, tokens })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn tokens(&self) -> &[PatternToken] {
        &self.tokens
    }

    /// Whether the pattern matches its own text and nothing else.
    pub fn is_literal(&self) -> bool {
        // Quotes are in the text, but not among the tokens.
        !has_wildcard(&self.text) && self.tokens.len() == self.text.len()
    }

    /// Whether it matches one name, however that is quoted or escaped.
    pub fn matches_one_name(&self) -> bool {
        let is_one = |set: &ByteSet| set.0.iter().map(|word| word.count_ones()).sum::<u32>() == 1;
        (self.tokens.iter()).all(|token| matches!(token, PatternToken::Set(set) if is_one(set)))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_bytes(name.as_bytes())
    }

    /// Only the last star is ever retried, so the time is at most the product of the two lengths.
    pub fn matches_bytes(&self, name: &[u8]) -> bool {
        let (mut token, mut byte, mut last_star) = (0, 0, None);
        while byte < name.len() {
            match (self.tokens.get(token), last_star) {
                (Some(PatternToken::Star), _) => {
                    token += 1;
                    last_star = Some((token, byte));
                }
                (Some(PatternToken::Set(set)), _) if set.contains(name[byte]) => {
                    (token, byte) = (token + 1, byte + 1);
                }
                (_, Some((after_star, swallowed))) => {
                    (token, byte) = (after_star, swallowed + 1);
                    last_star = Some((token, byte));
                }
                (_, None) => return false,
            }
        }
        matches!(self.tokens[token..], [] | [PatternToken::Star])
    }
}

const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];

pub(super) fn has_wildcard(word: &str) -> bool {
    word.contains(WILDCARDS)
}

fn next_token(text: &[u8]) -> Result<(PatternToken, &[u8]), &'static str> {
    let (set, rest) = match text {
        [b'*', rest @ ..] => return Ok((PatternToken::Star, rest)),
        [b'?', rest @ ..] => (ByteSet::ALL, rest),
        [b'[', b'!' | b'^', rest @ ..] => {
            let (set, rest) = class(rest)?;
            (ByteSet(set.0.map(|word| !word)), rest)
        }
        [b'[', rest @ ..] => class(rest)?,
        [b'\\'] | [] => return Err("nothing follows this backslash"),
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (ByteSet::of(*byte), rest),
    };
    Ok((PatternToken::Set(set), rest))
}

/// The inside of `[...]`. As in the shell, a `]` that comes first is a member.
fn class(mut text: &[u8]) -> Result<(ByteSet, &[u8]), &'static str> {
    let mut set = ByteSet::default();
    loop {
        let range;
        (range, text) = match text {
            [] => return Err("this '[' is never closed"),
            [b']', rest @ ..] if set != ByteSet::default() => return Ok((set, rest)),
            [low, b'-', high, rest @ ..] if *high != b']' => (*low..=*high, rest),
            [byte, rest @ ..] => (*byte..=*byte, rest),
        };
        if range.is_empty() {
            return Err("a range in this class runs backwards");
        }
        set = set.with(range);
    }
}

impl FromStr for Pattern {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Self::parse(text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}
