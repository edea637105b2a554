//! What becomes of perf's commands and flags that have no definition of their own here.
//!
//! Each is accepted because it asks for what happens anyway, is another name for a flag of ours, or
//! is refused with what to type instead. A flag that a command defines itself comes first.

mod table;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Args, Command, Error};

use self::table::{COMMANDS, FLAGS, MODES};
use crate::text::printable;

/// The commands that take their recordings from `-i`.
const READERS: &str = "report script annotate export evlist";

#[derive(Clone, Copy)]
enum PerfFlagHandling {
    /// It takes no value, and changes nothing here.
    Accept,
    /// It is the flag with this id.
    Alias(&'static str),
    /// What to type instead.
    Advise(&'static str),
}

/// Whether `list`, whose items are separated by spaces, has `word`.
fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|item| item == word)
}

/// The flags of perf's `command`, as `-x` or `--long`.
fn flags(command: &str) -> impl Iterator<Item = (&'static str, PerfFlagHandling)> {
    let rows = FLAGS.iter().filter(move |row| has(row.0, command));
    rows.flat_map(|&(_, flags, answer)| flags.split_whitespace().map(move |flag| (flag, answer)))
}

enum FlagSpelling {
    Short(char),
    Long(&'static str),
}

impl FlagSpelling {
    fn of(flag: &'static str) -> Self {
        match flag.strip_prefix("--") {
            Some(long) => Self::Long(long),
            None => Self::Short(flag.chars().last().unwrap_or('-')),
        }
    }

    fn is_in(&self, command: &Command) -> bool {
        command.get_arguments().any(|arg| match *self {
            Self::Short(short) => arg.get_short() == Some(short),
            Self::Long(long) => arg.get_long() == Some(long),
        })
    }
}

/// Adds to `command`, hidden, the flags that are accepted or are aliases.
pub fn accept(mut command: Command) -> Command {
    let name = command.get_name().to_owned();
    for (flag, answer) in flags(&name) {
        let spelling = FlagSpelling::of(flag);
        if spelling.is_in(&command) {
            continue;
        }
        let ignored = || {
            let arg = Arg::new(flag).hide(true);
            arg.action(ArgAction::SetTrue).overrides_with(flag)
        };
        command = match (answer, spelling) {
            (PerfFlagHandling::Accept, FlagSpelling::Short(short)) => {
                command.arg(ignored().short(short))
            }
            (PerfFlagHandling::Accept, FlagSpelling::Long(long)) => {
                command.arg(ignored().long(long))
            }
            (PerfFlagHandling::Alias(id), spelling) => command.mut_args(|arg| match spelling {
                _ if arg.get_id() != id => arg,
                FlagSpelling::Short(short) => arg.short_alias(short),
                FlagSpelling::Long(long) => arg.alias(long),
            }),
            (PerfFlagHandling::Advise(_), _) => command,
        };
    }
    command
}

/// Puts `--` before a command that follows a flag whose value is optional, as in `record -z make`.
/// `words` are the whole command line.
pub fn mark_command<RecordArgs: Args>(mut words: Vec<OsString>) -> Vec<OsString> {
    let starts_command = |&at: &usize| {
        let (flag, next) = (words[at - 1].to_string_lossy(), words[at].to_string_lossy());
        let is_optional = ["--compression-level", "--switch-output"].contains(&&*flag)
            || flag.starts_with('-') && flag.ends_with('z');
        let is_ours = next.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || next.split(',').next() == Some("signal");
        is_optional
            && !is_ours
            && accept(RecordArgs::augment_args(Command::new("record")))
                .try_get_matches_from(&words[1..at])
                .is_ok_and(|flags| !flags.contains_id("command"))
    };
    if words.get(1).is_some_and(|word| word == "record")
        && let Some(at) = (3..words.len()).find(starts_command)
    {
        words.insert(at, "--".into());
    }
    words
}

/// `error` with advice, if it is about a command or a flag of perf's. `command` is the first word.
pub fn explain(error: Error, command: &str) -> Error {
    let named = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let text = match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let name = named(ContextKind::InvalidSubcommand);
            let row = COMMANDS.iter().find(|row| has(row.0, &name));
            row.map(|(_, advice)| format!("perfsieve lacks `perf {name}`; {advice}\n"))
        }
        ErrorKind::UnknownArgument if !named(ContextKind::InvalidArg).starts_with('-') => {
            let word = printable(named(ContextKind::InvalidArg).as_bytes()).to_string();
            has(READERS, command).then(|| {
                format!(
                    "unexpected argument '{word}'; name a recording with -i FILE, and several \
                     with -i DIR or an -i for each\n"
                )
            })
        }
        ErrorKind::UnknownArgument => {
            let word = named(ContextKind::InvalidArg);
            let given = word.split('=').next().unwrap_or_default();
            // perf negates any long flag with `--no-`.
            let positive = given.replacen("--no-", "--", 1);
            let advice = |wanted: &str| {
                flags(command).find_map(|(flag, answer)| match answer {
                    _ if flag != wanted => None,
                    PerfFlagHandling::Advise(advice) if wanted == given => Some(advice),
                    _ => Some("leave it out"),
                })
            };
            let advice = advice(given).or_else(|| advice(&positive));
            advice.map(|advice| format!("perfsieve lacks `perf {command} {given}`; {advice}\n"))
        }
        _ => None,
    };
    match text {
        Some(text) => Error::raw(error.kind(), text),
        None => error,
    }
}

/// Advice for a run that failed, and whose first two words mean something else to perf, as in
/// `stat record`. They are not refused beforehand, since a program may have that name.
pub fn after_failure(words: &[OsString]) -> Option<String> {
    let (command, word) = (words.get(1)?.to_str()?, words.get(2)?.to_str()?);
    let is_meant = |row: &&(&str, &str, &str)| row.0 == command && has(row.1, word);
    let (.., advice) = MODES.iter().find(is_meant)?;
    Some(format!("if you meant `perf {command} {word}`: {advice}"))
}

/// Panics unless every row fits the subcommands of `cli` that it names.
#[cfg(test)]
pub fn assert_table_fits(cli: &Command) {
    for name in FLAGS.iter().flat_map(|row| row.0.split_whitespace()) {
        let command = cli.find_subcommand(name).unwrap().clone();
        let mut seen = std::collections::HashSet::new();
        for (flag, answer) in flags(name) {
            assert!(flag.starts_with("--") || flag.len() == 2, "{flag}");
            assert!(seen.insert(flag), "{name} {flag} has two rows");
            if let PerfFlagHandling::Alias(id) = answer {
                assert!(command.get_arguments().any(|arg| arg.get_id() == id));
            }
        }
        accept(command).debug_assert();
    }
}
