//! The flags that say where a recording goes and how much of it is kept.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::values::Size;
use crate::config::{OnByDefault, options};
use crate::output::{FlightWindow, OutputOptions, SwitchOutput};
use crate::safe_path::is_pipe;
use crate::spec::rule::{RuleRequest, RuleText};
use crate::text::UsageError;

options! {
    #[derive(Default)]
    #[command(next_help_heading = "Output")]
    pub struct OutputArgs {
        #[arg(skip)]
        pub enabled: OnByDefault => key("output.enabled"),
        /// The file to write, or - for standard output [default: perf.data, or - if that is a pipe]
        #[arg(short, long, value_name = "FILE")]
        pub output: Option<PathBuf> => key("output.path"),
        /// Compress with zstd, at a level from 1 to 22 [default: 1]
        #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "1")]
        compression_level: Option<i32> => key("output.compression-level"),
        /// Start a new file after a size (100M), a time (5m), or on SIGUSR2 (signal)
        #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "signal")]
        switch_output: Option<SwitchOutput> => comma_list("output.switch-output"),
        /// Keep only the newest N rotated files or snapshots
        #[arg(long, value_name = "N")]
        switch_max_files: Option<usize> => key("output.switch-max-files"),
        /// Keep only this much of rotated files or snapshots [default: 1G of snapshots]
        #[arg(long, value_name = "SIZE")]
        disk_budget: Option<Size> => key("output.disk-budget"),
        /// Stop after writing this much
        #[arg(long, value_name = "SIZE")]
        max_size: Option<Size> => key("output.max-size"),
        /// Keep the newest records in memory, and write them on `snapshot`, on SIGUSR2 and at the end
        #[arg(long)]
        overwrite: bool => key("output.overwrite"),
        /// What --overwrite keeps: a size, a time, or both (30s,64M) [default: 32M]
        #[arg(long, value_name = "SIZE|TIME", requires = "overwrite")]
        window: Option<FlightWindow> => comma_list("output.window"),
        /// The least time between two triggered snapshots [default: 10s]
        #[arg(long, value_name = "TIME", requires = "overwrite")]
        snapshot_cooldown: Option<humantime::Duration> => key("output.snapshot-cooldown"),
        /// Take a snapshot when one of these events is hit, as in 'signal:signal_deliver if sig == 11' (may repeat)
        #[arg(long, value_name = "EVENTS [if FILTER]", requires = "overwrite")]
        snapshot_on: Vec<String> => key("output.snapshot-on"),
    }
}

impl OutputArgs {
    pub fn options(&self) -> Result<OutputOptions> {
        // clap's `requires` covers the command line, and this the config file.
        let has_flight_options = self.window.is_some()
            || self.snapshot_cooldown.is_some()
            || !self.snapshot_on.is_empty();
        ensure!(self.overwrite || !has_flight_options, "needs --overwrite");
        let defaults = OutputOptions::default();
        let mut options = OutputOptions {
            compression: self.compression_level.filter(|&level| level != 0),
            switch: self.switch_output.unwrap_or_default(),
            max_files: self.switch_max_files,
            disk_budget: self.disk_budget.map(|size| size.0),
            max_size: self.max_size.map(|size| size.0),
            window: self.overwrite.then(|| self.window.unwrap_or_default()),
            cooldown: self.snapshot_cooldown.map_or(defaults.cooldown, Into::into),
            ..defaults
        };
        if let Some(path) = &self.output {
            options.path = path.clone();
        } else if !options.needs_files() && is_pipe(io::stdout()) {
            options.path = "-".into();
        }
        options.check().map_err(UsageError::from)?;
        Ok(options)
    }

    /// The rules of `--snapshot-on`.
    pub fn triggers(&self) -> Result<Vec<RuleRequest>> {
        let parse = |text: &String| {
            let (events, filter) = match text.split_once(" if ") {
                Some((events, filter)) => (events, Some(filter.to_owned())),
                None => (text.as_str(), None),
            };
            let rule = RuleText {
                filter,
                ..RuleText::of(events.trim())
            };
            Ok(rule.parse().map_err(UsageError::from)?)
        };
        self.snapshot_on.iter().map(parse).collect()
    }
}
