//! Drives a run from its start to its last record. `command_loop` is what all kinds of run share.

pub mod command_loop;
mod dispatch;
pub mod intervals;
mod outcome;
mod output_jobs;
mod profile_jobs;
mod recording;
mod run;
mod settings;

pub use self::outcome::RunOutcome;
pub use self::run::run;
pub use self::settings::{Destination, Settings};
