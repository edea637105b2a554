//! What `stat` is asked for.

use std::path::PathBuf;
use std::time::Duration;

use crate::control::ControlOptions;
use crate::host::HostRoots;
use crate::plan::scope::Scope;
use crate::spec::rule::RuleRequest;
use crate::views::stat::StatLayout;

pub struct StatOptions {
    /// With none, the default events are counted.
    pub rules: Vec<RuleRequest>,
    /// Adds the events of the data caches.
    pub detailed: u8,
    pub scope: Scope,
    pub roots: HostRoots,
    pub control: ControlOptions,
    /// Whether each CPU has rows of its own.
    pub by_cpu: bool,
    pub interval: Option<Duration>,
    /// Ends the run after this many intervals, or after this long.
    pub interval_count: Option<usize>,
    pub timeout: Option<Duration>,
    /// How often the command is run. 0 is until we are stopped.
    pub repeat: usize,
    pub layout: StatLayout,
    /// `None` is standard error.
    pub output: Option<PathBuf>,
    pub append: bool,
}
