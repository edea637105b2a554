//! `perfsieve record`: a recording to a file or a pipe.

use std::process::ExitCode;

use anyhow::Result;

use super::final_report::FinalReport;
use crate::attach::samplers::default_event;
use crate::options::RecordOptions;
use crate::runner::{self, Settings};
use crate::spec::rule::RuleRequest;

pub fn run(rules: Vec<RuleRequest>, options: &RecordOptions) -> Result<ExitCode> {
    let settings = settings(rules, options)?;
    FinalReport::new(&options.common)?.report(runner::run(settings, |_| Ok(()))?)
}

pub fn settings(rules: Vec<RuleRequest>, options: &RecordOptions) -> Result<Settings> {
    let mut settings = options.settings(rules)?;
    add_default_event(&mut settings, !options.dry_run)?;
    settings.rules.extend(options.off_cpu_rule()?);
    Ok(settings)
}

/// Gives `settings` perf's default event, if they have no rule and should not wait for one.
/// `may_open` allows a trial of that event.
pub fn add_default_event(settings: &mut Settings, may_open: bool) -> Result<()> {
    let waits = settings.defaults.frequency.is_none() && settings.control.expects_rules();
    if settings.rules.is_empty() && !waits {
        use_default_event(settings, may_open)?;
    }
    Ok(())
}

/// Makes perf's default event the only rule.
pub fn use_default_event(settings: &mut Settings, may_open: bool) -> Result<()> {
    let (rule, why) = default_event(&settings.roots, may_open)?;
    (settings.rules, settings.fallback) = (vec![rule], why);
    Ok(())
}
