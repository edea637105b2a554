//! Counts what a recording holds, without the reader of either tool under test.

use std::ops::Add;

use anyhow::{Context, Result};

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

impl Tally {
    pub fn lost_percent(self) -> f64 {
        100.0 * self.lost as f64 / (self.kept + self.lost).max(1) as f64
    }

    /// The tally of a perf.data file or stream.
    pub fn of_perf_data(bytes: &[u8]) -> Result<Self> {
        let read = |at: u64, size: usize| {
            let field = bytes.get(at as usize..).and_then(|rest| rest.get(..size));
            let field = field.context("the recording is cut short")?;
            anyhow::Ok(
                field
                    .iter()
                    .rev()
                    .fold(0, |value, &byte| value << 8 | u64::from(byte)),
            )
        };
        let (mut at, end) = match read(8, 8)? {
            PIPE_HEADER => (PIPE_HEADER, bytes.len() as u64),
            _ => (read(40, 8)?, read(40, 8)? + read(48, 8)?),
        };
        let (mut kept, mut lost, mut lost_samples) = (0, 0, 0);
        while at < end {
            let size = read(at + 6, 2)?.max(8);
            match read(at, 4)? {
                SAMPLE => kept += 1,
                LOST => lost += read(at + 16, 8)?,
                LOST_SAMPLES => lost_samples += read(at + 8, 8)?,
                TRACING_DATA => at += read(at + 8, 4)?,
                _ => {}
            }
            at += size;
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
