//! The flags that say what a recording keeps of the binaries that its samples fall in.

use std::path::PathBuf;

use super::values::Size;
use crate::capture::build_ids::BuildIdMode;
use crate::config::options;
use crate::symbols::{self, CacheLocation};

options! {
    #[derive(Default)]
    pub struct BuildIdArgs {
        /// Write no build ids, and copy no binaries
        #[arg(short = 'B', long)]
        no_buildid: bool,
        /// Copy no binaries to the build-id cache
        #[arg(short = 'N', long)]
        no_buildid_cache: bool => key("output.no-buildid-cache"),
        /// The build-id cache [default: ~/.debug]
        #[arg(long, value_name = "DIR")]
        buildid_dir: Option<PathBuf> => key("output.buildid-dir"),
        /// Let the whole cache grow to this size [default: 1G more than it is]
        #[arg(long, value_name = "SIZE")]
        buildid_budget: Option<Size> => key("output.buildid-budget"),
    }
}

impl BuildIdArgs {
    /// Has binaries copied only to a cache that was named.
    pub fn drop_default_cache(&mut self) {
        self.no_buildid_cache |= self.buildid_dir.is_none();
    }

    pub fn mode(&self) -> BuildIdMode {
        match self.buildid_dir.clone().or_else(symbols::default_cache) {
            _ if self.no_buildid => BuildIdMode::Off,
            Some(dir) if !self.no_buildid_cache => BuildIdMode::Cached(CacheLocation {
                dir,
                budget: self.buildid_budget.map(|size| size.0),
            }),
            _ => BuildIdMode::Recorded,
        }
    }
}
