//! Owns a running recording, and applies commands to it.

mod blame;
mod dispatch;
pub mod dry_run;
pub mod options;
pub mod outcome;
mod output_jobs;
pub mod recording;
mod run;
pub mod service;
mod settings;
mod status_line;
pub mod trace;

pub use self::run::{end as end_command, run};
pub use self::settings::{Destination, Settings};
