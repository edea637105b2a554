//! The keys that stand for flags of `record`. They go through its parser, so a value means in the
//! file just what it means on the command line.

use std::error::Error as _;
use std::num::{IntErrorKind, ParseIntError};

use anyhow::{Error, Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Command};

use super::document::{KeyLocation, TomlEntry};
use crate::safe_path::SafePath;

/// How a key's value is passed to its flag.
#[derive(Clone, Copy)]
enum Shape {
    /// `true` gives the flag.
    Switch,
    One,
    /// A list, joined with commas.
    Joined,
    /// A list, with the flag repeated.
    Repeated,
}

/// Each table and key, with its long flag.
const KEYS: &[(&str, &str, &str, Shape)] = &[
    ("target", "pid", "pid", Shape::Joined),
    ("target", "with-children", "with-children", Shape::Switch),
    ("target", "tid", "tid", Shape::Joined),
    ("target", "all-cpus", "all-cpus", Shape::Switch),
    ("target", "cpu", "cpu", Shape::Joined),
    ("target", "cgroup", "cgroup", Shape::Repeated),
    ("target", "container", "container", Shape::Repeated),
    ("target", "comm", "comm", Shape::Repeated),
    ("target", "pod", "pod", Shape::Switch),
    ("target", "no-inherit", "no-inherit", Shape::Switch),
    ("record", "count", "count", Shape::One),
    ("record", "freq", "freq", Shape::One),
    ("record", "call-graph", "call-graph", Shape::One),
    ("record", "mmap-pages", "mmap-pages", Shape::One),
    ("record", "no-buffering", "no-buffering", Shape::Switch),
    ("record", "fail-on-loss", "fail-on-loss", Shape::Switch),
    ("record", "wait-teardown", "wait-teardown", Shape::Switch),
    ("output", "path", "output", Shape::One),
    (
        "output",
        "compression-level",
        "compression-level",
        Shape::One,
    ),
    ("output", "switch-output", "switch-output", Shape::Joined),
    ("output", "switch-max-files", "switch-max-files", Shape::One),
    ("output", "disk-budget", "disk-budget", Shape::One),
    ("output", "max-size", "max-size", Shape::One),
    ("output", "overwrite", "overwrite", Shape::Switch),
    ("output", "window", "window", Shape::Joined),
    ("output", "snapshot-on", "snapshot-on", Shape::Repeated),
    (
        "output",
        "snapshot-cooldown",
        "snapshot-cooldown",
        Shape::One,
    ),
    ("output", "summary", "summary", Shape::One),
    (
        "output",
        "no-buildid-cache",
        "no-buildid-cache",
        Shape::Switch,
    ),
    ("output", "buildid-dir", "buildid-dir", Shape::One),
    ("output", "buildid-budget", "buildid-budget", Shape::One),
    ("control", "listen", "control", Shape::Repeated),
    ("control", "delay", "delay", Shape::Joined),
    ("metrics", "listen", "metrics", Shape::One),
    ("host", "tracefs", "tracefs", Shape::One),
    ("host", "sysfs", "sysfs", Shape::One),
    ("host", "procfs", "procfs", Shape::One),
];

/// The tables whose keys stand for flags.
pub const TABLES: [&str; 6] = ["target", "record", "output", "control", "metrics", "host"];

/// One key of the file.
struct Setting {
    name: String,
    origin: KeyLocation,
    arguments: Vec<String>,
}

/// The flags that a file stands for.
#[derive(Default)]
pub struct Flags(Vec<Setting>);

/// `text` with the flags in it called as the file calls them.
fn in_the_files_words(text: &str) -> String {
    let rename = |word: &str| {
        let is_edge = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        let flag = word.trim_matches(is_edge);
        match KEYS
            .iter()
            .find(|known| flag.strip_prefix("--") == Some(known.2))
        {
            Some((table, key, ..)) => word.replace(flag, &format!("{table}.{key}")),
            None => word.to_owned(),
        }
    };
    text.split(' ').map(rename).collect::<Vec<_>>().join(" ")
}

/// What clap found, without its advice on command lines.
fn plainly(error: clap::Error) -> Error {
    let named = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let flag = |kind| named(kind).split(' ').next().unwrap_or_default().to_owned();
    match (error.kind(), error.source()) {
        (_, Some(cause)) => match cause.downcast_ref().map(ParseIntError::kind) {
            Some(IntErrorKind::Zero) => anyhow!("it must be at least 1"),
            Some(IntErrorKind::PosOverflow) => anyhow!("the number is too large"),
            Some(_) => anyhow!("expected a whole number that is not negative"),
            None => anyhow!("{cause}"),
        },
        (ErrorKind::MissingRequiredArgument, _) => {
            anyhow!("needs {}", flag(ContextKind::InvalidArg))
        }
        _ => anyhow!(
            "{}",
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        ),
    }
}

