//! Shows a recording, whether it is live or in a file.

pub mod aggregate;
pub mod annotate;
pub mod browser;
pub mod diff;
pub mod evlist;
pub mod export;
pub mod list;
pub mod report;
pub mod script;
pub mod stat;
pub mod status_line;
pub mod syscalls;
pub mod top;
