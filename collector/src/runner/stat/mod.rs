//! Counts events: `perfsieve stat`. It uses the kernel's own counters, and no eBPF.

mod count;
mod events;
mod options;
mod output;
mod run;

pub use self::events::plan;
pub use self::options::StatOptions;
pub use self::run::run;
