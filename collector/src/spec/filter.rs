//! Filters in the syntax of `perf record --filter`, which is the kernel's.

mod words;

use std::fmt;
use std::num::IntErrorKind;

pub use self::words::number_of_word;
use strum::IntoEnumIterator;

use self::words::starts_with_unit;
use super::cursor::{ParseResult, TextCursor};
use super::{Pattern, SyntaxError};

/// The most comparisons in one filter.
pub const MAX_TESTS: usize = 64;
/// The longest string, in bytes.
pub const MAX_TEXT: usize = 255;
/// The deepest nesting of parentheses and `!`.
pub const MAX_DEPTH: usize = 32;

/// After a field, it tells the kernel's own filter that the string is in user space.
const USER_STRING: &str = ".ustring";

/// A comparison's field without its suffix.
pub fn field_name(field: &str) -> &str {
    field.strip_suffix(USER_STRING).unwrap_or(field)
}

/// It displays in a form that both [`parse`] and the kernel read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FilterExpr {
    And(Box<FilterExpr>, Box<FilterExpr>),
    Or(Box<FilterExpr>, Box<FilterExpr>),
    Not(Box<FilterExpr>),
    Test {
        field: String,
        op: FilterOp,
        value: FilterValue,
    },
}

/// Longer symbols come before their prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::AsRefStr, strum::EnumIter)]
pub enum FilterOp {
    #[strum(serialize = "==")]
    Eq,
    #[strum(serialize = "!=")]
    Ne,
    #[strum(serialize = "<=")]
    Le,
    #[strum(serialize = "<")]
    Lt,
    #[strum(serialize = ">=")]
    Ge,
    #[strum(serialize = ">")]
    Gt,
    #[strum(serialize = "&")]
    BitAnd,
    /// Its value is always text that [`Pattern::parse`] accepts.
    #[strum(serialize = "~")]
    Glob,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FilterValue {
    /// From `i64::MIN` to `u64::MAX`.
    Number(i128),
    Text(String),
}

impl FilterExpr {
    /// The field of each comparison, from left to right.
    pub fn fields(&self) -> Vec<&str> {
        match self {
            Self::And(left, right) | Self::Or(left, right) => {
                [left.fields(), right.fields()].concat()
            }
            Self::Not(inner) => inner.fields(),
            Self::Test { field, .. } => vec![field_name(field)],
        }
    }
}

impl fmt::Display for FilterExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bracketed = |expr: &Self, needed| match needed {
            true => format!("({expr})"),
            false => expr.to_string(),
        };
        match self {
            Self::And(left, right) => {
                let left = bracketed(left, matches!(**left, Self::Or(..)));
                let right = bracketed(right, matches!(**right, Self::Or(..) | Self::And(..)));
                write!(f, "{left} && {right}")
            }
            Self::Or(left, right) => {
                let right = bracketed(right, matches!(**right, Self::Or(..)));
                write!(f, "{left} || {right}")
            }
            Self::Not(inner) => write!(f, "!({inner})"),
            Self::Test { field, op, value } => write!(f, "{field} {} {value}", op.as_ref()),
        }
    }
}

impl fmt::Display for FilterValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) if text.contains('"') => write!(f, "'{text}'"),
            Self::Text(text) => write!(f, "\"{text}\""),
        }
    }
}

pub fn parse(text: &str) -> Result<FilterExpr, SyntaxError> {
    let mut parser = FilterParser {
        cursor: TextCursor::new(text),
        tests: 0,
    };
    let expr = parser.any(0)?;
    let cursor = parser.cursor;
    Err(cursor.error(match cursor.peek() {
        None => return Ok(expr),
        Some(')') => "this ')' closes nothing",
        _ if starts_with_unit(cursor.rest()) => {
            "a unit follows its number with no space, as in 10ms"
        }
        _ => "expected '&&', '||' or the end of the filter",
    }))
}

struct FilterParser<'a> {
    cursor: TextCursor<'a>,
    tests: usize,
}

