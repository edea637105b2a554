//! `perfsieve serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::record::RecordArgs;
use crate::config::{Config, Reloader};
use crate::control::SighupAction;
use crate::runner::dry_run::DryRun;
use crate::runner::{self, Destination, Settings};

#[derive(Args, Debug)]
pub struct ServeArgs {
    /// The TOML file of targets, rules, output and control. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the file and print its plan, opening nothing
    #[arg(long)]
    check: bool,
}

fn settings(config: &Config, args: &RecordArgs) -> Result<Settings> {
    let mut settings = Settings {
        hangup: SighupAction::Reload,
        status_line: false,
        ..args.settings(Some(config.rules()))?
    };
    if let Destination::Output(options) = &mut settings.destination {
        options.adopt_files = true;
    }
    Ok(settings)
}

fn read(config: &Config) -> Result<(RecordArgs, Settings)> {
    (config.flags).parse(|args| settings(config, &args).map(|settings| (args, settings)))
}

fn try_plan(config: &Config, args: RecordArgs) -> Result<()> {
    DryRun::new(&settings(config, &args)?).map(drop)
}

pub fn run(
    ServeArgs {
        config: path,
        check,
    }: ServeArgs,
) -> Result<ExitCode> {
    let config = Config::load(&path)?;
    config.apply_log();
    let (args, settings) = read(&config)?;
    if check {
        config.flags.warn_of_missing_directories();
    }
    let reloader = Reloader::new(path, config, &settings, |config| read(config).map(drop));
    if check {
        let plan = DryRun::new(&settings).map_err(|error| reloader.locate(error, try_plan))?;
        super::print_line(plan.text())?;
        return Ok(ExitCode::SUCCESS);
    }
    let closing = args.common.closing()?;
    let outcome = runner::run(settings, |server| reloader.follow_hangups(server));
    closing.report(outcome.map_err(|error| reloader.locate(error, try_plan))?)
}
