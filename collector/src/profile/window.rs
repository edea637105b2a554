//! `--time START,STOP`: the part of a recording to look at.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::time_of_day::{DayWindow, TimeOfDay, date};
use crate::kernel::local_time;

pub(super) const NANOS: u64 = 1_000_000_000;

/// On the clock of the records. Both ends are included, as in perf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeWindow {
    ranges: Vec<RangeInclusive<u64>>,
    /// Ends the message that no sample is within it: when its times of day were taken to be.
    pub(super) hint: String,
}

impl From<RangeInclusive<u64>> for TimeWindow {
    fn from(times: RangeInclusive<u64>) -> Self {
        Self {
            ranges: vec![times],
            hint: String::new(),
        }
    }
}

impl TimeWindow {
    pub fn contains(&self, time_ns: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&time_ns))
    }

    pub(super) fn overlaps(&self, times: &RangeInclusive<u64>) -> bool {
        (self.ranges.iter())
            .any(|range| range.start() <= times.end() && times.start() <= range.end())
    }
}

/// The windows as they were written. Only a recording can tell when a time of day was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeRequest {
    seconds: Vec<RangeInclusive<u64>>,
    of_day: Vec<DayWindow>,
}

impl TimeRequest {
    pub(super) fn has_seconds(&self) -> bool {
        !self.seconds.is_empty()
    }

    pub(super) fn has_times_of_day(&self) -> bool {
        !self.of_day.is_empty()
    }

    /// Its times of day since the Unix epoch, in a recording that has at least the times `recorded`.
    pub(super) fn on_wall_clock(&self, recorded: &RangeInclusive<u64>) -> Vec<RangeInclusive<u64>> {
        let resolve = |window: &DayWindow| {
            let range = window.resolve(*recorded.start())?;
            if window.is_ambiguous(recorded) {
                let given = window.start.map_or(range.end(), |_| range.start());
                log::warn!(
                    "the recording spans several days, and --time takes {}; give a date for another",
                    local_time::local(given / NANOS)
                );
            }
            Some(range)
        };
        self.of_day.iter().filter_map(resolve).collect()
    }

    /// `wall` is what [`Self::on_wall_clock`] gave for a recording that `began` then, and `time_at` gives
    /// the records' time at such a moment.
    pub(super) fn window(
        &self,
        wall: &[RangeInclusive<u64>],
        began: Option<u64>,
        time_at: impl Fn(u64) -> Option<u64>,
    ) -> TimeWindow {
        let end = |&wall: &u64| match wall {
            0 | u64::MAX => Some(wall),
            _ => time_at(wall),
        };
        let of_day = (wall.iter()).filter_map(|it| Some(end(it.start())?..=end(it.end())?));
        TimeWindow {
            ranges: self.seconds.iter().cloned().chain(of_day).collect(),
            hint: (wall.first().zip(began))
                .map_or(String::new(), |(first, began)| hint(first, began)),
        }
    }

    fn add(&mut self, range: &str) -> Result<(), String> {
        let (start, stop) = range.split_once(',').unwrap_or((range, ""));
        let is_ordered = if range.contains([':', '-']) {
            let window = DayWindow {
                start: end(start, TimeOfDay::parse)?,
                stop: end(stop, TimeOfDay::parse)?,
            };
            self.of_day.push(window);
            !window.has_date() || window.resolve(0).is_some()
        } else {
            let start = end(start, nanoseconds)?.unwrap_or(0);
            let stop = end(stop, nanoseconds)?.unwrap_or(u64::MAX);
            self.seconds.push(start..=stop);
            start <= stop
        };
        (is_ordered.then_some(())).ok_or_else(|| format!("{range} stops before it starts"))
    }
}

