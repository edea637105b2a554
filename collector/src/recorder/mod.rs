//! Owns a running recording, and applies commands to it.

pub mod binaries;
pub mod closing;
pub mod command;
mod data_mappings;
mod description;
pub mod drain;
pub mod dry_run;
mod hidden;
mod ledger;
mod links;
mod names;
mod obey;
pub mod output;
mod output_jobs;
mod probes;
mod recording;
pub mod refusal;
mod run;
pub mod samplers;
mod settings;
mod side_band;
mod sources;
mod status_line;
pub mod targets;
mod tracepoints;
mod writer;

pub use self::run::{end as end_command, run};
pub use self::settings::{Destination, Settings};
