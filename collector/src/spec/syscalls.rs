//! The flags of `syscalls`, and the rules on `span:sys_*` that they stand for.

use anyhow::{Result, ensure};
use clap::Args;

use super::filter::{self, number_of_word};
use super::rule::{RuleRequest, RuleText};
use super::{Pattern, SyntaxError};

/// Results from `-MAX_ERRNO` to -1 are errors.
pub const MAX_ERRNO: i64 = 4095;

/// These have no spans, so their entries are recorded.
const NEVER_RETURN: [&str; 2] = ["exit", "exit_group"];
/// The fields that a filter can test on those entries.
const EXIT_FIELDS: [&str; 4] = ["comm", "cpu", "common_pid", "error_code"];

#[derive(Args, Debug, Default)]
#[command(next_help_heading = "Calls")]
pub struct CallSelection {
    /// Only these calls, as in 'open*,close'; or all but these, as in '!futex,epoll*' (may repeat)
    #[arg(short = 'e', long = "event", alias = "expr", value_name = "NAMES")]
    names: Vec<String>,
    /// Only calls that fail
    #[arg(long)]
    failure: bool,
    /// Only calls that take longer than this: milliseconds, or a time with a unit, such as 50us
    #[arg(long, value_name = "MS", value_parser = nanoseconds)]
    duration: Option<u64>,
    /// Only calls that pass, as in 'ret == -ENOENT' or 'filename ~ "/etc/*"' (may repeat)
    #[arg(long, value_name = "EXPR")]
    filter: Vec<String>,
}

fn nanoseconds(text: &str) -> Result<u64, String> {
    let unit = if text.ends_with('s') { "" } else { "ms" };
    let number = number_of_word(&format!("{text}{unit}")).and_then(Result::ok);
    (number.and_then(|number| number.try_into().ok()))
        .ok_or_else(|| "expected milliseconds, as in 0.5, or a time in ns, us, ms or s".into())
}

fn failed() -> String {
    format!("ret < 0 && ret >= -{MAX_ERRNO}")
}

impl CallSelection {
    /// The rules that record the calls.
    pub fn recording_rules(&self) -> Result<Vec<RuleRequest>> {
        let spans = self.rule(None)?;
        let mut rules = vec![spans.parse()?];
        let (wanted, unwanted) = self.patterns()?;
        let has = |list: &[Pattern], call| list.iter().any(|pattern| pattern.matches(call));
        let exits = (NEVER_RETURN.into_iter())
            .filter(|call| has(&wanted, *call) && !has(&unwanted, *call))
            .map(|call| format!("syscalls:sys_enter_{call}"));
        let exits = Vec::from_iter(exits).join(",");
        let exit_has = |field: &&str| EXIT_FIELDS.contains(field);
        let is_testable = (rules[0].filter.iter()).all(|it| it.expr.fields().iter().all(exit_has));
        if !exits.is_empty() && is_testable {
            let entries = RuleText {
                filter: spans.filter,
                ..RuleText::of(exits)
            };
            rules.push(entries.parse()?);
        }
        Ok(rules)
    }

    /// The rule that times each call, and the one that counts its failures by errno.
    pub fn summary_rules(&self) -> Result<Vec<RuleRequest>> {
        let (mut calls, mut failures) = (self.rule(None)?, self.rule(Some(failed()))?);
        calls.aggregation.by.push("event".into());
        calls.aggregation.hist = Some("duration".into());
        failures.aggregation.by.push("event,ret".into());
        failures.aggregation.sum = Some("duration".into());
        Ok(vec![calls.parse()?, failures.parse()?])
    }

    fn rule(&self, condition: Option<String>) -> Result<RuleText> {
        // Each by itself, so that an error shows what the user wrote.
        for text in &self.filter {
            filter::parse(text)?;
        }
        let conditions = (condition.or(self.failure.then(failed)).into_iter())
            .chain(self.duration.map(|least| format!("duration > {least}")))
            .chain(self.filter.iter().map(|text| format!("({text})")));
        let spans = |patterns: Vec<Pattern>| {
            Vec::from_iter(patterns.iter().map(|call| format!("span:sys_{call}")))
        };
        let (wanted, unwanted) = self.patterns()?;
        Ok(RuleText {
            exclude: spans(unwanted),
            filter: conditions.reduce(|all, next| format!("{all} && {next}")),
            ..RuleText::of(spans(wanted).join(","))
        })
    }

    /// The calls that are wanted, and those that are not. As in `perf trace` and strace, a `!` holds
    /// for the rest of its list.
    fn patterns(&self) -> Result<(Vec<Pattern>, Vec<Pattern>)> {
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for list in &self.names {
            let calls = list.strip_prefix("trace=").unwrap_or(list);
            let (mut at, mut is_negated) = (list.len() - calls.len(), false);
            for item in calls.split(',') {
                is_negated |= item.trim().starts_with('!');
                let name = item.trim().trim_start_matches('!');
                let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_*?[]-".contains(c);
                ensure!(
                    !name.is_empty() && name.chars().all(is_allowed),
                    SyntaxError::new(
                        list,
                        at,
                        "expected the name of a system call or a pattern, as in -e 'open*,close'; \
                         `perfsieve trace` takes other events"
                    )
                );
                match is_negated {
                    true => unwanted.push(Pattern::parse(name)?),
                    false => wanted.push(Pattern::parse(name)?),
                }
                at += item.len() + 1;
            }
        }
        if wanted.is_empty() {
            wanted.push(Pattern::parse("*")?);
        }
        Ok((wanted, unwanted))
    }
}
