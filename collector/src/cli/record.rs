//! `perfsieve record`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::runner;
use crate::runner::dry_run::DryRun;
use crate::runner::options::{RecordOptions, RuleArgs};

#[derive(Args, Debug)]
pub struct RecordArgs {
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    options: RecordOptions,
}

/// Puts `--` before a command that follows a flag whose value is optional, as in `record -z make`.
/// `words` are the whole command line.
pub fn mark_command(mut words: Vec<OsString>) -> Vec<OsString> {
    let starts_command = |&at: &usize| {
        let (flag, next) = (words[at - 1].to_string_lossy(), words[at].to_string_lossy());
        let is_optional = ["--compression-level", "--switch-output"].contains(&&*flag)
            || flag.starts_with('-') && flag.ends_with('z');
        let is_ours = next.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || next.split(',').next() == Some("signal");
        is_optional
            && !is_ours
            && super::perf_compat::accept(RecordArgs::augment_args(clap::Command::new("record")))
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

pub fn run(RecordArgs { rules, options }: RecordArgs) -> Result<ExitCode> {
    let common = &options.common;
    common.set_log_level();
    let mut settings = options.settings(rules.requests()?)?;
    common.add_default_event(&mut settings, !options.dry_run)?;
    settings.rules.extend(options.off_cpu_rule()?);
    if options.dry_run {
        let plan = DryRun::new(&settings)?;
        super::print_line(match options.json {
            true => plan.json().to_string(),
            false => plan.text(),
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let report = common.final_report()?;
    report.report(runner::run(settings, |_| Ok(()))?)
}
