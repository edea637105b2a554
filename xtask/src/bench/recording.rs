//! Counts what a recording holds, without the reader of either tool under test.

use std::ops::Add;

use anyhow::{Result, anyhow};

/// Events kept and lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub kept: u64,
    pub lost: u64,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            kept: self.kept + other.kept,
            lost: self.lost + other.lost,
        }
    }
}

const LOST: u64 = 2;
const SAMPLE: u64 = 9;
const LOST_SAMPLES: u64 = 13;
const TRACING_DATA: u64 = 66;
const PIPE_HEADER: u64 = 16;
const LOW_HALF: u64 = u32::MAX as u64;

impl Tally {
    pub fn lost_percent(self) -> f64 {
        100.0 * self.lost as f64 / (self.kept + self.lost).max(1) as f64
    }

    /// The tally of a perf.data file or stream.
    pub fn of_perf_data(bytes: &[u8]) -> Result<Self> {
        let word = |at: u64| match bytes.get(at as usize..).and_then(<[u8]>::first_chunk) {
            Some(word) => Ok(u64::from_le_bytes(*word)),
            None => Err(anyhow!("the recording is cut short")),
        };
        let (mut at, end) = match word(8)? {
            PIPE_HEADER => (PIPE_HEADER, bytes.len() as u64),
            _ => (word(40)?, word(40)? + word(48)?),
        };
        let (mut kept, mut lost, mut lost_samples) = (0, 0, 0);
        while at < end {
            let header = word(at)?;
            match header & LOW_HALF {
                SAMPLE => kept += 1,
                LOST => lost += word(at + 16)?,
                LOST_SAMPLES => lost_samples += word(at + 8)?,
                TRACING_DATA => at += word(at + 8)? & LOW_HALF,
                _ => {}
            }
            at += (header >> 48).max(8);
        }
        // perf reports a loss when it happens, and again in a total at the end.
        Ok(Self {
            kept,
            lost: lost.max(lost_samples),
        })
    }

    /// The tally of a text in which each event is a line that starts with `=`.
    pub fn of_lines(text: &[u8], hits: u64) -> Self {
        let kept = text
            .split(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(b"="))
            .count() as u64;
        Self {
            kept,
            lost: hits.saturating_sub(kept),
        }
    }
}
