//! The `/term=value,.../` after an event.

use std::num::IntErrorKind;
use std::str::FromStr;

use super::SyntaxError;
use super::cursor::{ParseResult, TextCursor, number};
use crate::text::did_you_mean_or_list;

/// How stacks are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallGraph {
    None,
    FramePointer,
    /// The programs unwind the user stack, by `.eh_frame` where there is one.
    Auto,
    /// The registers and this many bytes of the user stack, to unwind later.
    Dwarf(u32),
    /// The calls in user space that the CPU's last branch record holds.
    Lbr,
}

impl CallGraph {
    pub const DEFAULT_STACK: u32 = 8192;
    const MAX_STACK: u64 = 65528;

    fn dwarf(bytes: u64) -> Result<Self, String> {
        match bytes {
            1..=Self::MAX_STACK => Ok(Self::Dwarf(bytes.next_multiple_of(8) as u32)),
            _ => Err(format!("a stack copy is 1 to {} bytes", Self::MAX_STACK)),
        }
    }
}

impl FromStr for CallGraph {
    type Err = String;

    /// `auto`, `fp`, `dwarf`, `dwarf,BYTES`, `lbr` or `no`.
    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("dwarf,")) {
            ("no" | "none", _) => Ok(Self::None),
            ("auto", _) => Ok(Self::Auto),
            ("fp", _) => Ok(Self::FramePointer),
            ("dwarf", _) => Ok(Self::Dwarf(Self::DEFAULT_STACK)),
            ("lbr", _) => Ok(Self::Lbr),
            (_, Some(bytes)) => Self::dwarf(number(bytes).unwrap_or(0)),
            _ => Err(format!(
                "the call graph is auto, fp, dwarf, lbr or no, not {text:?}"
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TermValue {
    /// No `=`: the value 1, or the name of an event.
    Bare,
    Number(u64),
    Text(String),
}

/// A term that only a PMU can give meaning to, or one of `config`, `config1` and `config2`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PmuTerm {
    pub name: String,
    pub value: TermValue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// At least 1, and never together with `freq`.
    pub period: Option<u64>,
    pub freq: Option<u64>,
    /// The most hits to keep in a second on one CPU.
    pub rate: Option<u64>,
    pub name: Option<String>,
    pub call_graph: Option<CallGraph>,
    /// `inherit` or `no-inherit`.
    pub inherit: Option<bool>,
    /// The fields of `str=arg1+arg2`.
    pub strings: Vec<String>,
    pub pmu: Vec<PmuTerm>,
}

/// What an event takes besides the terms that all events have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AcceptedTerms {
    Nothing,
    Strings,
    Config,
    Anything,
}

impl AcceptedTerms {
    fn names(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Nothing => &["rate"],
            Self::Strings => &["rate", "str"],
            Self::Config | Self::Anything => {
                &["config", "config1", "config2", "inherit", "no-inherit"]
            }
        };
        [&["period", "freq", "name", "call-graph", "stack-size"], own].concat()
    }
}

impl Terms {
    /// Reads from the opening slash to the closing one. `event` is for messages.
    pub(super) fn parse(
        cursor: &mut TextCursor,
        event: &str,
        accepts: AcceptedTerms,
    ) -> ParseResult<Self> {
        let mut terms = Self::default();
        if !cursor.eat("/") || cursor.eat("/") {
            return Ok(terms);
        }
        let mut seen: Vec<String> = Vec::new();
        loop {
            cursor.skip_spaces();
            let start = cursor.at;
            let term = term(cursor)?;
            let fault = |message| cursor.error_at(start, format!("{event}: {message}"));
            if seen.contains(&term.name) {
                return Err(fault(format!("the term '{}' is given twice", term.name)));
            }
            if seen.len() == MAX_TERMS {
                return Err(fault(format!("an event is limited to {MAX_TERMS} terms")));
            }
            seen.push(term.name.clone());
            terms.add(term, accepts).map_err(fault)?;
            if !cursor.eat(",") {
                cursor.expect("/", "to close the terms")?;
                return Ok(terms);
            }
        }
    }

