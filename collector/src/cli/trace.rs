//! `perfsieve trace`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::script::PrintArgs;
use crate::commands::trace;
use crate::options::{CommonOptions, RuleArgs};

#[derive(Args, Debug)]
pub struct TraceArgs {
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    common: CommonOptions,
    #[command(flatten)]
    print: PrintArgs,
}

pub fn run(args: TraceArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    let rules = args.rules.requests()?;
    if rules.is_empty() {
        log::info!("For system calls, as `perf trace` shows them, use `perfsieve syscalls`");
    }
    trace::run(rules, &args.common, args.print.options())
}
