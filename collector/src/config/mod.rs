//! Reads the config file of `serve` into the options that flags fill.

pub mod blame;
mod document;
mod keys;
mod rules;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use itertools::Itertools;
use log::LevelFilter;

pub use self::document::KeyLocation;
use self::document::{TomlDocument, TomlEntry};
use self::keys::ValueForm;
pub(crate) use self::keys::options;
pub use self::keys::{ConfigKey, Defaulted, OnByDefault, OptionField, Options};
use crate::logging::LogFormat;
use crate::spec::rule::RuleRequest;

/// The tables whose keys stand for flags.
const TABLES: [&str; 7] = [
    "target", "record", "output", "control", "metrics", "pprof", "host",
];

/// The largest file, in bytes.
const MAX_SIZE: u64 = 1 << 20;

/// What a file says.
pub struct Config {
    pub assignments: Vec<KeyAssignment>,
    pub rules: Vec<rules::ConfigRule>,
    pub log_format: LogFormat,
    pub log_level: LevelFilter,
}

/// A key that stands for a flag, as the file sets it. A boolean's default and `[]` set nothing.
pub struct KeyAssignment {
    pub key: &'static str,
    pub location: KeyLocation,
    pub words: Vec<String>,
}

impl Config {
    /// Reads a file that may have the keys of `O`.
    pub fn load<O: Options>(path: &Path) -> Result<Self> {
        let mut text = String::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_string(&mut text));
        let size = read.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            size as u64 <= MAX_SIZE,
            "{} is larger than 1 MiB, the limit for a config file",
            path.display()
        );
        let text = &text.replace("\r\n", "\n");
        Self::parse(&TomlDocument { path, text }, &O::default().keys())
    }

    fn parse(document: &TomlDocument, keys: &[ConfigKey]) -> Result<Self> {
        let mut config = Self {
            assignments: Vec::new(),
            log_format: LogFormat::Text,
            log_level: LevelFilter::Info,
            rules: Vec::new(),
        };
        let top = document.parse()?;
        for section in document.entries(&top, "") {
            let prefix = format!("{}.", section.key);
            let entries =
                || Ok::<_, Error>(document.entries(section.table()?, &prefix).into_iter());
            match section.key {
                "rule" => {
                    for (offset, table) in section.tables()? {
                        let header = document.location(offset, "rule");
                        config
                            .rules
                            .push(rules::read(document.entries(table, &prefix), &header)?);
                    }
                }
                "log" => entries()?.try_for_each(|entry| config.set_log(&entry))?,
                table if TABLES.contains(&table) => {
                    entries()?.try_for_each(|entry| config.assign(entry, &prefix, keys))?
                }
                _ => return Err(section.unknown(TABLES.into_iter().chain(["rule", "log"]))),
            }
        }
        Ok(config)
    }

    /// Takes `entry`, of the table whose keys start with `prefix`.
    fn assign(&mut self, entry: TomlEntry, prefix: &str, keys: &[ConfigKey]) -> Result<()> {
        let in_table = |key: &ConfigKey| key.name.strip_prefix(prefix);
        let Some(key) = keys.iter().find(|key| in_table(key) == Some(entry.key)) else {
            return Err(entry.unknown(keys.iter().filter_map(in_table)));
        };
        let words = match key.form {
            ValueForm::Boolean { default } => {
                Vec::from_iter((entry.boolean()? != default).then(|| (!default).to_string()))
            }
            ValueForm::One => vec![entry.word()?],
            ValueForm::Repeated => entry.words()?,
            ValueForm::CommaList => {
                Vec::from_iter(entry.words()?.into_iter().reduce(|a, b| a + "," + &b))
            }
        };
        if !words.is_empty() {
            let (key, location) = (key.name, entry.location);
            self.assignments.push(KeyAssignment {
                key,
                location,
                words,
            });
        }
        Ok(())
    }

    fn set_log(&mut self, entry: &TomlEntry) -> Result<()> {
        let fault = |advice| entry.location.fault(advice);
        match entry.key {
            "format" => {
                let unknown = |_| fault("the formats are text and json");
                self.log_format = entry.word()?.parse().map_err(unknown)?;
            }
            "level" => {
                let unknown = |_| fault("the levels are error, warn, info and debug");
                self.log_level = entry.word()?.parse().map_err(unknown)?;
            }
            _ => return Err(entry.unknown(["format", "level"])),
        }
        Ok(())
    }

    /// The options that the file gives, as if it lacked the key `without`.
    pub fn options<O: Options>(&self, without: Option<&str>) -> Result<O> {
        let mut options = O::default();
        let mut keys = options.keys();
        keys.retain(|key| Some(key.name) != without);
        for given in &self.assignments {
            for key in keys.iter_mut().filter(|key| key.name == given.key) {
                let set = given.words.iter().try_for_each(|word| key.set(word));
                set.map_err(|error| given.location.fault(error))?;
            }
        }
        Ok(options)
    }

    pub fn requests(&self) -> Vec<RuleRequest> {
        self.rules.iter().map(|rule| rule.request.clone()).collect()
    }

    /// The keys whose values differ between the two files.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let [ours, theirs] = [self, other].map(|config| {
            let given = config.assignments.iter();
            BTreeSet::from_iter(given.map(|given| (given.key, &given.words)))
        });
        let differing = ours.symmetric_difference(&theirs);
        differing.map(|&(key, _)| key).dedup().collect()
    }
}

/// `text` with each long flag of `O` in it replaced by its key.
fn flags_as_keys<O: Options>(text: &str) -> String {
    let command = O::augment_args(clap::Command::default());
    let mut options = O::default();
    let keys = options.keys();
    let rename = |word: &str| {
        let flag = word.trim_matches(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let long = flag.strip_prefix("--")?;
        let arg = command
            .get_arguments()
            .find(|arg| arg.get_long() == Some(long))?;
        let key = keys.iter().find(|key| arg.get_id() == key.flag_id)?;
        Some(word.replace(flag, key.name))
    };
    text.split(' ')
        .map(|word| rename(word).unwrap_or_else(|| word.to_owned()))
        .join(" ")
}
