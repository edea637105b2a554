//! Counts events: `perfsieve stat`. It uses the kernel's own counters, and no eBPF.

mod count;
mod events;
mod run;

pub use self::events::plan;
pub use self::run::run;
