//! `--time START,STOP`: the part of a recording to look at.

use std::str::FromStr;

const NANOS: u64 = 1_000_000_000;

/// Both ends are included, as in perf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeWindow(Vec<std::ops::RangeInclusive<u64>>);

impl TimeWindow {
    pub fn contains(&self, time_ns: u64) -> bool {
        self.0.iter().any(|range| range.contains(&time_ns))
    }
}

/// Seconds as `script` prints them. A float would round away the nanoseconds.
fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if !digits(seconds) || !digits(fraction) || fraction.len() > 9 {
        return None;
    }
    let whole = seconds.parse::<u64>().ok()?.checked_mul(NANOS)?;
    whole.checked_add(format!("{fraction:0<9}").parse().ok()?)
}

impl FromStr for TimeWindow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let end = |text: &str, open| match text {
            "" => Ok(open),
            _ => nanoseconds(text).ok_or_else(|| {
                format!(
                    "{text} is not a time; give seconds as `script` prints them, like 1427.0823"
                )
            }),
        };
        let range = |range: &str| {
            let (start, stop) = range.split_once(',').unwrap_or((range, ""));
            let (start, stop) = (end(start, 0)?, end(stop, u64::MAX)?);
            (start <= stop)
                .then_some(start..=stop)
                .ok_or_else(|| format!("{range} stops before it starts"))
        };
        let ranges: Vec<_> = text
            .split_whitespace()
            .map(range)
            .collect::<Result<_, _>>()?;
        match ranges.is_empty() {
            true => Err("give START,STOP; either may be left out".into()),
            false => Ok(Self(ranges)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_exact_included_and_optional() {
        let window: TimeWindow = ",0.5 90000000.000000001,90000001 90000005,"
            .parse()
            .unwrap();
        let expected = [
            0..=NANOS / 2,
            90_000_000 * NANOS + 1..=90_000_001 * NANOS,
            90_000_005 * NANOS..=u64::MAX,
        ];
        assert_eq!(window.0, expected);
        assert!(window.contains(NANOS / 2) && !window.contains(NANOS / 2 + 1));
    }

    #[test]
    fn what_is_no_window_is_refused() {
        for text in [
            "",
            "2,1",
            "x,",
            "1.0000000001,",
            "99999999999999999999,",
            "1,2,3",
        ] {
            assert!(text.parse::<TimeWindow>().is_err(), "{text}");
        }
    }
}