    fn add(&mut self, term: PmuTerm, accepts: AcceptedTerms) -> Result<(), String> {
        let (name, known) = (term.name.as_str(), accepts.names());
        if !known.contains(&name) && accepts != AcceptedTerms::Anything {
            let hint = did_you_mean_or_list(name, &known, "its terms are");
            return Err(format!("unknown term '{name}'{hint}"));
        }
        match name {
            "period" => self.period = Some(term.positive()?),
            "freq" => self.freq = Some(term.positive()?),
            "rate" if known.contains(&name) => self.rate = Some(term.positive()?),
            "name" => self.name = Some(term.text()?),
            "call-graph" => match (term.text()?.parse()?, self.call_graph) {
                (CallGraph::Dwarf(_), Some(CallGraph::Dwarf(_))) => {}
                (method, _) => self.call_graph = Some(method),
            },
            "stack-size" => self.call_graph = Some(CallGraph::dwarf(term.positive()?)?),
            "inherit" => self.inherit = Some(term.value != TermValue::Number(0)),
            "no-inherit" => self.inherit = Some(term.value == TermValue::Number(0)),
            "str" if known.contains(&name) => self.strings = term.fields()?,
            _ => self.pmu.push(term),
        }
        if self.period.is_some() && self.freq.is_some() {
            return Err("period and freq exclude each other; keep one".into());
        }
        Ok(())
    }
}

const MAX_TERMS: usize = 64;

impl PmuTerm {
    /// The kernel refuses a period with the top bit set.
    fn positive(&self) -> Result<u64, String> {
        match self.value {
            TermValue::Number(value) if value > 0 && value >> 63 == 0 => Ok(value),
            _ => Err(format!("{} takes a number from 1 to 2^63-1", self.name)),
        }
    }

    fn text(&self) -> Result<String, String> {
        match &self.value {
            TermValue::Text(text) if !text.is_empty() && !text.contains(char::is_control) => {
                Ok(text.clone())
            }
            _ => Err(format!("{0} takes a word, as in {0}=WORD", self.name)),
        }
    }

    fn fields(&self) -> Result<Vec<String>, String> {
        let text = self.text().unwrap_or_default();
        if text.split('+').any(str::is_empty) {
            return Err("str takes arguments joined by '+', as in str=arg1+arg2".into());
        }
        Ok(text.split('+').map(str::to_owned).collect())
    }
}

fn term(cursor: &mut TextCursor) -> ParseResult<PmuTerm> {
    let name = cursor.take_while(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if name.is_empty() {
        return Err(cursor.error("expected a term, such as period=1000"));
    }
    cursor.skip_spaces();
    let value = match cursor.eat("=") {
        true => value(cursor, name)?,
        false => TermValue::Bare,
    };
    cursor.skip_spaces();
    let name = name.to_owned();
    Ok(PmuTerm { name, value })
}

fn value(cursor: &mut TextCursor, name: &str) -> ParseResult<TermValue> {
    cursor.skip_spaces();
    let start = cursor.at;
    if let Some(text) = cursor.quoted()? {
        return Ok(TermValue::Text(text.to_owned()));
    }
    let word = cursor.take_while(|c| !c.is_whitespace() && !",/{}".contains(c));
    match number(word) {
        Ok(value) => Ok(TermValue::Number(value)),
        Err(_) if word.is_empty() => Err(cursor.error(format!("expected a value for {name}"))),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => {
            Err(cursor.error_at(start, format!("the value of {name} does not fit 64 bits")))
        }
        Err(_) => Ok(TermValue::Text(word.to_owned())),
    }
}

/// The terms of an event in a PMU's `events` directory, such as `event=0x3c,umask=0x1`.
pub fn parse_pmu_terms(text: &str) -> Result<Vec<PmuTerm>, SyntaxError> {
    super::list::comma_separated(&mut TextCursor::new(text), term)
}
