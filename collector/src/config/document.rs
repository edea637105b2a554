//! A TOML file as keys that know their line, so that every fault can name both.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::{did_you_mean_or_list, printable};

/// The text of a file, and where it came from.
pub struct TomlDocument<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

/// Where a key stands: `serve.toml:12: output.path`.
#[derive(Clone, Debug)]
pub struct KeyLocation(String);

impl KeyLocation {
    /// An error about the value there.
    pub fn fault(&self, problem: impl Display) -> Error {
        anyhow!("{}: {problem:#}", self.0)
    }
}

/// A key and its value.
pub struct TomlEntry<'a> {
    pub key: &'a str,
    pub location: KeyLocation,
    pub value: &'a DeValue<'a>,
}

impl<'a> TomlDocument<'a> {
    fn line(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        1 + before.filter(|&byte| byte == b'\n').count()
    }

    /// The location of something called `name` at byte `offset`.
    pub fn location(&self, offset: usize, name: &str) -> KeyLocation {
        KeyLocation(format!(
            "{}:{}: {}",
            self.path.display(),
            self.line(offset),
            printable(name.as_bytes())
        ))
    }

    pub fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text)
            .map(Spanned::into_inner)
            .map_err(|error| self.syntax_error(&error))
    }

    /// It shows the start of the line in the place of a key.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.line(offset) - 1);
        let line = line.unwrap_or_default().trim();
        let shown = &line[..line.floor_char_boundary(60)];
        self.location(offset, shown).fault(error.message())
    }

    /// The entries of `table` in the file's order. `prefix` goes before their names in errors.
    pub fn entries(&self, table: &'a DeTable<'a>, prefix: &str) -> Vec<TomlEntry<'a>> {
        let mut pairs: Vec<_> = table.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        let entries = pairs.into_iter().map(|(key, value)| TomlEntry {
            key: key.get_ref(),
            location: self.location(key.span().start, &format!("{prefix}{}", key.get_ref())),
            value: value.get_ref(),
        });
        entries.collect()
    }
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .ok()
            .map(|number| number.to_string()),
        _ => None,
    }
}

impl<'a> TomlEntry<'a> {
    fn mistyped(&self, expected: &str) -> Error {
        self.location.fault(format_args!(
            "expected {expected}, not this {}",
            self.value.type_str()
        ))
    }

    /// The error for a key that is none of `known`.
    pub fn unknown<'k>(&self, known: impl IntoIterator<Item = &'k str>) -> Error {
        let known: Vec<&str> = known.into_iter().collect();
        let hint = did_you_mean_or_list(self.key, &known, "the keys here are");
        self.location.fault(format_args!("unknown key{hint}"))
    }

    pub fn table(&self) -> Result<&'a DeTable<'a>> {
        self.value
            .as_table()
            .ok_or_else(|| self.mistyped(&format!("a table, headed [{}]", self.key)))
    }

    /// The tables of `[[key]]`, each with its offset.
    pub fn tables(&self) -> Result<Vec<(usize, &'a DeTable<'a>)>> {
        let table =
            |item: &'a Spanned<DeValue<'a>>| Some((item.span().start, item.get_ref().as_table()?));
        let tables = self
            .value
            .as_array()
            .and_then(|items| items.iter().map(table).collect());
        tables.ok_or_else(|| self.mistyped(&format!("tables, each headed [[{}]]", self.key)))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value
            .as_bool()
            .ok_or_else(|| self.mistyped("true or false"))
    }

    /// A string or a whole number, as it would be typed after a flag.
    pub fn word(&self) -> Result<String> {
        scalar(self.value).ok_or_else(|| self.mistyped("a string or a whole number"))
    }

    /// One word, or a list of them.
    pub fn words(&self) -> Result<Vec<String>> {
        let words = match self.value.as_array() {
            Some(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            None => scalar(self.value).map(|word| vec![word]),
        };
        words.ok_or_else(|| self.mistyped("a string, a whole number or a list of them"))
    }
}
