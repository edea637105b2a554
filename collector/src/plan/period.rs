//! How often an event is sampled.

use std::fmt;

/// The two meanings of `perf_event_attr`'s `sample_period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeriodOrFreq {
    Period(u64),
    /// In samples a second. The kernel keeps adjusting the period.
    Freq(u64),
}

impl PeriodOrFreq {
    pub fn period(self) -> Option<u64> {
        match self {
            Self::Period(period) => Some(period),
            Self::Freq(_) => None,
        }
    }

    pub fn freq(self) -> Option<u64> {
        match self {
            Self::Period(_) => None,
            Self::Freq(freq) => Some(freq),
        }
    }

    /// What it is called, and its value.
    pub fn parts(self) -> (&'static str, u64) {
        match self {
            Self::Period(period) => ("period", period),
            Self::Freq(freq) => ("frequency", freq),
        }
    }
}

impl fmt::Display for PeriodOrFreq {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, value) = self.parts();
        write!(f, "{name} {value}")
    }
}
