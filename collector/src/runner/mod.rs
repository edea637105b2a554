//! Owns a running recording, and applies commands to it.

mod dispatch;
pub mod dry_run;
pub mod outcome;
mod output_jobs;
pub mod recording;
mod run;
mod settings;
mod status_line;

pub use self::run::{end as end_command, run};
pub use self::settings::{Destination, Settings};
