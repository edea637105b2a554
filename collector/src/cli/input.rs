//! The flags of every command that reads a recording.

use std::io::{stdin, stdout};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{FileType, fstat};

use crate::perfdata::Reader;
use crate::profile::{self, TimeRequest, TimeWindow};
use crate::symbols::{self, NameStyle};

/// A read that is over sooner than this shows no progress.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Args, Clone, Debug)]
pub struct InputArgs {
    /// The recording, a directory of them, or - for standard input; may repeat [default: standard input if it is a pipe, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Accepted as in perf: a file is read whoever owns it
    #[arg(short, long, hide = true)]
    force: bool,
}

impl InputArgs {
    /// Opens the files that `time` needs, and gives it on the clock of their records.
    pub fn open_quietly(&self, time: Option<&TimeRequest>) -> Result<(Reader, Option<TimeWindow>)> {
        let default = match is(stdin(), FileType::Fifo) {
            true => ["-".into()],
            false => ["perf.data".into()],
        };
        let paths = if self.input.is_empty() {
            &default
        } else {
            &self.input[..]
        };
        profile::open(paths, time)
    }

    /// The same, [`with_progress`].
    pub fn open(&self, time: Option<&TimeRequest>) -> Result<(Reader, Option<TimeWindow>)> {
        let (reader, time) = self.open_quietly(time)?;
        Ok((with_progress(reader)?, time))
    }

    /// For a command that prints as it reads, and so can show progress only beside output to a file.
    pub fn open_to_print(
        &self,
        time: Option<&TimeRequest>,
    ) -> Result<(Reader, Option<TimeWindow>)> {
        match is(stdout(), FileType::RegularFile) {
            true => self.open(time),
            false => self.open_quietly(time),
        }
    }
}

fn is(file: impl AsFd, kind: FileType) -> bool {
    fstat(file).is_ok_and(|status| FileType::from_raw_mode(status.st_mode) == kind)
}

/// A long read of files shows its progress, if standard error is a terminal.
pub fn with_progress(reader: Reader) -> Result<Reader> {
    let style = ProgressStyle::with_template("reading {wide_bar} {bytes} of {total_bytes}")?;
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let start = Instant::now();
    Ok(reader.on_progress(move |read, total| match total {
        Some(total) if read >= total => bar.finish_and_clear(),
        Some(total) if start.elapsed() > PATIENCE => bar.update(|state| {
            state.set_len(total);
            state.set_pos(read);
        }),
        _ => {}
    }))
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for the recorded files under this directory
    #[arg(long, value_name = "DIR", value_parser = existing)]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE", value_parser = existing)]
    kallsyms: Option<PathBuf>,
    /// The recorded kernel's uncompressed image, for its code and source lines
    #[arg(long, value_name = "FILE", value_parser = existing)]
    vmlinux: Option<PathBuf>,
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Show C++ and Rust names as the linker has them
    #[arg(long)]
    no_demangle: bool,
    /// Show C++ and Rust names without their template or generic arguments
    #[arg(long, conflicts_with = "no_demangle")]
    short_names: bool,
}

fn existing(text: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(text).map(|_| text.into())
}

impl SymbolArgs {
    pub fn options(&self) -> symbols::SymbolOptions {
        let mut options = symbols::SymbolOptions {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            cache: self.buildid_dir.clone().or_else(symbols::default_cache),
            names: match self.no_demangle {
                true => NameStyle::Mangled,
                false if self.short_names => NameStyle::Short,
                false => NameStyle::Demangled,
            },
            ..symbols::SymbolOptions::default()
        };
        options.set_online(true);
        options
    }
}
