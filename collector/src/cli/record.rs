//! `perfsieve record`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::commands::dry_run::DryRun;
use crate::commands::record;
use crate::options::{RecordOptions, RuleArgs};

#[derive(Args, Debug)]
pub struct RecordArgs {
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    options: RecordOptions,
}

pub fn run(RecordArgs { rules, options }: RecordArgs) -> Result<ExitCode> {
    options.common.set_log_level();
    if !options.dry_run {
        return record::run(rules.requests()?, &options);
    }
    let plan = DryRun::new(&record::settings(rules.requests()?, &options)?)?;
    super::print_line(match options.json {
        true => plan.json().to_string(),
        false => plan.text(),
    })?;
    Ok(ExitCode::SUCCESS)
}
