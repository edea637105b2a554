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
