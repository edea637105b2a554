//! `perfsieve doctor`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::doctor;
use crate::host::HostRoots;

/// Show what this host allows, and the fix for what it does not
#[derive(Args)]
pub struct DoctorArgs {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    roots: HostRoots,
}

pub fn run(DoctorArgs { json, roots }: DoctorArgs) -> Result<ExitCode> {
    let report = doctor::examine(roots.tracefs.as_deref(), &roots.sysfs, &roots.procfs);
    match json {
        true => super::print_line(serde_json::to_string(&report)?)?,
        false => super::print_line(&report)?,
    }
    Ok(ExitCode::from(u8::from(!report.ok)))
}
