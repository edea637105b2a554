//! What the user asked of the output, from flags or from a config file.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};

#[derive(Clone, Debug, PartialEq)]
pub struct OutputOptions {
    /// `-` is standard output.
    pub path: PathBuf,
    /// The zstd level.
    pub compression: Option<i32>,
    pub switch: SwitchOutput,
    /// How many rotated files or snapshots are kept.
    pub max_files: Option<usize>,
    /// How many bytes of rotated files or snapshots are kept.
    pub disk_budget: Option<u64>,
    /// The recording ends when this many bytes have been written, in all its files.
    pub max_size: Option<u64>,
    /// Makes the output a flight recorder.
    pub window: Option<FlightWindow>,
    /// The least time between two triggered snapshots.
    pub cooldown: Duration,
    /// Files that earlier runs left under this name count against the limits, and are deleted first.
    pub adopt_files: bool,
}

impl Default for OutputOptions {
    fn default() -> Self {
        Self {
            path: "perf.data".into(),
            compression: None,
            switch: SwitchOutput::default(),
            max_files: None,
            disk_budget: None,
            max_size: None,
            window: None,
            cooldown: Duration::from_secs(10),
            adopt_files: false,
        }
    }
}

impl OutputOptions {
    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Whether it is standard output, a FIFO or a device, none of which can gain events.
    pub fn is_stream(&self) -> bool {
        self.is_stdout()
            || self
                .path
                .metadata()
                .is_ok_and(|metadata| !metadata.is_file())
    }

    pub fn needs_files(&self) -> bool {
        self.switch != SwitchOutput::default() || self.window.is_some()
    }

    /// The most that a file may spend on a second copy of its features, for perf's order of sections.
    pub(super) fn copy_limit(&self) -> u64 {
        match self.max_size.into_iter().chain(self.switch.size).min() {
            Some(size) => (size / 16).max(8 << 10),
            None if self.needs_files() => 64 << 10,
            None => u64::MAX,
        }
    }

    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.compression.is_none_or(|n| (1..=22).contains(&n)),
            "the compression level must be from 1 to 22"
        );
        ensure!(
            self.max_files != Some(0),
            "--switch-max-files must be at least 1"
        );
        ensure!(
            !(self.is_stdout() && self.needs_files()),
            "--switch-output and --overwrite write files, not a pipe; name one with -o"
        );
        if self.window.is_some() {
            ensure!(
                self.switch.size.is_none() && self.switch.time.is_none(),
                "--overwrite writes only snapshots, so it cannot switch by size or time"
            );
            ensure!(
                self.max_size.is_none(),
                "--max-size does not apply to --overwrite; use --window and --disk-budget"
            );
        }
        Ok(())
    }
}

/// A size such as `512K` or `1.5GiB`. As in perf, K, M and G are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.to_ascii_uppercase().as_str() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(1),
        "M" | "MB" | "MIB" => Some(2),
        "G" | "GB" | "GIB" => Some(3),
        "T" | "TB" | "TIB" => Some(4),
        _ => None,
    };
    let bytes = power.zip(number.trim().parse::<f64>().ok());
    let bytes = bytes.map(|(power, number)| number * 1024f64.powi(power));
    match bytes.filter(|bytes| (1.0..=i64::MAX as f64).contains(bytes)) {
        Some(bytes) => Ok(bytes as u64),
        None => Err(format!("'{text}' is not a size such as 512K, 100M or 2G")),
    }
}

enum SizeOrTime {
    Size(u64),
    Time(Duration),
}

/// As in perf, `5m` is five minutes and `5M` five mebibytes.
impl FromStr for SizeOrTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let time = humantime::parse_duration(text).ok();
        match (time.filter(|time| !time.is_zero()), parse_size(text)) {
            (Some(time), _) if !text.ends_with('M') => Ok(Self::Time(time)),
            (_, Ok(size)) if text.ends_with(char::is_alphabetic) => Ok(Self::Size(size)),
            _ => Err(format!(
                "'{text}' is neither a size such as 100M nor a time such as 30s"
            )),
        }
    }
}

/// When to start a new file. It parses from a list such as `100M,1h,signal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchOutput {
    /// After this many bytes of records.
    pub size: Option<u64>,
    pub time: Option<Duration>,
    pub signal: bool,
}

impl FromStr for SwitchOutput {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut switch = Self::default();
        for part in text.split(',') {
            match part.parse() {
                _ if part.trim() == "signal" => switch.signal = true,
                Ok(SizeOrTime::Size(size)) => switch.size = Some(size),
                Ok(SizeOrTime::Time(time)) => switch.time = Some(time),
                Err(error) => return Err(format!("{error}, nor 'signal'")),
            }
        }
        Ok(switch)
    }
}

/// What the flight recorder keeps. It parses from `64M`, `30s` or `30s,64M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlightWindow {
    pub size: u64,
    pub time: Option<Duration>,
}

impl FlightWindow {
    /// Room for the largest record.
    const MIN_SIZE: u64 = 64 << 10;
    /// Bounds a window that is given only as a time.
    const TIMED_SIZE: u64 = 256 << 20;
}

impl Default for FlightWindow {
    fn default() -> Self {
        Self {
            size: 32 << 20,
            time: None,
        }
    }
}

impl FromStr for FlightWindow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut size, mut time) = (Self::TIMED_SIZE, None);
        for part in text.split(',') {
            match part.parse()? {
                SizeOrTime::Size(..Self::MIN_SIZE) => return Err("a window is at least 64K".into()),
                SizeOrTime::Size(bytes) => size = bytes,
                SizeOrTime::Time(duration) => time = Some(duration),
            }
        }
        Ok(Self { size, time })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_case_of_m_tells_minutes_from_mebibytes() {
        let expected = SwitchOutput {
            size: Some(5 << 20),
            time: Some(Duration::from_secs(300)),
            signal: true,
        };
        assert_eq!("5M, 5m,signal".parse(), Ok(expected));
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
    }

    #[test]
    fn amounts_without_a_unit_or_a_value_are_refused() {
        for text in ["", "100", "0s", "0K", "-1M", "M", "1X", "99999999999T"] {
            assert!(text.parse::<SwitchOutput>().is_err(), "{text}");
            assert!(text.parse::<FlightWindow>().is_err(), "{text}");
        }
    }
}
