//! The harness of the end-to-end tests.
//!
//! A test makes a [`Scratch`] directory and runs command lines in it. `perfsieve`, `workload` and
//! the C workloads are on their `PATH`. Whatever goes wrong panics, with the command and its output.
//!
//! ```text
//! let dir = Scratch::new();
//! dir.perfsieve("record -e syscalls:sys_enter_getppid --summary sum.json -- workload calls 9").ok();
//! assert_eq!(dir.summary("sum.json").total().kept, 9);
//! assert_eq!(dir.events("perf.data").len(), 9);
//! assert_eq!(dir.perf("script").ok().stdout.lines().count(), 9);
//! ```

mod background;
mod browser;
mod capabilities;
mod command;
mod counting;
mod crafted;
mod http;
mod kernel;
mod listing;
mod locate;
mod overload;
mod postgres;
mod pprof;
mod probed;
mod profile;
pub mod python;
mod recorder;
mod results;
mod scratch;
mod steps;
mod tmux;
pub mod trials;

pub use background::{Background, wait_until};
pub use browser::Browser;
pub use capabilities::Capability;
pub use command::{Cmd, Output};
pub use crafted::CRAFTED_SYMBOLS;
pub use http::http_get;
pub use kernel::{enlarge_pipe, first_cpu, monotonic};
pub use listing::AnnotateListing;
pub use locate::{fixture, program, tool};
pub use probed::event_counts;
pub use profile::{RECORDERS, ReportRows, for_each_recording};
pub use recorder::Recorder;
pub use results::{Counts, ScriptEvent, Summary};
pub use scratch::Scratch;
pub use steps::Steps;
pub use tmux::Tmux;

/// The event that the workload's calls hit, and that nothing else in it does.
pub const CALL: &str = "syscalls:sys_enter_getppid";
