//! Describes this machine, from the tracefs, sysfs and procfs roots that it is given.

pub mod tracefs;

pub mod cpus;
pub mod pmu;
pub mod privilege;
pub mod probes;
