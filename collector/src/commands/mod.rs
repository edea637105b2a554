//! The live subcommands. Each sets up a run from its options, and reports how it ended.

pub mod aggregate;
pub mod dry_run;
pub mod final_report;
pub mod record;
pub mod serve;
pub mod stat;
pub mod top;
pub mod trace;
