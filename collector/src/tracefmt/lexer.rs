//! Splits a print format into C tokens.

use anyhow::{Context, Result, bail};

use super::ctype::IntegerType;

#[derive(Clone, Debug, PartialEq)]
pub enum CToken<'a> {
    Word(&'a str),
    Number(u64, IntegerType),
    /// A string literal, unescaped, and joined with any that follow it.
    String(Vec<u8>),
    Mark(&'a str),
    End,
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub fn tokenize(text: &str) -> Result<Vec<CToken<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let (token, len) = match first {
            '"' | '\'' => quoted(rest.as_bytes())?,
            '0'..='9' => (number(word(rest))?, word(rest).len()),
            'a'..='z' | 'A'..='Z' | '_' => (CToken::Word(word(rest)), word(rest).len()),
            _ => {
                let pair = PAIRS.iter().any(|pair| rest.starts_with(pair));
                let len = if pair { 2 } else { first.len_utf8() };
                (CToken::Mark(&rest[..len]), len)
            }
        };
        match (tokens.last_mut(), token) {
            (Some(CToken::String(head)), CToken::String(tail)) => head.extend(tail),
            (_, token) => tokens.push(token),
        }
        rest = rest[len..].trim_start();
    }
    Ok(tokens)
}

fn word(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

fn number(word: &str) -> Result<CToken<'static>> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &word[digits.len()..];
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok();
    let value = value.with_context(|| format!("`{word}` is not a number"))?;
    let long = suffix.contains(['l', 'L']) || value > u32::MAX.into();
    let size = if long { 8 } else { 4 };
    let signed = !suffix.contains(['u', 'U']) && value >> (8 * size - 1) == 0;
    Ok(CToken::Number(value, IntegerType { size, signed }))
}

/// The string or character constant that starts `text`, and its length there.
fn quoted(text: &[u8]) -> Result<(CToken<'static>, usize)> {
    let mut bytes = Vec::new();
    let mut rest = &text[1..];
    loop {
        rest = match rest {
            [] | [b'\\'] => bail!("a quote is not closed"),
            [byte, ..] if *byte == text[0] => break,
            [b'\\', tail @ ..] => {
                let (byte, len) = escape(tail);
                bytes.push(byte);
                &tail[len..]
            }
            [byte, tail @ ..] => {
                bytes.push(*byte);
                tail
            }
        };
    }
    let token = match (text[0], &bytes[..]) {
        (b'"', _) => CToken::String(bytes),
        (_, &[byte]) => CToken::Number(byte.into(), IntegerType::INT),
        _ => bail!("a character constant is not one byte"),
    };
    Ok((token, text.len() - rest.len() + 1))
}

/// The byte for the escape whose backslash came just before `text`, and the length it takes there.
fn escape(text: &[u8]) -> (u8, usize) {
    let code = |skip: usize, radix: u32| {
        let digits = text.iter().take(3).skip(skip);
        let digits = digits.map_while(|&digit| char::from(digit).to_digit(radix));
        let (code, len) = digits.fold((0, skip), |(code, len), d| (code * radix + d, len + 1));
        (code as u8, len)
    };
    match text[0] {
        b'n' => (b'\n', 1),
        b't' => (b'\t', 1),
        b'r' => (b'\r', 1),
        b'x' => code(1, 16),
        b'0'..=b'7' => code(0, 8),
        other => (other, 1),
    }
}