/// A window that misses the recording is usually in another zone, or on another day.
fn hint(wall: &RangeInclusive<u64>, began: u64) -> String {
    let shown = |time| local_time::local(time / NANOS);
    let window = match (*wall.start(), *wall.end()) {
        (0, stop) => format!("until {}", shown(stop)),
        (start, u64::MAX) => format!("from {}", shown(start)),
        (start, stop) => format!("from {} to {}", shown(start), shown(stop)),
    };
    format!(
        "; in local time the window is {window}, and the recording began at {}",
        shown(began)
    )
}

/// One end of a window, which may be left out.
fn end<T>(text: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let fault = || {
        format!(
            "{text} is not a time; give both ends in seconds as `script` prints them, like \
             1427.0823, or as times of day, like 03:20 or 2026-12-25T03:20:15"
        )
    };
    let given = Some(text).filter(|text| !text.is_empty());
    given.map(|text| parse(text).ok_or_else(fault)).transpose()
}

/// Seconds as `script` prints them. A float would round away the nanoseconds.
pub(super) fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if !digits(seconds) || !digits(fraction) || fraction.len() > 9 {
        return None;
    }
    let whole = seconds.parse::<u64>().ok()?.checked_mul(NANOS)?;
    whole.checked_add(format!("{fraction:0<9}").parse().ok()?)
}

/// Whether `next` belongs to the window `range`. A space separates windows, but may also come between
/// a date and its time, or after the comma.
fn goes_on(range: &str, next: &str) -> bool {
    match range.rsplit(',').next() {
        Some("") => !next.contains(','),
        last => {
            let is_time = |first: &str| first.contains(':') && !first.contains('-');
            last.and_then(date).is_some() && next.split(',').next().is_some_and(is_time)
        }
    }
}

impl FromStr for TimeRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut request, mut words) = (Self::default(), text.split_whitespace().peekable());
        while let Some(word) = words.next() {
            let mut range = word.to_owned();
            while let Some(next) = words.next_if(|next| goes_on(&range, next)) {
                range += if range.ends_with(',') { "" } else { "T" };
                range += next;
            }
            request.add(&range)?;
            // Taken as a start, it would overlap the other windows.
            let is_alone =
                request.seconds.len() + request.of_day.len() == 1 && words.peek().is_none();
            if !range.contains(',') && !is_alone {
                return Err(format!(
                    "{range} has no comma; write each window as START,STOP"
                ));
            }
        }
        match request == Self::default() {
            true => Err("give START,STOP; either may be left out".into()),
            false => Ok(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_exact_included_and_optional() {
        let request: TimeRequest = ",0.5 90000000.000000001,90000001 90000005,"
            .parse()
            .unwrap();
        let window = request.window(&[], None, |_| None);
        let expected = [
            0..=NANOS / 2,
            90_000_000 * NANOS + 1..=90_000_001 * NANOS,
            90_000_005 * NANOS..=u64::MAX,
        ];
        assert_eq!(window.ranges, expected);
        assert!(window.contains(NANOS / 2) && !window.contains(NANOS / 2 + 1));
    }

    #[test]
    fn a_space_parts_two_windows_but_not_a_date_from_its_time() {
        let spaced = "2026-01-02 03:20,2026-01-03 04:00 05:00,06:00".parse::<TimeRequest>();
        assert_eq!(
            spaced,
            "2026-01-02T03:20,2026-01-03T04:00 05:00,06:00".parse()
        );
        assert_eq!(spaced.unwrap().of_day.len(), 2);
    }

    #[test]
    fn a_space_after_the_comma_does_not_end_the_window() {
        for text in [
            "03:20, 03:30",
            "1, 2 3, 4",
            "2026-01-02 03:20, 2026-01-03 04:00",
        ] {
            let tight: TimeRequest = text.replace(", ", ",").parse().unwrap();
            assert_eq!(text.parse(), Ok(tight), "{text}");
        }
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
            "03:20,99",
            "03:20 03:30",
            "1 ,2",
            "2026-01-02 03:20,2026-01-02 03:19",
        ] {
            assert!(text.parse::<TimeRequest>().is_err(), "{text}");
        }
    }
}
