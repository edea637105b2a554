//! What an aggregating rule asks for: `--by`, `--sum`, `--hist`, `--name` and `--max-keys`.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::SyntaxError;

pub const DEFAULT_MAX_KEYS: usize = 10_000;
const MOST_KEYS: usize = 1_000_000;
const LONGEST_NAME: usize = 128;
/// What the names of our own metrics have after `perfsieve_`.
const OWN_PREFIXES: [&str; 5] = ["aggregate_", "counter_", "events_", "output_", "ring_"];
/// What OpenMetrics adds to the name of a counter or a histogram.
const SERIES_SUFFIXES: [&str; 5] = ["_total", "_bucket", "_sum", "_count", "_created"];

/// The words of those flags, not yet parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AggregationText {
    /// Each may list several keys.
    pub by: Vec<String>,
    pub sum: Option<String>,
    pub hist: Option<String>,
    pub name: Option<String>,
    pub max_keys: Option<String>,
}

/// The default only counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregation {
    pub keys: Vec<String>,
    pub sum: Option<String>,
    pub hist: Option<String>,
    /// The name of its metric, without `perfsieve_`.
    pub name: Option<String>,
    pub max_keys: usize,
    /// Whether spans get `--hist duration` if there is neither `sum` nor `hist`.
    pub times_spans: bool,
}

impl Default for Aggregation {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            sum: None,
            hist: None,
            name: None,
            max_keys: DEFAULT_MAX_KEYS,
            times_spans: false,
        }
    }
}

impl AggregationText {
    /// `None` if no flag was given, so that the rule records.
    pub fn parse(&self) -> Result<Option<Aggregation>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let word = |flag, text: &Option<String>| {
            let checked = |text: &str| identifier(flag, text.trim()).map(str::to_owned);
            text.as_deref().map(checked).transpose()
        };
        let keys = self.by.iter().flat_map(|list| list.split(','));
        let aggregation = Aggregation {
            keys: keys.map(|key| key.trim().to_owned()).collect(),
            sum: word("--sum", &self.sum)?,
            hist: word("--hist", &self.hist)?,
            name: word("--name", &self.name)?,
            max_keys: (self.max_keys.as_deref()).map_or(Ok(DEFAULT_MAX_KEYS), max_keys)?,
            times_spans: false,
        };
        for (index, key) in aggregation.keys.iter().enumerate() {
            let fault = |message| aggregation.key_fault(index, message);
            ensure!(
                identifier("--by", key).is_ok(),
                fault("expected the name of a field or a key, as in --by comm,fd".into())
            );
            ensure!(
                !aggregation.keys[..index].contains(key),
                fault(format!("{key} is a key already"))
            );
        }
        aggregation.check_metric()?;
        Ok(Some(aggregation))
    }
}

fn identifier<'a>(flag: &str, text: &'a str) -> Result<&'a str, SyntaxError> {
    let is_wrong = |&(at, c): &(usize, char)| {
        at >= LONGEST_NAME || !(c.is_ascii_alphabetic() || c == '_' || at > 0 && c.is_ascii_digit())
    };
    let wrong = text.char_indices().find(is_wrong).map(|(at, _)| at);
    let Some(at) = wrong.or(text.is_empty().then_some(0)) else {
        return Ok(text);
    };
    Err(SyntaxError::new(
        &format!("{flag} {text}"),
        flag.len() + 1 + at,
        format!("expected one name, of up to {LONGEST_NAME} letters, digits and '_'"),
    ))
}

fn max_keys(text: &str) -> Result<usize> {
    let number = text.trim().parse().ok();
    number
        .filter(|number| (1..=MOST_KEYS).contains(number))
        .with_context(|| format!("--max-keys takes a number from 1 to {MOST_KEYS}"))
}

impl Aggregation {
    /// Refuses a named rule that would spoil a scrape, or mislead.
    fn check_metric(&self) -> Result<()> {
        let Some(name) = &self.name else {
            return Ok(());
        };
        let fault = |at: usize, message: String| {
            SyntaxError::new(&format!("--name {name}"), "--name ".len() + at, message)
        };
        let is_own = |prefix: &&&str| format!("{name}_").starts_with(**prefix);
        if let Some(prefix) = OWN_PREFIXES.iter().find(is_own) {
            let word = prefix.trim_end_matches('_');
            bail!(fault(
                0,
                format!("perfsieve's own metrics start with the word {word}; start with another")
            ));
        }
        if let Some(suffix) = SERIES_SUFFIXES
            .iter()
            .find(|suffix| name.ends_with(**suffix))
        {
            let message = format!("Prometheus adds {suffix} to the names of series; leave it out");
            bail!(fault(name.len() - suffix.len(), message));
        }
        for (index, key) in self.keys.iter().enumerate() {
            let message =
                || format!("Prometheus reserves the label {key}; use another key, or no --name");
            ensure!(
                key != "le" && !key.starts_with("__"),
                self.key_fault(index, message())
            );
        }
        ensure!(
            self.hist.is_none() || self.sum.is_none() || self.hist == self.sum,
            "a metric has one field, and {name} has --hist of one and --sum of another; write a rule for each"
        );
        Ok(())
    }

    /// An error with its caret under the key at `index`.
    pub fn key_fault(&self, index: usize, message: String) -> SyntaxError {
        let before: usize = self.keys[..index].iter().map(|key| key.len() + 1).sum();
        let text = format!("--by {}", self.keys.join(","));
        SyntaxError::new(&text, "--by ".len() + before, message)
    }
}

/// Its flags, each after a space.
impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = (!self.keys.is_empty()).then(|| self.keys.join(","));
        let max_keys = (self.max_keys != DEFAULT_MAX_KEYS).then(|| self.max_keys.to_string());
        for (flag, value) in [
            ("by", &keys),
            ("sum", &self.sum),
            ("hist", &self.hist),
            ("name", &self.name),
            ("max-keys", &max_keys),
        ] {
            if let Some(value) = value {
                write!(f, " --{flag} {value}")?;
            }
        }
        Ok(())
    }
}
