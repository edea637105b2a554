//! The times of day that `--time` takes, local or in UTC, with or without a date.

use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use super::window::{NANOS, nanoseconds};
use crate::kernel::local_time;

const DAY: u64 = 24 * 60 * 60;

/// `[YYYY-MM-DD[T]][HH:MM[:SS[.FRACTION]]][Z]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeOfDay {
    /// The days from 1970-01-01 to its date.
    date: Option<u64>,
    /// What a clock shows, in nanoseconds.
    time: u64,
    is_utc: bool,
}

/// The days from 1970-01-01 to `YYYY-MM-DD`.
pub fn date(text: &str) -> Option<u64> {
    let midnight = humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok()?;
    Some(midnight.duration_since(UNIX_EPOCH).ok()?.as_secs() / DAY)
}

impl TimeOfDay {
    pub fn parse(text: &str) -> Option<Self> {
        let (text, is_utc) = text
            .strip_suffix('Z')
            .map_or((text, false), |rest| (rest, true));
        let (date, time) = match text.split_once('T') {
            Some((day, time)) => (Some(date(day)?), time),
            None if text.contains(':') => (None, text),
            None => (Some(date(text)?), "0:00"),
        };
        let mut parts = time.splitn(3, ':');
        let mut whole = |limit| {
            let part = parts.next().filter(|part| !part.contains('.'))?;
            nanoseconds(part).filter(|&part| part < limit * NANOS)
        };
        let (hours, minutes) = (whole(24)?, whole(60)?);
        let seconds = parts.next().map_or(Some(0), nanoseconds)?;
        let time = (seconds < 60 * NANOS).then(|| (hours * 60 + minutes) * 60 + seconds)?;
        Some(Self { date, time, is_utc })
    }

    /// In nanoseconds since the Unix epoch.
    fn on(self, date: u64) -> u64 {
        let seconds = match self.is_utc {
            true => date * DAY + self.time / NANOS,
            false => local_time::since_epoch(date, self.time / NANOS),
        };
        (seconds.saturating_mul(NANOS)).saturating_add(self.time % NANOS)
    }

    /// When it comes on the days around `moment`, in order; or on its own date.
    fn around(self, moment: u64) -> impl DoubleEndedIterator<Item = u64> {
        let today = moment / NANOS / DAY;
        let days = (self.date).map_or(today.saturating_sub(2)..=today + 2, |date| date..=date);
        days.map(move |date| self.on(date))
    }

    fn next_from(self, moment: u64) -> Option<u64> {
        self.around(moment).find(|&time| time >= moment)
    }

    fn last_until(self, moment: u64) -> Option<u64> {
        self.around(moment).rfind(|&time| time <= moment)
    }
}

/// At least one end is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DayWindow {
    pub start: Option<TimeOfDay>,
    pub stop: Option<TimeOfDay>,
}

impl DayWindow {
    pub fn has_date(&self) -> bool {
        (self.start.iter().chain(&self.stop)).any(|end| end.date.is_some())
    }

    /// In nanoseconds since the Unix epoch, or `None` if it stops before it starts. With no date it
    /// is the first that is not over at `began`; with no stop either, the nearest.
    pub fn resolve(&self, began: u64) -> Option<RangeInclusive<u64>> {
        let dated = |end: TimeOfDay| Some(end.on(end.date?));
        let (start, stop) = match (self.start, self.stop) {
            (Some(start), None) => {
                let nearest = start.around(began).min_by_key(|time| time.abs_diff(began));
                (nearest?, u64::MAX)
            }
            (Some(start), Some(stop)) if start.date.is_some() => {
                (dated(start)?, stop.next_from(dated(start)?)?)
            }
            (start, stop) => {
                let stop = dated(stop?).or_else(|| stop?.next_from(began))?;
                (start.map_or(Some(0), |start| start.last_until(stop))?, stop)
            }
        };
        Some(start..=stop)
    }

    /// Whether it has no date, and comes again within `recorded`.
    pub fn is_ambiguous(&self, recorded: &RangeInclusive<u64>) -> bool {
        let first = self.resolve(*recorded.start()).filter(|_| !self.has_date());
        let given = first.map(|it| *self.start.map_or(it.end(), |_| it.start()));
        given.is_some_and(|given| given.saturating_add(DAY * NANOS) <= *recorded.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window as the local clock shows it.
    fn resolved(start: &str, stop: &str, began: &str) -> String {
        let began = TimeOfDay::parse(began).unwrap();
        let (start, stop) = (TimeOfDay::parse(start), TimeOfDay::parse(stop));
        let window = DayWindow { start, stop }.resolve(began.on(began.date.unwrap()));
        let shown = |time: u64| match time {
            0 | u64::MAX => "open".into(),
            _ => local_time::local(time / NANOS)[8..].to_owned(),
        };
        window.map_or("none".into(), |it| {
            format!("{} to {}", shown(*it.start()), shown(*it.end()))
        })
    }

    #[test]
    fn a_window_without_a_date_is_the_first_that_is_not_over() {
        for (start, stop, expected) in [
            ("03:20", "3:30:15", "16 03:20:00 to 16 03:30:15"),
            ("21:50", "22:10", "15 21:50:00 to 15 22:10:00"),
            ("23:50", "00:10", "15 23:50:00 to 16 00:10:00"),
            ("21:00", "", "15 21:00:00 to open"),
            ("03:00", "", "16 03:00:00 to open"),
            ("", "21:00", "open to 16 21:00:00"),
            ("2026-01-20T23:00", "01:00", "20 23:00:00 to 21 01:00:00"),
            ("23:00", "2026-01-10", "09 23:00:00 to 10 00:00:00"),
            ("2026-01-20", "2026-01-19", "none"),
        ] {
            assert_eq!(resolved(start, stop, "2026-01-15T22:00"), expected);
        }
    }

    #[test]
    fn what_no_clock_or_calendar_shows_is_refused() {
        let wrong = "24:00 1:60 1:00:60 1.5:00 1: :5 1:2:3:4 2026-02-30 2026-01-01T T1:00 é";
        for text in wrong.split(' ') {
            assert_eq!(TimeOfDay::parse(text), None, "{text}");
        }
        assert_eq!(TimeOfDay::parse("0:00:01.5").unwrap().time, 3 * NANOS / 2);
    }
}
