//! Finds the key of the config file that causes an error, by trying the file without it.

use anyhow::{Error, Result};

use super::{Config, Options, flags_as_keys};
use crate::spec::rule::RuleRequest;

/// An error that names the line and key of its likely cause.
pub struct SuspectKey {
    pub error: Error,
    /// All is well without the key, and it is not the target.
    pub is_certain: bool,
}

/// The text of `error`, in which flags are called as the file calls them.
pub fn message<O: Options>(error: &Error) -> String {
    flags_as_keys::<O>(&format!("{error:#}"))
}

/// The key without which `attempt` does not give `error`. `attempt` is told which key to leave out.
pub fn key<O: Options>(
    config: &Config,
    error: &Error,
    attempt: impl Fn(Option<&str>) -> Result<()>,
) -> Option<SuspectKey> {
    let failure = |without| attempt(without).err().map(|error| message::<O>(&error));
    let fault = failure(None).filter(|fault| *fault == message::<O>(error))?;
    let suspects = config.assignments.iter().rev().filter_map(|given| {
        let other = failure(Some(given.key));
        let doubts = (other.is_some(), given.key.starts_with("target."));
        (other.as_ref() != Some(&fault)).then_some((given, doubts))
    });
    let (given, doubts) = suspects.min_by_key(|&(_, doubts)| doubts)?;
    Some(SuspectKey {
        error: given.location.fault(fault),
        is_certain: doubts == (false, false),
    })
}

/// `error` with the line and key at which `plan` begins to refuse the rules, if that is its cause.
pub fn rule(
    config: &Config,
    error: &Error,
    mut plan: impl FnMut(&[RuleRequest]) -> Result<()>,
) -> Option<Error> {
    let mut rules = config.requests();
    let counts: Vec<usize> = (1..=rules.len()).collect();
    let accepted = counts.partition_point(|&count| plan(&rules[..count]).is_ok());
    rules.truncate(accepted + 1);
    let mut stages = config.rules.get(accepted)?.stages.iter();
    let located = stages.find_map(|(location, stage)| {
        rules[accepted] = stage.clone();
        plan(&rules).err().map(|error| location.fault(error))
    });
    located.filter(|located| located.to_string().ends_with(&format!("{error:#}")))
}
