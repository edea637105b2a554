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

pub use self::counters::{Counters, Reading, Row, Times};
pub use self::events::plan;
pub use self::layout::Layout;
pub use self::run::run;
pub use self::summary::{Runs, Summary};
use crate::control;
use crate::host::Roots;
use crate::plan::scope::Scope;
use crate::spec::rule::RuleRequest;

pub struct Options {
    /// With none, the default events are counted.
    pub rules: Vec<RuleRequest>,
    /// Adds the events of the data caches.
    pub detailed: u8,
    pub scope: Scope,
    pub roots: Roots,
    pub control: control::Options,
    /// Whether each CPU has rows of its own.
    pub by_cpu: bool,
    pub interval: Option<Duration>,
    /// Ends the run after this many intervals, or after this long.
    pub interval_count: Option<usize>,
    pub timeout: Option<Duration>,
    /// How often the command is run. 0 is until we are stopped.
    pub repeat: usize,
    pub layout: Layout,
    /// `None` is standard error.
    pub output: Option<PathBuf>,
    pub append: bool,
}
