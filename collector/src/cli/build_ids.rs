//! The flags that say what a recording keeps of the binaries that its samples fall in.

use std::path::PathBuf;

use clap::Args;

use crate::capture::build_ids::BuildIdMode;
use crate::output::parse_size;
use crate::symbols::{self, CacheLocation};

#[derive(Args, Debug)]
pub struct BuildIdArgs {
    /// Write no build ids, and copy no binaries
    #[arg(short = 'B', long)]
    no_buildid: bool,
    /// Copy no binaries to the build-id cache
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Let the whole cache grow to this size [default: 1G more than it is]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    buildid_budget: Option<u64>,
}

impl BuildIdArgs {
    pub fn wish(&self) -> BuildIdMode {
        match self.buildid_dir.clone().or_else(symbols::default_cache) {
            _ if self.no_buildid => BuildIdMode::Off,
            Some(dir) if !self.no_buildid_cache => BuildIdMode::Cached(CacheLocation {
                dir,
                budget: self.buildid_budget,
            }),
            _ => BuildIdMode::Recorded,
        }
    }
}
