//! Runs the live subcommands. `command_loop` is what they share.

pub mod aggregate;
mod blame;
mod command_loop;
mod dispatch;
pub mod dry_run;
mod intervals;
pub mod options;
pub mod outcome;
mod output_jobs;
mod recording;
mod run;
pub mod service;
mod settings;
pub mod stat;
mod status_line;
pub mod trace;

pub use self::run::run;
pub use self::settings::{Destination, Settings};