impl Flags {
    /// Takes `entry`, a key of `table`.
    pub fn add(&mut self, table: &str, entry: TomlEntry) -> Result<()> {
        let known = KEYS.iter().filter(|known| known.0 == table);
        let Some(&(_, key, flag, shape)) = known.clone().find(|known| known.1 == entry.key) else {
            return Err(entry.unknown(known.map(|known| known.1)));
        };
        let given = |value: String| format!("--{flag}={value}");
        let arguments = match shape {
            Shape::Switch => Vec::from_iter(entry.boolean()?.then(|| format!("--{flag}"))),
            Shape::One => vec![given(entry.word()?)],
            Shape::Joined => Vec::from_iter(
                entry
                    .words()?
                    .into_iter()
                    .reduce(|a, b| a + "," + &b)
                    .map(given),
            ),
            Shape::Repeated => entry.words()?.into_iter().map(given).collect(),
        };
        if !arguments.is_empty() {
            self.0.push(Setting {
                name: format!("{table}.{key}"),
                origin: entry.origin,
                arguments,
            });
        }
        Ok(())
    }

    /// Whether the file says what to record.
    pub fn has_target(&self) -> bool {
        self.0.iter().any(|setting| {
            let key = setting.name.strip_prefix("target.");
            key.is_some_and(|key| !["no-inherit", "with-children"].contains(&key))
        })
    }

    /// The keys that differ between the two files.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let value = |flags: &'a Self, name: &str| {
            flags
                .0
                .iter()
                .find(|setting| setting.name == name)
                .map(|setting| &setting.arguments)
        };
        let names = self
            .0
            .iter()
            .chain(&other.0)
            .map(|setting| setting.name.as_str());
        let mut names: Vec<&str> = names
            .filter(|name| value(self, name) != value(other, name))
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Warns of each file that could not be made here and now.
    pub fn warn_of_missing_directories(&self) {
        let is_file =
            |setting: &&Setting| matches!(&*setting.name, "output.path" | "output.summary");
        for Setting {
            origin, arguments, ..
        } in self.0.iter().filter(is_file)
        {
            if let Some((_, path)) = arguments.concat().split_once('=')
                && let Err(error) = SafePath::resolve(path.as_ref())
            {
                log::warn!("{}", origin.fault(error));
            }
        }
    }

    /// Parses the flags as `A`, and hands them to `build`. A fault is laid on the key without which
    /// it would not arise.
    pub fn parse<A: Args, T>(&self, build: impl Fn(A) -> Result<T>) -> Result<T> {
        self.attempt(None, &build)
            .map_err(|fault| match self.suspect(&fault, &build) {
                Some((error, _)) => error,
                None => anyhow!(fault),
            })
    }

    /// `error` with the key that has `build` give it, and whether that key is surely to blame.
    pub(super) fn blame<A: Args>(
        &self,
        error: &Error,
        build: impl Fn(A) -> Result<()>,
    ) -> Option<(Error, bool)> {
        let fault = self.attempt(None, &build).err();
        let fault = fault.filter(|fault| *fault == in_the_files_words(&format!("{error:#}")))?;
        self.suspect(&fault, &build)
    }

    fn attempt<A: Args, T>(
        &self,
        without: Option<&str>,
        build: &impl Fn(A) -> Result<T>,
    ) -> Result<T, String> {
        let kept = self
            .0
            .iter()
            .filter(|setting| Some(setting.name.as_str()) != without);
        let command = A::augment_args(Command::new("serve").no_binary_name(true));
        // Unlike `record`, a service does not take a pipe on standard output for its output.
        let command = command.mut_arg("output", |path| path.default_value("perf.data"));
        let matches = command.try_get_matches_from(kept.flat_map(|setting| &setting.arguments));
        let built = matches
            .and_then(|matches| A::from_arg_matches(&matches))
            .map_err(plainly)
            .and_then(build);
        built.map_err(|error| in_the_files_words(&format!("{error:#}")))
    }

    /// A key is surely to blame if all is well without it, and it is not the target.
    fn suspect<A: Args, T>(
        &self,
        fault: &str,
        build: &impl Fn(A) -> Result<T>,
    ) -> Option<(Error, bool)> {
        let suspects = self.0.iter().rev().filter_map(|setting| {
            let other = self.attempt(Some(&setting.name), build).err();
            let doubts = (other.is_some(), setting.name.starts_with("target."));
            (other.as_deref() != Some(fault)).then_some((setting, doubts))
        });
        let (setting, doubts) = suspects.min_by_key(|&(_, doubts)| doubts)?;
        Some((setting.origin.fault(fault), doubts == (false, false)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_stands_for_a_flag_that_record_has() {
        let record = crate::cli::record::RecordArgs::augment_args(Command::new("record"));
        for &(table, key, flag, shape) in KEYS {
            let argument = record
                .get_arguments()
                .find(|argument| argument.get_long() == Some(flag));
            let takes_value = argument.map(|argument| argument.get_action().takes_values());
            assert_eq!(
                takes_value,
                Some(!matches!(shape, Shape::Switch)),
                "{table}.{key}"
            );
            assert!(TABLES.contains(&table));
        }
    }
}
