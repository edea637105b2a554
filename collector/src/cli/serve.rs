//! `perfsieve serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::commands::serve;

#[derive(Args, Debug)]
pub struct ServeArgs {
    /// The TOML file of targets, rules, output and control. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the file and print its plan, opening nothing
    #[arg(long)]
    check: bool,
}

pub fn run(args: ServeArgs) -> Result<ExitCode> {
    if !args.check {
        return serve::run(args.config);
    }
    super::print_line(serve::check(args.config)?.text())?;
    Ok(ExitCode::SUCCESS)
}
