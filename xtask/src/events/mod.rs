//! `cargo xtask events`: makes the built-in table of vendor events from libpfm4, and compares it with perf's.
//!
//! perf's tables are GPL. They are only ever the oracle: nothing flows from `compare` to `generate`.

mod compare;
mod cpus;
mod generate;
mod names;
mod sid;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Rewrite the committed table from Debian unstable's libpfm4
    Generate,
    /// Compare each event that both perfsieve and Debian unstable's perf know, on each CPU
    Compare(compare::Options),
}

pub fn run(action: Action) -> Result<()> {
    match action {
        Action::Generate => generate::run(),
        Action::Compare(options) => compare::run(options),
    }
}
