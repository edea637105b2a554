//! LTTng's log levels.

use std::fmt;
use std::str::FromStr;

const NAMES: [&str; 15] = [
    "EMERG",
    "ALERT",
    "CRIT",
    "ERR",
    "WARNING",
    "NOTICE",
    "INFO",
    "DEBUG_SYSTEM",
    "DEBUG_PROGRAM",
    "DEBUG_PROCESS",
    "DEBUG_MODULE",
    "DEBUG_UNIT",
    "DEBUG_FUNCTION",
    "DEBUG_LINE",
    "DEBUG",
];

/// A level from 0 to 14. A smaller one is more severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogLevel(u8);

impl LogLevel {
    /// `DEBUG_LINE`, which LTTng gives a tracepoint that declares no level.
    pub const DEFAULT: Self = Self(13);

    pub fn new(number: u8) -> Option<Self> {
        (usize::from(number) < NAMES.len()).then_some(Self(number))
    }
}

impl FromStr for LogLevel {
    type Err = String;

    /// A number, or a name in either case, with or without LTTng's prefixes.
    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let name = upper
            .trim_start_matches("LTTNG_UST_TRACEPOINT_LOGLEVEL_")
            .trim_start_matches("TRACE_");
        let named = (0..).zip(NAMES).find(|&(_, known)| known == name);
        let number = named.map(|(number, _)| number).or(name.parse().ok());
        number.and_then(Self::new).ok_or_else(|| {
            let levels = NAMES.join(", ");
            format!("{text:?} is not a log level; the levels, numbered 0 to 14, are {levels}")
        })
    }
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(NAMES[usize::from(self.0)])
    }
}
