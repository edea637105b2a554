//! The local time zone, which only the C library knows.

use std::mem::MaybeUninit;

/// `YYYY-MM-DD HH:MM:SS` in the local zone, for `seconds` since the Unix epoch.
pub fn local(seconds: u64) -> String {
    let mut parts = MaybeUninit::uninit();
    // SAFETY: both pointers are valid for the call. It returns null, or `parts` filled in.
    let parts = unsafe { libc::localtime_r(&(seconds as i64), parts.as_mut_ptr()).as_ref() };
    let Some(at) = parts else {
        return seconds.to_string();
    };
    let (year, month) = (i64::from(at.tm_year) + 1900, at.tm_mon + 1);
    let (day, hour, minute, second) = (at.tm_mday, at.tm_hour, at.tm_min, at.tm_sec);
    format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
}

/// The seconds since the Unix epoch at which the local clock shows `second` of the day, `days` after
/// 1970-01-01. It is 0 for what lies before the epoch.
pub fn since_epoch(days: u64, second: u64) -> u64 {
    // SAFETY: it holds integers and one pointer, which may be null.
    let mut parts: libc::tm = unsafe { std::mem::zeroed() };
    let small = |number: u64| number.try_into().unwrap_or(i32::MAX);
    (parts.tm_year, parts.tm_mday) = (70, small(days + 1));
    (parts.tm_hour, parts.tm_min) = (small(second / 3600), small(second / 60 % 60));
    // The zone decides whether it is summer time.
    (parts.tm_sec, parts.tm_isdst) = (small(second % 60), -1);
    // SAFETY: the pointer is valid for the call, which carries the days over into months and years.
    u64::try_from(unsafe { libc::mktime(&mut parts) }).unwrap_or(0)
}
