//! `-e`, and the flags that bind to it, for `record`, `trace` and `stat`.

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::spec::rule::{RuleRequest, RuleText};
use crate::spec::rule_flags::{FlagRepetition, RULE_FLAGS};
use crate::text::UsageError;

/// Each `-e`, with the flags that follow it.
#[derive(Debug)]
pub struct RuleArgs(Vec<RuleText>);

impl RuleArgs {
    pub fn requests(&self) -> Result<Vec<RuleRequest>> {
        let requests: Result<_> = self.0.iter().map(RuleText::parse).collect();
        Ok(requests.map_err(UsageError::from)?)
    }
}

impl Args for RuleArgs {
    fn augment_args(command: Command) -> Command {
        let help =
            "A rule: events, patterns, {groups} and !exclusions, with commas between (may repeat)";
        let event = Arg::new("event")
            .short('e')
            .long("event")
            .value_name("EVENTS")
            .help(help);
        let args = [event]
            .into_iter()
            .chain(RULE_FLAGS.iter().map(|flag| flag.arg()));
        command
            .next_help_heading("Events")
            .args(args.map(|arg| arg.action(ArgAction::Append)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RuleArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let values = |id| matches.get_many::<String>(id).into_iter().flatten();
        let mut rules: Vec<RuleText> = values("event").map(RuleText::of).collect();
        let starts: Vec<usize> = positions("event").collect();
        for flag in RULE_FLAGS {
            let fault = |what| {
                clap::Error::raw(
                    ErrorKind::ArgumentConflict,
                    format!("--{} {what}", flag.name),
                )
            };
            let mut previous = None;
            for (position, value) in positions(flag.name).zip(values(flag.name)) {
                let rule = starts
                    .partition_point(|&start| start < position)
                    .checked_sub(1)
                    .ok_or_else(|| {
                        fault("binds to the -e before it, and there is none; put it after its -e")
                    })?;
                if previous.replace(rule) == Some(rule) && flag.repetition == FlagRepetition::Never
                {
                    return Err(fault("is given twice for one -e; drop one"));
                }
                (flag.add)(&mut rules[rule], value.clone());
            }
        }
        Ok(Self(rules))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