impl FilterParser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.cursor.skip_spaces();
        self.cursor.eat(token)
    }

    fn any(&mut self, depth: usize) -> ParseResult<FilterExpr> {
        let mut expr = self.all(depth)?;
        while self.eat("||") {
            expr = FilterExpr::Or(expr.into(), self.all(depth)?.into());
        }
        Ok(expr)
    }

    fn all(&mut self, depth: usize) -> ParseResult<FilterExpr> {
        let mut expr = self.operand(depth)?;
        while self.eat("&&") {
            expr = FilterExpr::And(expr.into(), self.operand(depth)?.into());
        }
        Ok(expr)
    }

    fn operand(&mut self, depth: usize) -> ParseResult<FilterExpr> {
        if depth > MAX_DEPTH {
            let message = format!("a filter is limited to {MAX_DEPTH} levels of nesting");
            return Err(self.cursor.error(message));
        }
        if self.eat("!") {
            return Ok(FilterExpr::Not(self.operand(depth + 1)?.into()));
        }
        if !self.eat("(") {
            return self.test();
        }
        let inner = self.any(depth + 1)?;
        self.cursor.expect(")", "or '&&' or '||'")?;
        Ok(inner)
    }

    fn test(&mut self) -> ParseResult<FilterExpr> {
        self.tests += 1;
        if self.tests > MAX_TESTS {
            let message = format!("a filter is limited to {MAX_TESTS} comparisons");
            return Err(self.cursor.error(message));
        }
        let cursor = &mut self.cursor;
        let start = cursor.at;
        let field = cursor.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        if field.is_empty() {
            return Err(cursor.error("expected the name of a field"));
        }
        if !cursor.eat(USER_STRING) && cursor.peek() == Some('.') {
            return Err(cursor.error("the only suffix that a field takes is .ustring"));
        }
        let field = cursor.since(start);
        cursor.skip_spaces();
        let is_conjunction = cursor.rest().starts_with("&&");
        let Some(op) = FilterOp::iter().find(|op| !is_conjunction && cursor.eat(op.as_ref()))
        else {
            return Err(cursor.error(format!("expected one of == != < <= > >= & ~ after {field}")));
        };
        cursor.skip_spaces();
        let (field, value) = (field.to_owned(), value(cursor, op)?);
        Ok(FilterExpr::Test { field, op, value })
    }
}

fn value(cursor: &mut TextCursor, op: FilterOp) -> ParseResult<FilterValue> {
    let start = cursor.at;
    let quoted = cursor.quoted()?;
    let text = quoted
        .unwrap_or_else(|| cursor.take_while(|c| !c.is_whitespace() && !"()&|=<>\"'".contains(c)));
    let fault = |message: &str| Err(cursor.error_at(start, message));
    if quoted.is_none() && op != FilterOp::Glob {
        match integer(text) {
            Ok(number) => return Ok(FilterValue::Number(number)),
            Err(IntErrorKind::PosOverflow) => return fault("this number does not fit 64 bits"),
            Err(_) => {}
        }
    }
    if quoted.is_none() && text.starts_with("CPUS{") {
        return fault(
            "a filter takes no CPUS{…}; compare the number, as in 'cpu >= 0 && cpu <= 1', or use -C",
        );
    }
    if quoted.is_none() && text.is_empty() {
        return fault("expected a number or a string");
    }
    if text.len() > MAX_TEXT {
        return fault(&format!(
            "a string in a filter is limited to {MAX_TEXT} bytes"
        ));
    }
    if text.contains('\0') {
        return fault("a string in a filter cannot hold a NUL");
    }
    if op == FilterOp::Glob {
        Pattern::within(cursor, start + usize::from(quoted.is_some()), "", text)?;
    }
    Ok(FilterValue::Text(text.to_owned()))
}

/// An integer as C writes it: a leading 0 makes it octal.
fn integer(word: &str) -> Result<i128, IntErrorKind> {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let magnitude = match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => u64::from_str_radix(digits, 8),
        _ => super::cursor::number(digits),
    };
    match i128::from(magnitude.map_err(|error| *error.kind())?) {
        number if !word.starts_with('-') => Ok(number),
        number if -number >= i128::from(i64::MIN) => Ok(-number),
        _ => Err(IntErrorKind::PosOverflow),
    }
}
