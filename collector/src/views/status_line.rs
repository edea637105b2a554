//! The running totals on a terminal.
//!
//! They stand at the right margin and the cursor is put back, so the command's own output, which
//! shares the terminal, stays readable.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

use crate::capture::ledger::LedgerRow;

const INTERVAL: Duration = Duration::from_millis(500);
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const CLEAR_RIGHT: &str = "\x1b[K";

pub struct StatusLine {
    started: Instant,
    last_shown: Option<Instant>,
    /// The widest that it has been, so that it covers what it last showed.
    width: usize,
}

impl StatusLine {
    /// `None` if the terminal cannot move its cursor.
    pub fn new() -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        (!is_dumb).then(|| Self {
            started: Instant::now(),
            last_shown: None,
            width: 0,
        })
    }

    /// `total` reads the ledger, and is called only when the line is redrawn.
    pub fn show(&mut self, total: impl FnOnce() -> LedgerRow, bytes: u64) {
        if self.last_shown.unwrap_or(self.started).elapsed() < INTERVAL {
            return;
        }
        let Some(columns) = columns() else {
            return;
        };
        let LedgerRow {
            kept,
            filtered,
            lost,
            ..
        } = total();
        let seconds = self.started.elapsed().as_secs();
        let text = format!(
            "[{seconds} s: {kept} kept, {filtered} filtered, {lost} lost, {}]",
            ByteSize(bytes)
        );
        self.width = self.width.max(text.len());
        if let Some(column) = columns.checked_sub(self.width) {
            let line = format!(
                "{SAVE_CURSOR}\x1b[{column}G{text:>width$}{RESTORE_CURSOR}",
                width = self.width
            );
            let _ = io::stderr().write_all(line.as_bytes());
            self.last_shown = Some(Instant::now());
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.last_shown.is_some() && columns().is_some() {
            let _ = io::stderr().write_all(CLEAR_RIGHT.as_bytes());
        }
    }
}

/// The terminal's width, if we are its foreground job and a write would not block.
fn columns() -> Option<usize> {
    let terminal = io::stderr();
    let size = tcgetwinsize(&terminal).ok()?;
    let in_background = tcgetpgrp(&terminal).is_ok_and(|group| group != getpgrp());
    let takes_text = poll(
        &mut [PollFd::new(&terminal, PollFlags::OUT)],
        Some(&Timespec::default()),
    ) == Ok(1);
    (!in_background && takes_text).then_some(if size.ws_col == 0 {
        80
    } else {
        size.ws_col.into()
    })
}
