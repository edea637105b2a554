//! The flags that say where a recording goes and how much of it is kept.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rustix::fs::{FileType, fstat};

use super::Usage;
use crate::output::{FlightWindow, OutputOptions, SwitchOutput, parse_size};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The file to write, or - for standard output [default: perf.data, or - if that is a pipe]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compress with zstd, at a level from 1 to 22 [default: 1]
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "1")]
    compression_level: Option<i32>,
    /// Start a new file after a size (100M), a time (5m), or on SIGUSR2 (signal)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "signal")]
    switch_output: Option<SwitchOutput>,
    /// Keep only the newest N rotated files or snapshots
    #[arg(long, value_name = "N")]
    switch_max_files: Option<usize>,
    /// Keep only this much of rotated files or snapshots [default: 1G of snapshots]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_budget: Option<u64>,
    /// Stop after writing this much
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Keep the newest records in memory, and write them on `snapshot`, on SIGUSR2 and at the end
    #[arg(long)]
    overwrite: bool,
    /// What --overwrite keeps: a size, a time, or both (30s,64M) [default: 32M]
    #[arg(long, value_name = "SIZE|TIME", requires = "overwrite")]
    window: Option<FlightWindow>,
    /// The least time between two triggered snapshots [default: 10s]
    #[arg(long, value_name = "TIME", requires = "overwrite", value_parser = humantime::parse_duration)]
    snapshot_cooldown: Option<Duration>,
}

impl OutputArgs {
    pub fn options(&self) -> Result<OutputOptions> {
        let defaults = OutputOptions::default();
        let mut options = OutputOptions {
            compression: self.compression_level.filter(|&level| level != 0),
            switch: self.switch_output.unwrap_or_default(),
            max_files: self.switch_max_files,
            disk_budget: self.disk_budget,
            max_size: self.max_size,
            window: self.overwrite.then(|| self.window.unwrap_or_default()),
            cooldown: self.snapshot_cooldown.unwrap_or(defaults.cooldown),
            ..defaults
        };
        if let Some(path) = &self.output {
            options.path = path.clone();
        } else if !options.needs_files() && stdout_is_a_pipe() {
            options.path = "-".into();
        }
        options.check().map_err(|error| Usage(error.to_string()))?;
        Ok(options)
    }
}

fn stdout_is_a_pipe() -> bool {
    fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
}
