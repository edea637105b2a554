//! Counts events: `perfsieve stat`. It uses the kernel's own counters, and no eBPF.

mod commands;
mod counters;
mod derived;
mod events;
mod layout;
mod output;
mod run;
mod summary;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

pub use self::counters::{CountRow, CounterReading, OpenCounters, ToolTimes};
pub use self::events::plan;
pub use self::layout::StatLayout;
pub use self::run::run;
pub use self::summary::{RepeatedRuns, StatSummary};
use crate::control;
use crate::host::HostRoots;
use crate::plan::scope::Scope;
use crate::spec::rule::RuleRequest;

pub struct StatOptions {
    /// With none, the default events are counted.
    pub rules: Vec<RuleRequest>,
    /// Adds the events of the data caches.
    pub detailed: u8,
    pub scope: Scope,
    pub roots: HostRoots,
    pub control: control::ControlOptions,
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
