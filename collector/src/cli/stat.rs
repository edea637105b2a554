//! `perfsieve stat`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::commands::stat;
use crate::options::StatOptions;

pub fn run(options: StatOptions) -> Result<ExitCode> {
    if options.verbose > 0 {
        log::set_max_level(log::LevelFilter::Debug);
    }
    if !options.dry_run {
        return stat::run(&options);
    }
    let plan = stat::plan(&options)?;
    match options.json {
        true => {
            super::print_line(json!({"groups": plan.groups_json(), "warnings": plan.warnings}))?
        }
        false => super::print_line(plan.to_string().trim_end())?,
    }
    Ok(ExitCode::SUCCESS)
}
