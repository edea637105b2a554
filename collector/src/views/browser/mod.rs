//! The terminal browser of `top` and `report --tui`. `docs/top.md` describes it.
//!
//! `source` holds the profile, and `snapshot` copies the report's tables out of it, so that nothing
//! waits for the terminal. `app` gives keys to `list` or `annotation`, and `screen` owns the terminal.

mod annotation;
mod app;
mod cursor;
mod help;
mod list;
mod list_text;
mod screen;
mod snapshot;
mod source;
mod style;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{IsTerminal, stdout};

use anyhow::Result;
use signal_hook::low_level::emulate_default_handler;

use self::app::Browser;
pub use self::screen::CloseRequest;
pub use self::source::{ProfileSource, SharedSource, Viewer};
use super::report::ReportOptions;
use crate::perfdata::Reader;
use crate::profile::feed;
use crate::stderr::HeldMessages;

/// Whether standard output can show the browser.
pub fn has_terminal() -> bool {
    stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Reads the whole recording, and browses it.
pub fn browse_file(mut reader: Reader, options: &ReportOptions) -> Result<()> {
    let messages = HeldMessages::hold();
    let mut source =
        ProfileSource::new(reader.metadata(), reader.events(), options, Viewer::Browser)?;
    feed(&mut reader, &mut source.recent)?;
    if source.recent.profile.is_empty() {
        log::warn!("{}", options.only.why_empty());
    }
    let browser = Browser::new("report", SharedSource::new(source));
    let signal = screen::run(&CloseRequest::default(), |screen| browser.run(screen))?;
    drop(messages);
    Ok(signal.map_or(Ok(()), emulate_default_handler)?)
}

/// Browses a profile that another thread feeds, until the user leaves or `close` is set. The caller
/// has [held the messages](HeldMessages).
pub fn browse_live(source: SharedSource, close: &CloseRequest) -> Result<()> {
    screen::run(close, |screen| Browser::new("top", source).run(screen)).map(drop)
}
