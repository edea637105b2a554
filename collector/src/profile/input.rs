//! Opens the files of a recording that `--time` needs.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::window::{TimeRequest, TimeWindow};
use crate::perfdata::{FileSet, Reader};

const NO_CLOCK: &str = "the recording has no wall-clock time, which perf saves only with `-k \
    mono`; give --time in seconds, as `script` prints them";

/// Reads the files, directories or one pipe at `paths` as one recording, and gives `time` on the
/// clock of its records.
pub fn open(paths: &[PathBuf], time: Option<&TimeRequest>) -> Result<(Reader, Option<TimeWindow>)> {
    let of_day = time.is_some_and(TimeRequest::has_times_of_day);
    let on_wall = |recorded: Option<RangeInclusive<u64>>| match time {
        Some(time) if of_day => Ok(time.on_wall_clock(&recorded.context(NO_CLOCK)?)),
        _ => anyhow::Ok(Vec::new()),
    };
    if let [path] = paths
        && !(FileSet::admits(path) && (of_day || FileSet::is_many(path)))
    {
        let reader = Reader::open(path)?;
        let clock = reader.metadata().clock;
        let began = clock.map(|clock| clock.wall);
        let wall = on_wall(began.map(|began| began..=began))?;
        let window = time.map(|time| time.window(&wall, began, |at| Some(clock?.time_at(at))));
        return Ok((reader, window));
    }
    let mut files = FileSet::list(paths)?;
    let recorded = files.wall_times();
    let began = recorded.as_ref().map(|it| *it.start());
    let wall = on_wall(recorded)?;
    let from = wall.iter().map(|it| *it.start()).min();
    let to = wall.iter().map(|it| *it.end()).max();
    files.survey(match from.zip(to) {
        Some((from, to)) if !time.is_some_and(TimeRequest::has_seconds) => from..=to,
        _ => 0..=u64::MAX,
    })?;
    let window = time.map(|time| time.window(&wall, began, |at| files.time_at(at)));
    let reader = files.open(|times| window.as_ref().is_none_or(|it| it.overlaps(&times)))?;
    Ok((reader, window))
}
